"""The figures of one group of a sweep's cells."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxaug.reports import looks, sweep_curves
from jaxaug.reports.cells import Cell, axis_name, value_text
from jaxaug.reports.group import Group, Point
from jaxaug.reports.looks import Look
from jaxaug.reports.page import Plot
from jaxaug.rundir.sweep import SEARCH

_BARS = "Bars are each cell's own 95% interval over seeds."
_STEP = 0.2
"""Between the bars of level controls, where the values of the axis are 1 apart."""


def of_group(group: Group, of_arm: Mapping[str, Look]) -> Iterator[Plot]:
    for axis, values in group.axes.items():
        if len(values) > 1:
            yield _against(axis, group, of_arm)
    if curves := sweep_curves.of_group(group, of_arm):
        yield curves
    yield _by_cost(group, of_arm)
    if agreeing := [cell for cell in group.distinct if cell.agreement is not None]:
        yield _agreement(agreeing, of_arm)


def _against(axis: str, group: Group, of_arm: Mapping[str, Look]) -> Plot:
    """A line for each setting of the other axes. A control that lacks this axis is level."""
    figure, axes = _figure(axis_name(axis))
    values, lines = group.axes[axis], _lines(axis, group)
    level = [key for key, line in lines.items() if axis not in line[0].values]
    varying = [key for key in lines if key not in level]
    counts, named = collections.Counter(arm for arm, _ in lines), []
    own_looks = {arm: iter(looks.of_lines(arm, n, of_arm[arm])) for arm, n in counts.items()}
    for key, line in lines.items():
        arm, others = key
        look, name = next(own_looks[arm]), f"{arm} ({others})" if counts[arm] > 1 else arm
        named.append((others or arm if arm == SEARCH else name, look))
        if key in level:
            x = [len(values) - 0.5 + _STEP * level.index(key)]
        else:
            nudge = 0.3 * ((varying.index(key) + 0.5) / len(varying) - 0.5)
            x = [group.place(point, [axis])[0] + nudge for point in line]
        y = [100 * point.cell.test.mean for point in line]
        if key in level:
            axes.axhline(y[0], **look | {"marker": "", "lw": 1})
        else:
            axes.plot(x, y, **look | {"marker": ""})
        for place, (cell, _) in zip(x, line, strict=True):
            own = look if cell.arm == arm else of_arm[cell.arm]
            _point(axes, place, cell, own)
            named += [(cell.arm, own)] * (cell.arm != arm)
    axes.set_xticks(range(len(values)), [text[-24:] for text in values])
    axes.set_xlim(-0.4, len(values) - 0.5 + _STEP * len(level))
    looks.add_legend(figure, sorted(named, key=lambda each: each[1]["linestyle"] != "-"))
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in axis.removeprefix("search."))
    note = _BARS + " A control without this axis is level, with its bar at the right." * any(level)
    return Plot(f"accuracy_by_{name}", f"Accuracy against {axis_name(axis)}", figure, note)


def _lines(axis: str, group: Group) -> dict[tuple[str, str], list[Point]]:
    """By arm and the other axes. Along η_θ, the control at 0 starts each line of the search."""
    taken = {cell.name for cell in group.controls}
    joined = [
        point
        for point in group.grid
        if point.cell.name not in taken or point.is_zero_of(axis) or point.cell in group.candidates
    ]
    lines = collections.defaultdict(list)
    others = [name for name in group.axes if name != axis]
    for point in sorted(joined, key=lambda point: group.place(point, others)):
        lines[SEARCH, point.apart_from(axis)].append(point)
    drawn = {point.cell for point in joined}
    for point in (Point(cell, cell.values) for cell in group.controls if cell not in drawn):
        if axis not in point.values or value_text(point.values[axis]) in group.axes[axis]:
            lines[point.cell.arm, point.apart_from(axis)].append(point)
    return {key: sorted(own, key=lambda p: group.place(p, [axis])) for key, own in lines.items()}


def _by_cost(group: Group, of_arm: Mapping[str, Look]) -> Plot:
    figure, axes = _figure("Iterations at batch 1,024, over all replicas")
    costs = [cell.mean("iterations_at_1024") or 1 for cell in group.distinct]
    alike, span = collections.Counter(costs), max(math.log(max(costs) / min(costs)), 0.5)
    for number, (cell, cost) in enumerate(zip(group.distinct, costs, strict=True)):
        place = (costs[:number].count(cost) + 0.5) / alike[cost] - 0.5
        _point(axes, cost * math.exp(0.12 * span * place), cell, of_arm[cell.arm])
    axes.set_xscale("log")
    ticks = sorted(alike)[:: math.ceil(len(alike) / 6)]
    axes.set_xticks(ticks, [f"{float(f'{cost:.3g}'):,.10g}" for cost in ticks])
    axes.minorticks_off()
    looks.add_legend(figure, [(c.arm, of_arm[c.arm] | {"linestyle": ""}) for c in group.distinct])
    note = f"{_BARS} Cells of equal cost are set a little apart."
    return Plot("accuracy_by_cost", "Accuracy against cost", figure, note)


def _agreement(cells: Sequence[Cell], of_arm: Mapping[str, Look]) -> Plot:
    cells = sorted(cells, key=lambda cell: cell.agreement or 0)[-looks.MOST_LABELS :]
    figure = Figure((7.5, 0.8 + 0.24 * len(cells)), layout="constrained")
    axes = figure.add_subplot(xlim=(-1, 1), xlabel="Correlation between seeds' log shares")
    for row, cell in enumerate(cells):
        reach = [0, cell.agreement or 0]
        axes.plot(reach, [row, row], markevery=[1], clip_on=False, **of_arm[cell.arm])
    labels = [looks.typeset(cell.label[:60]) for cell in cells]
    axes.set_yticks(range(len(cells)), [label["text"] for label in labels])
    for text, label in zip(axes.get_yticklabels(), labels, strict=True):
        text.set(**label)
    axes.set_ylim(-0.7, len(cells) - 0.3)
    axes.axvline(0, color="black", linewidth=0.8)
    note = "Near 1, the seeds learned the same policy. Near 0, what each learned is noise."
    return Plot("agreement", "Do the seeds agree on a policy?", figure, note)


def _figure(x_label: str) -> tuple[Figure, Any]:
    figure = Figure((7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel="Test accuracy, %")
    axes.xaxis.label.set(**looks.typeset(x_label))
    axes.ticklabel_format(axis="y", useOffset=False)
    return figure, axes


def _point(axes: Any, x: float, cell: Cell, look: Look) -> None:
    mean, radius = (100 * share for share in cell.test)
    reach = [[min(radius, mean)], [min(radius, 100 - mean)]] if math.isfinite(radius) else None
    axes.errorbar([x], [mean], reach, capsize=2, elinewidth=0.8, **look | {"linestyle": ""})
