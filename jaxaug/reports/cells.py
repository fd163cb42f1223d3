"""A sweep's runs as they stand, gathered into cells."""

import collections
import dataclasses
import functools
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jaxaug.reports import statistics
from jaxaug.reports.statistics import Interval
from jaxaug.rundir.directory import RunDirectory, read_json
from jaxaug.rundir.result import Result
from jaxaug.rundir.sweep import SEARCH, Entry

RATE, REPLICAS = "search.eta_theta", "search.num_replicas"
_SYMBOLS = {RATE: "η_θ", REPLICAS: "N"}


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
    own_axes: Collection[str] = ()
    """The axes on which it has a value of its own, and so does not follow the grid."""

    @property
    def arm(self) -> str:
        return self.runs[0].entry.arm

    @property
    def name(self) -> str:
        """That of its settings. A cell of the grid that is also a control has the control's."""
        return self.runs[0].entry.cell

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """On the axes that it follows, other than its group's."""
        entry = self.runs[-1].entry
        hidden = {*entry.group, *self.own_axes}
        return {axis: value for axis, value in entry.values.items() if axis not in hidden}

    @property
    def group(self) -> str:
        return describe(self.runs[-1].entry.group)

    @property
    def label(self) -> str:
        return self.label_apart_from(None)

    def label_apart_from(self, axis: str | None) -> str:
        own = describe(self.values, axis)
        return (own or SEARCH) if self.arm == SEARCH else f"{self.arm}{f' ({own})' if own else ''}"

    @functools.cached_property
    def by_seed(self) -> dict[int, Result]:
        return {run.entry.seed: run.result for run in self.runs if run.result}

    @property
    def results(self) -> list[Result]:
        return [*self.by_seed.values()]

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


def describe(values: dict[str, Any], apart_from: str | None = None) -> str:
    shown = (axis for axis in sorted(values) if axis != apart_from)
    return ", ".join(f"{axis_name(axis)} = {value_text(values[axis])}" for axis in shown)


def axis_name(axis: str) -> str:
    return _SYMBOLS.get(axis, axis)


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else "auto" if value is None else json.dumps(value)


def gather(runs: Iterable[RunRecord]) -> list[Cell]:
    """The grid's cells, and then the controls'."""
    cells = collections.defaultdict(list)
    taken: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
    for run in runs:
        cells[run.entry.arm, run.entry.cell].append(run)
        for axis, value in run.entry.values.items():
            taken[run.entry.arm].setdefault(axis, set()).add(value_text(value))
    arms = list(dict.fromkeys([SEARCH, *(arm for arm, _ in cells)]))
    gathered = (Cell(own, _own_axes(taken[arm], taken[SEARCH])) for (arm, _), own in cells.items())
    return sorted(gathered, key=lambda cell: arms.index(cell.arm))


def _own_axes(arm: dict[str, set[str]], grid: dict[str, set[str]]) -> list[str]:
    """A baseline that names a search has that search's defaults, which may lie off the grid."""
    fixed = [axis for axis, values in arm.items() if axis.startswith("search.") and len(values) < 2]
    return fixed if any(arm[axis].isdisjoint(grid.get(axis, ())) for axis in fixed) else []
