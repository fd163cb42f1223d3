"""The figures of one group of a sweep's cells."""

import collections
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxaug.reports.cells import Cell, axis_name, describe, value_text
from jaxaug.reports.page import COLOURS, Plot
from jaxaug.rundir.sweep import SEARCH

_MOST_LABELS = 24
_DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)), (0, (1, 3)))
_BARS = "Bars are 95% intervals over seeds."


def of_group(cells: Sequence[Cell]) -> Iterator[Plot]:
    searched = [cell for cell in cells if cell.arm == SEARCH]
    for axis in sorted({axis for cell in searched for axis in cell.values}):
        if len({value_text(cell.values.get(axis)) for cell in searched}) > 1:
            yield _against(axis, cells)
    yield _by_cost(cells)
    if agreeing := [cell for cell in cells if cell.agreement is not None]:
        yield _agreement(agreeing)


def _against(axis: str, cells: Sequence[Cell]) -> Plot:
    """A line for each setting of the other axes. A control that lacks this axis is level."""
    figure, axes = _figure(axis_name(axis))
    values = list(
        {value_text(c.values[axis]): c.values[axis] for c in cells if axis in c.values}.values()
    )
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    places = {value_text(value): place for place, value in enumerate(values)}
    lines = collections.defaultdict(list)
    for cell in cells:
        others = describe({name: x for name, x in cell.values.items() if name != axis})
        lines[cell.arm, others, axis in cell.values].append(cell)
    level, colours = itertools.cycle(_DASHES), itertools.cycle(COLOURS)
    varying = [key for key in lines if key[2]]
    for key, own in lines.items():
        arm, others, varies = key
        label = ", ".join(filter(None, [arm if arm != SEARCH or not others else "", others]))
        if not varies:
            axes.axhline(
                100 * own[0].test.mean,
                color="#666666",
                linewidth=1,
                linestyle=next(level),
                label=label,
            )
            continue
        own.sort(key=lambda cell: places[value_text(cell.values[axis])])
        nudge = 0.25 * ((varying.index(key) + 0.5) / len(varying) - 0.5)
        x = [places[value_text(cell.values[axis])] + nudge for cell in own]
        _points(
            axes, x, own, label=label, color=next(colours), linestyle="-" if arm == SEARCH else "--"
        )
    axes.set_xticks(range(len(places)), [text[-24:] for text in places])
    axes.set_xlim(-0.4, len(places) - 0.6)
    _legend(figure, axes)
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in axis.removeprefix("search."))
    note = f"{_BARS} Grey lines are the means of controls; the table has their intervals."
    return Plot(f"accuracy_by_{name}", f"Accuracy against {axis_name(axis)}", figure, note)


def _by_cost(cells: Sequence[Cell]) -> Plot:
    figure, axes = _figure("Iterations at batch 1,024, over all replicas")
    styles = zip(itertools.cycle(COLOURS), itertools.cycle("osD^vPX*"))
    costs = collections.Counter(cell.mean("iterations_at_1024") for cell in cells)
    seen: dict[Any, int] = collections.Counter()
    span = max(math.log(max(costs) / min(costs)), 0.5)  # type: ignore[type-var, operator]
    for arm, (colour, marker) in zip(
        dict.fromkeys(cell.arm for cell in cells), styles, strict=False
    ):
        own, x = [cell for cell in cells if cell.arm == arm], []
        for cost in (cell.mean("iterations_at_1024") or 0 for cell in own):
            x.append(cost * math.exp(0.1 * span * ((seen[cost] + 0.5) / costs[cost] - 0.5)))
            seen[cost] += 1
        _points(axes, x, own, label=arm, color=colour, marker=marker, linestyle="")
    axes.set_xscale("log")
    ticks = sorted(filter(None, costs))[:: math.ceil(len(costs) / 6)]
    axes.set_xticks(ticks, [f"{float(f'{cost:.3g}'):,g}" for cost in ticks])
    axes.minorticks_off()
    _legend(figure, axes)
    return Plot(
        "accuracy_by_cost",
        "Accuracy against cost",
        figure,
        f"{_BARS} Cells of equal cost are set a little apart.",
    )


def _agreement(cells: Sequence[Cell]) -> Plot:
    cells = sorted(cells, key=lambda cell: cell.agreement or 0)[-_MOST_LABELS:]
    figure = Figure((7.5, 0.8 + 0.26 * len(cells)), layout="constrained")
    axes = figure.add_subplot(xlim=(-1, 1), xlabel="Correlation between seeds' log shares")
    axes.barh(range(len(cells)), [cell.agreement or 0 for cell in cells], 0.6)
    axes.set_yticks(range(len(cells)), [cell.label[:60] for cell in cells])
    axes.axvline(0, color="black", linewidth=0.8)
    note = "Near 1, the seeds learned the same policy. Near 0, what each learned is noise."
    return Plot("agreement", "Do the seeds agree on a policy?", figure, note)


def _figure(x_label: str) -> tuple[Figure, Any]:
    figure = Figure((7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel="Test accuracy, %")
    axes.ticklabel_format(axis="y", useOffset=False)
    return figure, axes


def _points(axes: Any, x: Sequence[float], cells: Sequence[Cell], **style: Any) -> None:
    means = [100 * cell.test.mean for cell in cells]
    radii = [100 * cell.test.radius if math.isfinite(cell.test.radius) else 0 for cell in cells]
    reach = [
        [min(r, limit) for r, limit in zip(radii, room, strict=True)]
        for room in (means, [100 - m for m in means])
    ]
    axes.errorbar(
        x, means, reach, **{"marker": "o", "markersize": 5, "capsize": 3, "linewidth": 1.2} | style
    )


def _legend(figure: Figure, axes: Any) -> None:
    entries = [*axes.containers, *(line for line in axes.lines if line.get_color() == "#666666")][
        :_MOST_LABELS
    ]
    legend = figure.legend(
        entries, [entry.get_label()[:48] for entry in entries], loc="outside right upper"
    )
    for text in (*legend.get_texts(), axes.xaxis.label):
        if re.fullmatch(r"[\w =.,]*η_θ[\w =.,]*", text.get_text()):  # Nothing else in it is markup.
            text.set(text=text.get_text().replace("η_θ", r"$\eta_\theta$"), parse_math=True)
