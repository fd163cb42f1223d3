"""Intervals over seeds. docs/sweeps.md gives the reasons."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05


class Interval(NamedTuple):
    mean: float
    radius: float
    """Infinite where one seed gives no spread."""


def of_mean(values: Sequence[float]) -> Interval:
    """Student's 95% interval."""
    if (count := len(values)) < 2:
        return Interval(values[0] if count else math.nan, math.inf)
    error = np.std(values, ddof=1) / math.sqrt(count)
    return Interval(
        float(np.mean(values)), float(special.stdtrit(count - 1, 1 - ALPHA / 2) * error)
    )


def of_difference(
    first: Sequence[float], second: Sequence[float], comparisons: int, resolution: float
) -> Interval:
    """Welch's interval, wide enough that `comparisons` of them all hold with 95% (Bonferroni).

    Seeds that tie by chance would give a spread of 0, so it counts as at least `resolution`.
    """
    difference, samples = float(np.mean(first) - np.mean(second)), (first, second)
    if min(map(len, samples)) < 2:
        return Interval(difference, math.inf)
    variances = [max(float(np.var(x, ddof=1)), resolution**2, 1e-18) / len(x) for x in samples]
    freedom = sum(variances) ** 2 / sum(
        v**2 / (len(x) - 1) for v, x in zip(variances, samples, strict=True)
    )
    quantile = special.stdtrit(freedom, 1 - ALPHA / 2 / comparisons)
    return Interval(difference, float(quantile * math.sqrt(sum(variances))))


def agreement(shares: Sequence[Sequence[float]]) -> float | None:
    """The mean correlation between seeds' log shares, if there are two and they are not flat."""
    if len(shares) < 2 or len(set(map(len, shares))) > 1:
        return None
    logs = np.log(np.maximum(shares, 1e-6))
    if logs.std(axis=1).min() < 1e-5:
        return None
    return float(np.mean([np.corrcoef(pair)[0, 1] for pair in itertools.combinations(logs, 2)]))
