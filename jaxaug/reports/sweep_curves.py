"""The learning curves of one group of a sweep's cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxaug.reports import looks, run_figures
from jaxaug.reports.cells import Cell
from jaxaug.reports.group import Group
from jaxaug.reports.looks import Look
from jaxaug.reports.page import Plot
from jaxaug.reports.verdicts import control_of
from jaxaug.rundir.sweep import SEARCH

_PANELS = (("val_accuracy", "Validation accuracy, %", 100), ("train_loss", "Training loss", 1))
_REST = {"color": "#C6DBEF", "lw": 0.7, "zorder": 1}
_NOTE = (
    "Means over seeds; a band runs from the lowest seed to the highest. The training loss is on "
    "augmented images. Of a search that retrains, this is the final training."
)


def of_group(group: Group, of_arm: Mapping[str, Look]) -> Plot | None:
    """The chosen cell and the controls that it is compared with, before the search's others."""
    best = group.best.cell if group.best else None
    arms = dict.fromkeys(cell.arm for cell in group.controls)
    met = [choice.cell for arm in arms if best and (choice := control_of(group, best, arm))]
    leading = [best, *met] if best else group.controls
    rest = [cell for cell in group.candidates if cell is not best][: looks.MOST_LABELS]
    figure, named = Figure((9, 3.2), layout="constrained"), []
    panels = [figure.add_subplot(1, 2, i, xlabel="Training done, %", xlim=(0, 100)) for i in (1, 2)]
    for number, cell in enumerate([*leading, *rest]):
        leads, logs = cell in leading, _final_trainings(cell)
        look = of_arm[cell.arm] if leads else _REST
        label = cell.label if leads else "the search's other cells"
        label = f"{SEARCH} ({label})" if cell is best and cell.values else label
        for axes, (field, title, scale) in zip(panels, _PANELS, strict=True):
            axes.set_ylabel(title)
            if not (curves := _aligned(logs, field)):
                continue
            x, y = curves[0], scale * curves[1]
            every = max(len(x) // 5, 1)
            axes.plot(x, y.mean(0), markevery=(number % every, every), clip_on=False, **look)
            if leads:
                axes.fill_between(x, y.min(0), y.max(0), color=look["color"], alpha=0.12, lw=0)
            named.append((label, look))
    if not named:
        return None
    looks.add_legend(figure, named)
    return Plot("curves", "Learning curves", figure, _NOTE)


def _final_trainings(cell: Cell) -> list[run_figures.Lines]:
    logs = (run.directory.metrics.read() for run in cell.runs if run.result and run.directory)
    return [run_figures.retraining(lines) or lines for lines in logs if lines]


def _aligned(logs: list[run_figures.Lines], field: str) -> tuple[Any, np.ndarray] | None:
    """The share of training done, and `field` for each seed. Arms differ in their rounds."""
    curves = []
    for lines in logs:
        rounds, values = run_figures.series(lines, field)
        before, known = lines[0]["round"] - 1, np.isfinite(values)
        if known.any():
            done = 100 * (rounds[known] - before) / (lines[-1]["round"] - before)
            curves.append((done, values[known]))
    if not curves:
        return None
    x = max((done for done, _ in curves), key=len)
    return x, np.array([np.interp(x, *curve) for curve in curves])
