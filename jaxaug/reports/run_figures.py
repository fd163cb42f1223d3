"""The figures of one run.

Their margins are fixed, and their ticks few: laying out is most of Matplotlib's time, and a sweep
draws these for every run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxaug.reports.page import COLOURS, Plot

Lines = Sequence[dict[str, Any]]
_PLOTTED = ("round", "images_trained", "best_replica", "entropy", "train_loss", "val_loss")
_PLOTTED += ("val_accuracy", "val_balanced_accuracy")  # type: ignore[assignment]
_IN_A_ROW = 3


def of_log(lines: Lines) -> list[Plot]:
    """The figures that any search gets. A retraining is plotted apart from its search."""
    last = retraining(lines)
    searching = lines[: len(lines) - len(last)]
    first, final = curves(searching, bool(last)), curves(last, of_children=False)
    return [*filter(None, [first, rewards(lines), final]), *own_metrics(lines)]


def retraining(lines: Lines) -> Lines:
    return [line for line in lines if line.get("stage") == "retraining"]


def own_metrics(lines: Lines) -> list[Plot]:
    """Every other number that was logged: `train.metrics`, and those of a user's own search."""
    numbers = (n for line in lines for n, value in line.items() if isinstance(value, int | float))
    names, plots = [name for name in dict.fromkeys(numbers) if name not in _PLOTTED], []
    for number, start in enumerate(range(0, len(names), _IN_A_ROW), 1):
        figure, panels = _panels(*(own := names[start : start + _IN_A_ROW]))
        for axes, name in zip(panels, own, strict=True):
            for is_final in (False, True):
                stage = [x for x in lines if (x.get("stage") == "retraining") == is_final]
                axes.plot(*series(stage, name), marker="." * (len(stage) < 20))
        plots.append(Plot(f"metrics_{number}", f"Other metrics: {', '.join(own)}", figure))
    return plots


def curves(lines: Lines, of_children: bool) -> Plot | None:
    if not lines:
        return None
    figure, (loss, accuracy) = _panels("Loss", "Validation accuracy, %")
    for axes, field, label, scale in (
        (loss, "train_loss", "training", 1),
        (loss, "val_loss", "validation", 1),
        (accuracy, "val_accuracy", "", 100),
    ):
        x, y = series(lines, field)
        if len(x):
            colour = COLOURS[field != "train_loss"]
            axes.plot(x, scale * y, color=colour, marker="." * (len(x) < 20), label=label)
    if loss.lines:
        loss.legend(loc="upper right")
    note = "Of several replicas, a round shows the best. The training loss is on augmented images."
    if of_children:
        return Plot("children", "The children's learning curves", figure, note)
    return Plot("curves", "Learning curves", figure, note)


def rewards(lines: Lines) -> Plot | None:
    rounds = [line for line in lines if "rewards" in line]
    several = any(len(line["rewards"]) > 1 for line in rounds)
    titles = ["Reward"] * several + ["Entropy, nats"] * any("entropy" in line for line in lines)
    if not titles:
        return None
    figure, axes = _panels(*titles)
    if several:
        each = np.array([(x["round"], r) for x in rounds for r in x["rewards"]], float).T
        axes[0].plot(
            *each,
            ".",
            color="#999999",
            markersize=3,
            label="each replica",
            rasterized=each.size > 4000,
        )
        won = [(x["round"], x["rewards"][x["best_replica"]]) for x in rounds if "best_replica" in x]
        if won:
            axes[0].plot(*np.transpose(won), ".-", markersize=4, linewidth=1, label="winner")
        axes[0].legend(loc="lower right")
    if titles[-1] != "Reward":
        axes[-1].plot(*series(lines, "entropy"))
        axes[-1].ticklabel_format(useOffset=False)
    note = "Entropy is that of the distribution being learned: it falls as the search commits."
    return Plot("rewards", "The search, round by round", figure, note * (titles[-1] != "Reward"))


def _panels(*titles: str) -> tuple[Figure, list[Any]]:
    figure, count = Figure((4.4 * len(titles), 2.8)), len(titles)
    panels = [figure.add_axes(((i + 0.2) / count, 0.16, 0.76 / count, 0.8)) for i in range(count)]
    for axes, title in zip(panels, titles, strict=True):
        axes.set(xlabel="Round", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, panels


def series(lines: Lines, field: str) -> tuple[np.ndarray, np.ndarray]:
    own = [line for line in lines if field in line]
    return np.array([line["round"] for line in own]), np.array([line[field] for line in own], float)
