"""The tables of a sweep's cells and comparisons."""

import math
from collections.abc import Sequence

from jaxaug.reports.cells import REPLICAS, Cell, axis_name, value_text
from jaxaug.reports.effects import Effect
from jaxaug.reports.group import Group
from jaxaug.reports.statistics import MOST_SEEDS, Gain
from jaxaug.reports.tables import Column, Table
from jaxaug.reports.verdicts import Verdict

_GAIN = [Column("Gain, points", "+.2f"), Column("±", ".2f")]
_GAIN += [Column("Finding"), Column("Seeds needed", "d")]
_SEEDS = f" An undecided row with no seeds needed has one seed, or needs over {MOST_SEEDS}."


def of_grid(group: Group) -> Table | None:
    """A column for each value of one axis, which is N if it can be, and then the controls."""
    if len(group.axes) < 2:
        return None
    across = REPLICAS if REPLICAS in group.axes else [*group.axes][-1]
    down, heads = [axis for axis in group.axes if axis != across], group.axes[across]
    placed = {point.cell.name for point in group.grid}
    rows: dict[str, dict[str | None, Cell]] = {}
    for point in sorted(group.grid, key=lambda point: group.place(point, down)):
        head = value_text(point.values[across]) if across in point.values else None
        rows.setdefault(point.apart_from(across), {})[head] = point.cell
    searched = len(rows)
    for cell in (cell for cell in group.controls if cell.name not in placed):
        head = value_text(cell.values[across]) if across in cell.values else None
        rows.setdefault(cell.label_apart_from(across), {})[head] = cell
    seeds = max(len(cell.by_seed) for cell in group.cells)
    body = [
        [label, *(_score(own.get(head), seeds) for head in ([None] if None in own else heads))]
        for label, own in rows.items()
    ]
    title = " × ".join(map(axis_name, [*down, across]))
    note = f"Test accuracy in percent: the mean of {seeds} seeds ± its 95% interval."
    if seeds == 1:
        note = "Test accuracy in percent, of one seed."
    if any(len(cell.by_seed) < seeds for cell in group.cells):
        note += " A cell that has fewer seeds gives their number in brackets."
    columns = [Column(""), *(Column(f"{axis_name(across)} = {h}", centred=True) for h in heads)]
    return Table("grid", f"Accuracy by {title}", columns, body, note, rule_above=searched)


def of_cells(cells: Sequence[Cell], groups: Sequence[Group]) -> Table:
    chosen = {group.best.cell for group in groups if group.best}
    columns = [Column("Cell"), Column("Seeds", "d"), Column("Validation, %", ".2f")]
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
    note = (
        "Means over seeds, with the 95% interval of each test accuracy. Validation accuracy "
        "flatters a search, which chose on it. Iterations are at batch 1,024."
    )
    return _grouped(Table("cells", "Cells", columns, rows, note))


def of_verdicts(verdicts: Sequence[Verdict]) -> Table:
    columns = [Column("Cell"), Column("Control"), *_GAIN, Column("Luck taken off", ".2f")]
    rows = [
        [v.search.group, v.search.label, v.control.label, *_gain(v.gain), 100 * v.luck]
        for v in verdicts
    ]
    note = (
        "Test accuracy of the chosen cell less the control's, seed by seed, and less what the cell "
        "is expected to owe to the luck of being chosen."
    )
    return _grouped(Table("verdicts", "Comparisons", columns, rows, note + _SEEDS))


def of_effects(effects: Sequence[Effect]) -> Table:
    rows = [[e.group, e.change, e.within or "all cells", *_gain(e.gain)] for e in effects]
    note = (
        "The mean change in test accuracy between runs that differ in that axis alone. The chance "
        "of any false finding in this table is about 5%."
    )
    columns = [Column("Change"), Column("Over"), *_GAIN]
    return _grouped(Table("effects", "The effect of each axis", columns, rows, note + _SEEDS))


def _grouped(table: Table) -> Table:
    """Its rows start with their group, which gets a column if there are groups."""
    if any(row[0] for row in table.rows):
        return table._replace(columns=[Column("Group"), *table.columns])
    return table._replace(rows=[row[1:] for row in table.rows])


def _gain(gain: Gain) -> list[float | str | None]:
    return [*map(_percent, gain), gain.finding, gain.seeds_needed]


def _score(cell: Cell | None, seeds: int) -> str | None:
    if cell is None:
        return None
    mean, radius = map(_percent, cell.test)
    fewer = f" ({len(cell.by_seed)})" * (len(cell.by_seed) < seeds)
    return f"{mean:.2f}{'' if radius is None else f' ± {radius:.2f}'}{fewer}"


def _percent(share: float | None) -> float | None:
    return 100 * share if share is not None and math.isfinite(share) else None
