"""The report of a sweep, and its `results.csv`."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from jaxaug import files
from jaxaug.reports import looks, sweep_figures, sweep_tables
from jaxaug.reports.cells import RunRecord, axis_name, gather, value_text
from jaxaug.reports.effects import Effect, effects
from jaxaug.reports.group import Group, groups
from jaxaug.reports.page import Page, Plot, styled
from jaxaug.reports.tables import Column, Table
from jaxaug.reports.verdicts import Verdict, verdicts
from jaxaug.rundir import headline
from jaxaug.rundir.sweep import SweepDirectory

MOST_GROUPS_DRAWN = 12
_FIGURES = {
    "val_accuracy": ".2%",
    "test_accuracy": ".2%",
    "test_balanced_accuracy": ".2%",
    "test_top5_accuracy": ".2%",
    "test_loss": ".3f",
    "images_trained": ",",
    "iterations_at_1024": ",.0f",
    "seconds": ",.0f",
}
_METHOD = (
    "The search's cell is chosen on validation data, and compared with each control on test data, "
    "seed by seed. The chance that any of these verdicts is a false claim is about 5%. They cover "
    "the luck of seeds, on this one split of the data."
)


@dataclasses.dataclass(frozen=True)
class SweepSummary:
    """`runs` are the rows of `results.csv`, and `cells` those of the report's main table."""

    runs: list[dict[str, Any]]
    cells: list[dict[str, Any]]
    verdicts: list[Verdict]
    effects: list[Effect]
    lines: list[str]

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["status"] == "failed"]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    __repr__ = __str__


def write(directory: SweepDirectory) -> SweepSummary:
    with directory.turn(), styled():
        manifest = directory.read()
        assert manifest is not None
        records = [RunRecord.read(entry, directory.run(entry)) for entry in manifest.runs]
        grouped = groups(cells := gather(records))
        judged, of_axes = verdicts(grouped), effects(grouped)
        runs, table = runs_table(records), sweep_tables.of_cells(cells, grouped)
        files.write_text(directory.results, runs.csv())

        page = Page(f"Sweep {directory.path.resolve().name}", [_progress(records)])
        page.summary += [_METHOD] * bool(judged)
        page.findings = [line for own in grouped for line in _findings(own, judged, of_axes)]
        page.caveats = _caveats(grouped, records)
        drawn = list(_of_each(grouped, looks.of_arms(cell.arm for cell in cells)))
        page.parts += [part for part in drawn if isinstance(part, Table)]
        page.parts += [sweep_tables.of_effects(of_axes)] * bool(of_axes)
        page.parts += [table, *(part for part in drawn if isinstance(part, Plot))]
        page.details = [sweep_tables.of_verdicts(judged), runs]
        page.write(directory.path / "report.html")
        folders = map(directory.run, manifest.runs)
        page.export(directory.path, {run.path.name: run.metrics.read() for run in folders})
    lines = [page.summary[0], *page.findings, *page.caveats]
    return SweepSummary(runs.dicts(), table.dicts(), judged, of_axes, lines)


def _of_each(grouped: Sequence[Group], of_arm: dict[str, looks.Look]) -> Iterator[Table | Plot]:
    for number, group in enumerate(grouped[:MOST_GROUPS_DRAWN], 1):
        parts: list[Any] = [sweep_tables.of_grid(group), *sweep_figures.of_group(group, of_arm)]
        for part in filter(None, parts):
            named = {"name": f"{part.name}_{number}", "title": f"{part.title}: {group.name}"}
            yield part._replace(**named) if len(grouped) > 1 else part


def _progress(records: Sequence[RunRecord]) -> str:
    counts = collections.Counter({r.entry.name: r.status for r in records}.values())
    total, finished = counts.total(), counts.pop("finished", 0)
    others = "".join(f", {count} {status}" for status, count in counts.items())
    return f"{finished} of {total} runs finished{others}."


def _findings(group: Group, judged: Sequence[Verdict], of_axes: Sequence[Effect]) -> Iterator[str]:
    best, count = group.best, len(group.candidates)
    own = [verdict for verdict in judged if verdict.search.group == group.name]
    if best and count > 1:
        luck = f" About {100 * best.luck:.2f} points of that are the luck of being chosen, and are"
        yield (
            f"{group.prefix}Of {count} cells, {best.cell.label} did best on validation data. Its "
            f"test accuracy is {best.cell.test.mean:.2%}."
        ) + f"{luck} taken off its gains." * (bool(own) and best.luck >= 0.00005)
    elif count > 1:
        yield f"{group.prefix}No cell is chosen, as some have no validation accuracy."
    yield from map(str, own)
    met = {verdict.control.arm for verdict in own}
    if best and (unmet := sorted({cell.arm for cell in group.controls} - met)):
        yield f"{group.prefix}No finished run of {', '.join(unmet)} pairs with the chosen cell."
    for axis in group.axes:
        changes = [e for e in of_axes if (e.group, e.axis) == (group.name, axis)]
        yield from (clear := [str(e) for e in changes if e.gain.finding != "undecided"])
        if changes and not clear:
            yield f"{group.prefix}Over all cells, no effect of {axis_name(axis)} is clear."


def _caveats(grouped: Sequence[Group], records: Sequence[RunRecord]) -> list[str]:
    """What qualifies all the test accuracies of a group, whose runs share their data."""
    failed = "Failed runs are left out of every figure, which flatters a setting that diverges."
    lines = [failed] * (bool(grouped) and any(record.failure for record in records))
    for group in grouped:
        first, balanced = group.cells[0], "results.csv has the balanced accuracies."
        own = headline.of_data(facts) if (facts := first.facts) else []
        if (ratio := first.results[0].imbalance or 1) >= headline.UNBALANCED:
            own = [*own, f"One class is {ratio:,.1f} times as large as another; {balanced}"]
        lines += [group.prefix + line for line in own]
    return lines


def runs_table(records: Sequence[RunRecord]) -> Table:
    axes = sorted({axis for record in records for axis in record.entry.values})
    columns = [
        Column("run"),
        Column("arm"),
        *map(Column, axes),
        Column("seed", "d"),
        Column("status"),
    ]
    columns += [*(Column(*figure) for figure in _FIGURES.items())]
    own = list(dict.fromkeys(n for r in records if r.result for n in r.result.test_metrics))
    columns += [*(Column(f"test_{name}", ".4g") for name in own), Column("failure")]
    rows = [
        [
            *(record.entry.name, record.entry.arm),
            *(_scalar(record.entry.values.get(axis)) for axis in axes),
            *(record.entry.seed, record.status),
            *(record.result and getattr(record.result, figure) for figure in _FIGURES),
            *(record.result and record.result.test_metrics.get(name) for name in own),
            record.failure,
        ]
        for record in records
    ]
    return Table("runs", "Runs", columns, rows, "Each has its own report.html in runs/.")


def _scalar(value: Any) -> Any:
    return value_text(value) if isinstance(value, list | dict) else value
