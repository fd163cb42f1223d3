"""The cells of one data set and model. Nothing is pooled or compared across groups."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxaug.reports.cells import Cell, describe, value_text
from jaxaug.reports.noise import Noise, luck_of_choosing
from jaxaug.reports.statistics import Difference
from jaxaug.rundir.sweep import SEARCH


class Point(NamedTuple):
    """A cell, and where it stands in the grid."""

    cell: Cell
    values: dict[str, Any]

    def apart_from(self, axis: str) -> str:
        return describe(self.values, axis)

    def is_zero_of(self, axis: str) -> bool:
        """Whether it is the control that stands for 0 on that axis."""
        return self.cell.arm == describe({axis: 0})


class Choice(NamedTuple):
    cell: Cell
    luck: float = 0.0
    """How much of its test accuracy it is expected to owe to having been chosen."""


class Group:
    def __init__(self, name: str, cells: Sequence[Cell]) -> None:
        self.name, self.cells = name, cells
        self.seeds = sorted({seed for cell in cells for seed in cell.by_seed})
        self.controls = [cell for cell in cells if cell.arm != SEARCH]
        self.searched = [cell for cell in cells if cell.arm == SEARCH]
        taken = {cell.name for cell in self.controls}
        self.candidates = [c for c in self.searched if c.name not in taken] or self.searched
        """What the search is chosen from. A cell at η_θ = 0 is the control, and so not one."""
        # Cells whose runs are the very same would pass for independent evidence of little noise.
        rows: dict[Any, int] = {}
        self._rows = {cell: rows.setdefault(_outcome(cell), len(rows)) for cell in cells}
        self._of_row = list({row: cell for cell, row in self._rows.items()}.values())
        self._val, self._test = self._table("val_accuracy"), self._table("test_accuracy")

    @property
    def prefix(self) -> str:
        """What a sentence about it starts with."""
        return f"{self.name}: " if self.name else ""

    @functools.cached_property
    def best(self) -> Choice | None:
        return self.chosen(self.candidates)

    def chosen(self, cells: Sequence[Cell]) -> Choice | None:
        """The best on validation data, of those with the most seeds. Test data has no say."""
        most = max((len(cell.by_seed) for cell in cells), default=0)
        rivals = {self._rows[cell]: cell for cell in cells[::-1] if len(cell.by_seed) == most}
        if len(rivals) < 2:
            return Choice(next(iter(rivals.values()))) if rivals else None
        rows = np.array([*rivals][::-1])
        val, test = self._val[rows], self._test[rows]
        if (np.isnan(val) != np.isnan(test)).any():
            return None
        # Above each seed's mean, so that having missed a hard seed is no merit.
        means = np.nanmean(val - np.nansum(val, 0) / np.maximum(np.isfinite(val).sum(0), 1), 1)
        best = rows[means.argmax()]
        like = self._noise.like(best)[rows]
        like |= like.sum() < 2
        return Choice(rivals[best], luck_of_choosing(val[like], test[like], means.max() - means))

    def difference(self, pairs: Iterable[tuple[Cell, Cell]]) -> Difference | None:
        """In test accuracy, first less second, over the seeds that both of a pair finished."""
        places = [
            (self._rows[first], self._rows[second], place)
            for first, second in pairs
            for place, seed in enumerate(self.seeds)
            if seed in first.by_seed and seed in second.by_seed
        ]
        return self._noise.difference(places) if places else None

    @functools.cached_property
    def grid(self) -> list[Point]:
        """The search's cells, and any control that is the search at 0 on an axis, as η_θ = 0 is."""
        zeros = {describe({axis: 0}): axis for cell in self.searched for axis in cell.values}
        at_zero = {
            cell.name: Point(cell, {**cell.values, zeros[cell.arm]: 0})
            for cell in self.controls
            if cell.arm in zeros
        }
        points = [Point(cell, cell.values) for cell in self.searched if cell.name not in at_zero]
        return [*points, *at_zero.values()]

    @property
    def distinct(self) -> list[Cell]:
        """Its cells, without those of the grid that are there as a control too."""
        return [*self.candidates, *self.controls]

    def place(self, point: Point, axes: Sequence[str]) -> list[int]:
        """How far along each of those axes it is, or -1 if it lacks one."""
        texts = {axis: value_text(value) for axis, value in point.values.items()}
        return [self.axes[axis].index(texts[axis]) if axis in texts else -1 for axis in axes]

    @functools.cached_property
    def axes(self) -> dict[str, list[str]]:
        """The values on each axis of the grid, as text. Numbers are in order."""
        values = collections.defaultdict(list)
        for point in self.grid:
            for axis, value in point.values.items():
                values[axis].append(value)
        return {axis: _in_order(own) for axis, own in sorted(values.items())}

    @functools.cached_property
    def _noise(self) -> Noise:
        arms = np.array([cell.arm for cell in self._of_row])
        families = [arms != SEARCH, *(arms == arm for arm in dict.fromkeys(arms))]
        images = max(run.test_images for cell in self.cells for run in cell.runs)
        return Noise(self._test, families, 1 / images)

    def _table(self, field: str) -> np.ndarray:
        runs = ([cell.by_seed.get(seed) for seed in self.seeds] for cell in self._of_row)
        return np.array([[result and result[field] for result in own] for own in runs], float)


def groups(cells: Iterable[Cell]) -> list[Group]:
    """The cells that have a result, by their data and model."""
    grouped = collections.defaultdict(list)
    for cell in cells:
        if cell.by_seed:
            grouped[cell.group].append(cell)
    return [Group(*each) for each in grouped.items()]


def _in_order(values: Sequence[Any]) -> list[str]:
    numbers = all(isinstance(value, int | float) for value in values)
    return list(dict.fromkeys(map(value_text, sorted(values) if numbers else values)))


def _outcome(cell: Cell) -> frozenset:
    return frozenset(
        (seed, r.test_accuracy, r.test_loss, r.val_accuracy) for seed, r in cell.by_seed.items()
    )
