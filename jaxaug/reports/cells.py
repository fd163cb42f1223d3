"""A sweep's runs as they stand, gathered into cells, and the verdicts that they support."""

import collections
import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxaug.reports import statistics
from jaxaug.reports.statistics import Interval
from jaxaug.rundir.directory import RunDirectory, read_json
from jaxaug.rundir.result import Result
from jaxaug.rundir.sweep import SEARCH, Entry

_SYMBOLS = {"search.eta_theta": "η_θ", "search.num_replicas": "N"}


@dataclasses.dataclass(frozen=True)
class RunRecord:
    entry: Entry
    result: Result | None = None
    failure: str | None = None
    started: bool = False
    test_images: int = 0
    marginals: Sequence[float] | None = None
    directory: RunDirectory | None = None

    @classmethod
    def read(cls, entry: Entry, directory: RunDirectory) -> "RunRecord":
        if not directory.result.exists():
            failure = (
                directory.failure.read_text().splitlines()[0]
                if directory.failure.exists()
                else None
            )
            return cls(entry, failure=failure, started=directory.config.exists())
        result = Result.read(directory.result)
        images = result.test_images or sum(read_json(directory.data)["counts"]["test"])
        marginals = directory.metrics.last().get("marginals")
        return cls(entry, result, None, True, images, marginals, directory)

    @property
    def status(self) -> str:
        return (
            "finished"
            if self.result
            else "failed"
            if self.failure
            else "unfinished"
            if self.started
            else "waiting"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    runs: list[RunRecord]

    @property
    def arm(self) -> str:
        return self.runs[0].entry.arm

    @property
    def values(self) -> dict[str, Any]:
        """On the axes that are not its group's."""
        entry = self.runs[-1].entry
        return {axis: value for axis, value in entry.values.items() if axis not in entry.group}

    @property
    def group(self) -> str:
        return describe(self.runs[-1].entry.group)

    @property
    def label(self) -> str:
        own = describe(self.values)
        return (own or SEARCH) if self.arm == SEARCH else f"{self.arm}{f' ({own})' if own else ''}"

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs if run.result]

    @property
    def facts(self) -> dict[str, Any]:
        """The `data.json` of one of its runs."""
        paths = (run.directory.data for run in self.runs if run.directory)
        return next((read_json(path) for path in paths if path.exists()), {})

    def each(self, field: str) -> list[Any]:
        return [result[field] for result in self.results if result[field] is not None]

    def mean(self, field: str) -> float | None:
        return float(np.mean(values)) if (values := self.each(field)) else None

    @property
    def test(self) -> Interval:
        return statistics.of_mean(self.each("test_accuracy"))

    @property
    def agreement(self) -> float | None:
        """Between the seeds' policies: over OHL's elements, and otherwise over ops."""
        if marginals := [run.marginals for run in self.runs if run.marginals]:
            same = all(own == marginals[0] for own in marginals)
            return None if same else statistics.agreement(marginals)
        shares = self.each("op_shares")
        ops = sorted({op for own in shares for op in own})
        same = all(own == shares[0] for own in shares)
        return (
            None
            if same
            else statistics.agreement([[own.get(op, 0) + 1e-3 for op in ops] for own in shares])
        )


class Verdict(NamedTuple):
    """The chosen cell's test accuracy less a control's."""

    search: Cell
    control: Cell
    gain: Interval

    @property
    def finding(self) -> str:
        """ "better", "worse" or "undecided"."""
        if abs(self.gain.mean) <= self.gain.radius:
            return "undecided"
        return "better" if self.gain.mean > 0 else "worse"

    def __str__(self) -> str:
        mean, radius = (100 * x for x in self.gain)
        where, control = f"{self.search.group}: " if self.search.group else "", self.control.arm
        if math.isinf(radius):
            return f"{where}One seed is too few to compare with {control} ({mean:+.1f} points)."
        words = {
            "better": f"The search beat {control}",
            "worse": f"The search did worse than {control}",
            "undecided": f"The seeds are too few to say whether the search beat {control}",
        }
        return f"{where}{words[self.finding]}: {mean:+.1f} ± {radius:.1f} points."


def describe(values: dict[str, Any]) -> str:
    return ", ".join(f"{axis_name(axis)} = {value_text(x)}" for axis, x in sorted(values.items()))


def axis_name(axis: str) -> str:
    return _SYMBOLS.get(axis, axis)


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else "auto" if value is None else json.dumps(value)


def gather(runs: Iterable[RunRecord]) -> list[Cell]:
    """The grid's cells, and then the controls'."""
    cells = collections.defaultdict(list)
    for run in runs:
        cells[run.entry.arm, run.entry.cell].append(run)
    arms = list(dict.fromkeys([SEARCH, *(arm for arm, _ in cells)]))
    return sorted(map(Cell, cells.values()), key=lambda cell: arms.index(cell.arm))


def groups(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """The cells that have a result, by their data and model."""
    grouped = collections.defaultdict(list)
    for cell in cells:
        if cell.results:
            grouped[cell.group].append(cell)
    return grouped


def chosen(cells: Sequence[Cell]) -> Cell | None:
    """The best on validation data, of those with the most seeds. Test data has no say."""
    if not cells or (len(cells) > 1 and any(cell.mean("val_accuracy") is None for cell in cells)):
        return None
    return max(cells, key=lambda cell: (len(cell.results), cell.mean("val_accuracy")))


def verdicts(cells: Sequence[Cell]) -> list[Verdict]:
    """Each group's chosen cell against each control, which is tuned on validation data too.

    Validation and test accuracy share a run's luck, so choosing on the one still flatters the
    other. The intervals therefore allow for every comparison that could have been the one made.
    """
    pairs, comparisons = [], 0
    for group in groups(cells).values():
        searched = [cell for cell in group if cell.arm == SEARCH]
        for arm in dict.fromkeys(cell.arm for cell in group if cell.arm != SEARCH):
            comparisons += len(searched)
            if best := chosen(searched):
                own = [cell for cell in group if cell.arm == arm and _agree(cell, best, "search.")]
                control = chosen(own) or chosen([cell for cell in own if _agree(cell, best, "")])
                pairs += [(best, control)] if control else []
    return [Verdict(*pair, _gain(*pair, comparisons)) for pair in pairs]


def _agree(control: Cell, cell: Cell, prefix: str) -> bool:
    shared = (axis for axis in control.values if axis.startswith(prefix) and axis in cell.values)
    return all(control.values[axis] == cell.values[axis] for axis in shared)


def _gain(search: Cell, control: Cell, comparisons: int) -> Interval:
    one_image = 1 / max(run.test_images for run in search.runs)
    ours, theirs = (cell.each("test_accuracy") for cell in (search, control))
    return statistics.of_difference(ours, theirs, comparisons, one_image)
