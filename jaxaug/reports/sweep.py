"""The report of a sweep, and its `results.csv`."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jaxaug import files
from jaxaug.reports import cells as analysis
from jaxaug.reports import sweep_figures
from jaxaug.reports.cells import Cell, RunRecord, Verdict
from jaxaug.reports.page import Page, styled
from jaxaug.reports.tables import Column, Table
from jaxaug.rundir import headline
from jaxaug.rundir.sweep import SEARCH, SweepDirectory

MOST_GROUPS_DRAWN = 12
_FIGURES = {
    "val_accuracy": ".2%",
    "test_accuracy": ".2%",
    "test_balanced_accuracy": ".2%",
    "test_loss": ".3f",
    "images_trained": ",",
    "iterations_at_1024": ",.0f",
    "seconds": ",.0f",
}
_METHOD = (
    "The search's cell is chosen on validation data, and compared on test data. The ± of these "
    "comparisons hold together with 95% confidence, allowing for that choice. They cover the luck "
    "of seeds, on this one split of the data."
)


@dataclasses.dataclass(frozen=True)
class SweepSummary:
    """`runs` are the rows of `results.csv`, and `cells` those of the report's main table."""

    runs: list[dict[str, Any]]
    cells: list[dict[str, Any]]
    verdicts: list[Verdict]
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
        cells = analysis.gather(records)
        verdicts, groups = analysis.verdicts(cells), analysis.groups(cells)
        chosen = [analysis.chosen([c for c in own if c.arm == SEARCH]) for own in groups.values()]
        runs, table = runs_table(records), _cells(cells, chosen)
        files.write_text(directory.results, runs.csv())

        page = Page(f"Sweep {directory.path.resolve().name}", [_progress(records)])
        page.findings = _findings(groups, chosen, verdicts)
        page.caveats = _caveats(groups)
        page.summary += [_METHOD] * bool(verdicts)
        page.parts.append(table)
        for number, (group, own) in enumerate(list(groups.items())[:MOST_GROUPS_DRAWN], 1):
            for plot in sweep_figures.of_group(own):
                named = {"name": f"{plot.name}_{number}", "title": f"{plot.title}: {group}"}
                page.parts.append(plot._replace(**named) if len(groups) > 1 else plot)  # type: ignore[arg-type]
        page.details = [_verdicts(verdicts), runs]
        page.write(directory.path / "report.html")
        folders = map(directory.run, manifest.runs)
        page.export(directory.path, {run.path.name: run.metrics.read() for run in folders})
    lines = [page.summary[0], *page.findings, *page.caveats]
    return SweepSummary(runs.dicts(), table.dicts(), verdicts, lines)


def _progress(records: Sequence[RunRecord]) -> str:
    counts = collections.Counter({r.entry.name: r.status for r in records}.values())
    total, finished = counts.total(), counts.pop("finished", 0)
    others = "".join(f", {count} {status}" for status, count in counts.items())
    return f"{finished} of {total} runs finished{others}."


def _findings(
    groups: dict[str, list[Cell]], chosen: list[Cell | None], verdicts: list[Verdict]
) -> list[str]:
    lines = []
    for (group, own), best in zip(groups.items(), chosen, strict=True):
        where, count = f"{group}: " if group else "", sum(cell.arm == SEARCH for cell in own)
        if best and count > 1:
            lines.append(
                f"{where}Of {count} cells, {best.label} did best on validation data. Its test "
                f"accuracy is {best.test.mean:.2%}."
            )
        elif count > 1:
            lines.append(f"{where}No cell is chosen, as some have no validation accuracy.")
        lines += [str(verdict) for verdict in verdicts if verdict.search is best]
    return lines


def _caveats(groups: dict[str, list[Cell]]) -> list[str]:
    """What qualifies all the test accuracies of a group, whose runs share their data."""
    lines = []
    for group, cells in groups.items():
        own = headline.of_data(facts) if (facts := cells[0].facts) else []
        where, balanced = f"{group}: " if group else "", "results.csv has the balanced accuracies."
        lines += [where + line for line in own]
        if (ratio := cells[0].results[0].imbalance or 1) >= headline.UNBALANCED:
            lines.append(f"{where}One class is {ratio:,.1f} times as large as another; {balanced}")
    return lines


def _cells(cells: Sequence[Cell], chosen: Sequence[Cell | None]) -> Table:
    columns = [
        Column("Group"),
        Column("Cell"),
        Column("Seeds", "d"),
        Column("Validation, %", ".2f"),
    ]
    columns += [Column("Test, %", ".2f"), Column("±", ".2f"), Column("Agreement", ".2f")]
    columns += [Column("Iterations", ",.0f"), Column("Seconds", ",.0f"), Column("Chosen")]
    order = list(dict.fromkeys(cell.group for cell in cells))
    rows = [
        [
            *(cell.group, cell.label, len(cell.results)),
            *map(_percent, (cell.mean("val_accuracy"), *cell.test)),
            *(cell.agreement, cell.mean("iterations_at_1024"), cell.mean("seconds")),
            "yes" if cell in chosen else "",
        ]
        for cell in sorted(cells, key=lambda cell: order.index(cell.group))
    ]
    first = 0 if any(order) else 1
    note = (
        "Means over seeds, with the 95% interval of each test accuracy. Validation accuracy "
        "flatters "
        "a search, which chose on it. Iterations are at batch 1,024."
    )
    return Table("cells", "Cells", columns[first:], [row[first:] for row in rows], note)


def _verdicts(verdicts: Sequence[Verdict]) -> Table:
    columns = [Column("Group"), Column("Cell"), Column("Control"), Column("Gain, points", "+.2f")]
    rows = [
        (v.search.group, v.search.label, v.control.label, *map(_percent, v.gain), v.finding)
        for v in verdicts
    ]
    return Table("verdicts", "Comparisons", [*columns, Column("±", ".2f"), Column("Finding")], rows)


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
            *(record.result and record.result[figure] for figure in _FIGURES),
            *(record.result and record.result.test_metrics.get(name) for name in own),
            record.failure,
        ]
        for record in records
    ]
    return Table("runs", "Runs", columns, rows, "Each has its own report.html in runs/.")


def _scalar(value: Any) -> Any:
    return analysis.value_text(value) if isinstance(value, list | dict) else value


def _percent(share: float | None) -> float | None:
    return 100 * share if share is not None and math.isfinite(share) else None
