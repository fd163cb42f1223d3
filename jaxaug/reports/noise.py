"""How far luck moves a cell's score, and so how sure a difference between cells is.

A score is taken to be its cell's mean, plus its seed's luck, plus noise: a randomised block design.
The seed's luck drops out of a difference within a seed, and the noise is pooled over the cells.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxaug.reports.statistics import Difference

UNLIKE_CELL, UNLIKE_FAMILY, UNLIKE_ITS_FAMILY = 0.01, 0.05, 0.1
"""The levels of the F test by which a part is too noisy to share a variance: one cell, a family,
and one cell of a family that has been found noisy."""
FAMILY_FIRST = 500
"""How much clearer one cell's case must be than its family's, for it to be set apart first."""
CLOSE = 2.0
"""A cell within so many standard errors of the best could have been the best."""


class Pool(NamedTuple):
    """Cells that share a variance."""

    cells: np.ndarray
    variance: float
    freedom: float


class Noise:
    """The noise of `scores[cell, seed]`, which are NaN where a run has no result.

    Args:
        families: Masks of cells that may be noisier together, such as those of one control.
        resolution: The least deviation to believe, as seeds that tie by chance would give 0.
    """

    def __init__(
        self, scores: np.ndarray, families: Sequence[np.ndarray], resolution: float
    ) -> None:
        self._fit, self._least = _Fit(scores), max(resolution, 1e-9) ** 2
        self._scores = np.nan_to_num(scores)
        self._suspects = np.vstack([np.eye(len(scores), dtype=bool), *families])
        self.pools = list(self._pools(np.ones(len(scores), bool)))

    def difference(self, pairs: Sequence[tuple[int, int, int]]) -> Difference:
        """The mean of first less second, over (first cell, second cell, seed)."""
        first, second, seeds = np.transpose(pairs)
        weights = np.zeros_like(self._scores)
        np.add.at(weights, (first, seeds), 1 / len(pairs))
        np.add.at(weights, (second, seeds), -1 / len(pairs))
        mean, squares = float((weights * self._scores).sum()), (weights**2).sum(1)
        parts = [(squares[p.cells].sum() * p.variance, p.freedom) for p in self.pools]
        variance, count = sum(part for part, _ in parts), len(set(seeds))
        if count < 2 or not all(freedom for _, freedom in parts):
            return Difference(mean, np.inf, 1, count)
        if not variance:  # The two sides are the same runs.
            return Difference(0.0, 0.0, 1, count)
        freedom = variance**2 / sum(part**2 / own for part, own in parts)  # Satterthwaite's.
        return Difference(mean, float(np.sqrt(variance)), float(freedom), count)

    def like(self, cell: int) -> np.ndarray:
        """The mask of the cells that share its variance."""
        return next(pool.cells for pool in self.pools if pool.cells[cell])

    def _pools(
        self, cells: np.ndarray, given: Pool | None = None, level: float = UNLIKE_CELL
    ) -> Iterator[Pool]:
        """One pool, unless some of the cells are clearly noisier. Then each part is tried again.

        The noise of a part is what it adds to the residuals of the rest, which keeps the pairing.
        """
        parts = self._suspects & cells
        parts = parts[parts.any(1)]
        squares, freedom = self._fit.residuals(np.vstack([cells, cells & ~parts]))
        added, of_part, of_rest = squares[0] - squares[1:], freedom[0] - freedom[1:], freedom[1:]
        own = added / np.maximum(of_part, 1)
        rest = np.maximum(squares[1:] / np.maximum(of_rest, 1), self._least)
        testable = (of_part > 0) & (of_rest > 0) & (own > rest)
        chance = np.where(testable, special.fdtrc(of_part, of_rest, own / rest), 1)
        several = parts.sum(1) > 1
        noisy = chance < np.where(several, UNLIKE_FAMILY, level)
        variance = max(squares[0] / max(freedom[0], 1), self._least)
        whole = given or Pool(cells, variance, freedom[0])
        if not noisy.any():
            yield whole
            return
        # Taking a noisy family's noisiest cell out first would make the others look ordinary.
        worst = np.where(noisy, chance / np.where(several, FAMILY_FIRST, 1), np.inf).argmin()
        apart = Pool(parts[worst], own[worst], of_part[worst])
        yield from self._pools(apart.cells, apart, UNLIKE_ITS_FAMILY)
        # Of many parts, one often looks noisy by chance, and the rest are then no quieter for it.
        sure = chance[worst] * len(parts) < (UNLIKE_FAMILY if several[worst] else UNLIKE_CELL)
        others = cells & ~apart.cells
        yield from self._pools(others, None if sure else whole._replace(cells=others))


def luck_of_choosing(val: np.ndarray, test: np.ndarray, leads: np.ndarray) -> float:
    """How much of a cell's test score it owes to having been chosen, on validation scores.

    A run's luck shows in both its scores. So the best of m equal cells is ahead on test data by
    the expected largest of m normal draws, times the part of the noise that the scores share.
    The m are the cells that come close to it: a clear winner owes nothing to luck.

    Args:
        val, test: [cell, seed], of cells that are as noisy as the chosen one.
        leads: By how much it is ahead of each that could have been chosen, itself included.
    """
    fits = (_Fit(x).residuals(np.ones((1, len(x)))) for x in (val, val + test, val - test))
    ([own], [freedom]), ([of_sums], _), ([of_differences], _) = fits
    if not freedom or own < 1e-18:
        return 0.0
    error = np.sqrt(own / freedom / np.isfinite(val).sum(1).max())
    slope = max((of_sums - of_differences) / 4 / own, 0)
    close = np.sum(leads <= CLOSE * error)
    return float(slope * error * special.ndtri((close - 0.375) / (close + 0.25)))  # Blom's formula.


class _Fit:
    """Least squares of `scores[cell, seed]` on a mean for each cell and an effect for each seed."""

    def __init__(self, scores: np.ndarray) -> None:
        present, scores = np.isfinite(scores).astype(float), np.nan_to_num(scores)
        self._counts = counts = present.sum(1)
        self._centred = scores - present * (scores.sum(1) / counts)[:, None]
        centring = np.eye(scores.shape[1]) - present[:, None, :] / counts[:, None, None]
        self._centring = present[:, :, None] * centring

    def residuals(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each set of cells, the least sum of squares that is left, and its degrees of freedom.

        Centring a cell's scores takes out its mean. The seeds' effects then solve the normal
        equations, which are singular, so they are solved along their eigenvectors.
        """
        masks = masks.astype(float)
        values, vectors = np.linalg.eigh(np.tensordot(masks, self._centring, 1))
        along, spanned = np.einsum("ms,msv->mv", masks @ self._centred, vectors), values > 1e-8
        explained = (along**2 / np.where(spanned, values, np.inf)).sum(1)
        squares = np.maximum(masks @ (self._centred**2).sum(1) - explained, 0)
        return squares, masks @ (self._counts - 1) - spanned.sum(1)
