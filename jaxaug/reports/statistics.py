"""Intervals over seeds. docs/sweeps.md gives the reasons."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 100
"""No more than these are ever suggested."""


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


class Difference(NamedTuple):
    """Between cells, within seeds."""

    mean: float
    error: float
    """The standard error, which is infinite with one seed."""
    freedom: float
    seeds: int

    @property
    def chance(self) -> float:
        """The p-value."""
        t = abs(self.mean) / self.error if self.error else 0
        return float(2 * special.stdtr(self.freedom, -t))

    def among(self, comparisons: int) -> "Gain":
        """With an interval that has its share of 5% among `comparisons`."""
        level = 1 - ALPHA / 2 / comparisons
        radius = float(special.stdtrit(self.freedom, level) * self.error)
        if abs(self.mean) > radius or math.isinf(radius):
            return Gain(self.mean, radius)
        seeds = np.arange(self.seeds + 1, MOST_SEEDS + 1)
        freedom = self.freedom * (seeds - 1) / (self.seeds - 1)
        reach = special.stdtrit(freedom, level) + special.stdtrit(freedom, POWER)
        enough = seeds[reach * self.error * np.sqrt(self.seeds / seeds) < abs(self.mean)]
        return Gain(self.mean, radius, int(enough[0]) if len(enough) else None)


@dataclasses.dataclass(frozen=True)
class Gain:
    """A difference in accuracy, as it is claimed."""

    mean: float
    radius: float
    seeds_needed: int | None = None
    """If it is undecided, how many seeds would find a true gain of `mean` four times in five."""

    def __iter__(self) -> Iterator[float]:
        return iter((self.mean, self.radius))

    @property
    def finding(self) -> str:
        """One of "better", "worse" and "undecided"."""
        if abs(self.mean) <= self.radius:
            return "undecided"
        return "better" if self.mean > 0 else "worse"

    def __str__(self) -> str:
        radius = f" ± {100 * self.radius:.2f}" if math.isfinite(self.radius) else ""
        return f"{100 * self.mean:+.2f}{radius} points"


def claimed(differences: Sequence[Difference]) -> list[Gain]:
    """Their gains, such that the chance of any false finding among them is 5% (Holm's method).

    The clearest is judged among all of them, and each that is decided leaves one fewer.
    """
    gains, undecided = {}, len(differences)
    for place in sorted(range(undecided), key=lambda place: differences[place].chance):
        gains[place] = differences[place].among(undecided)
        undecided -= gains[place].finding != "undecided"
    return [gains[place] for place in range(len(gains))]


def agreement(shares: Sequence[Sequence[float]]) -> float | None:
    """The mean correlation between seeds' log shares, if there are two and they are not flat."""
    if len(shares) < 2 or len(set(map(len, shares))) > 1:
        return None
    logs = np.log(np.maximum(shares, 1e-6))
    if logs.std(axis=1).min() < 1e-5:
        return None
    return float(np.mean([np.corrcoef(pair)[0, 1] for pair in itertools.combinations(logs, 2)]))
