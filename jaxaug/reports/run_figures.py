"""The figures of one run.

Their margins are fixed, and their ticks few: laying out is most of Matplotlib's time, and a sweep
draws these for every run.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import matplotlib.collections
import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxaug.reports.page import COLOURS, Plot

Lines = Sequence[dict[str, Any]]


def curves(lines: Lines, of_children: bool) -> Plot | None:
    if not lines:
        return None
    figure, (loss, accuracy) = _panels("Loss", "Validation accuracy, %")
    for axes, field, label, scale in (
        (loss, "train_loss", "training", 1),
        (loss, "val_loss", "validation", 1),
        (accuracy, "val_accuracy", "", 100),
    ):
        x, y = _series(lines, field)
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
        axes[-1].plot(*_series(lines, "entropy"))
        axes[-1].ticklabel_format(useOffset=False)
    note = "Entropy is that of the distribution being learned: it falls as the search commits."
    return Plot("rewards", "The search, round by round", figure, note * (titles[-1] != "Reward"))


def heat_map(ops: Sequence[str], weights: np.ndarray) -> Plot:
    """`ops` names each element's op, and `weights` is E×E."""
    figure = Figure((7, 5.8))
    axes, bar = figure.add_axes((0.17, 0.19, 0.65, 0.785)), figure.add_axes((0.85, 0.35, 0.02, 0.5))
    ratio = np.maximum(weights / weights.mean(), 1e-6)
    reach = max(np.abs(np.log2(ratio)).max().clip(max=6), 0.01)
    image = axes.imshow(
        np.log2(ratio), "RdBu", TwoSlopeNorm(0, -reach, reach), interpolation="none"
    )
    names, starts = zip(
        *[(op, next(own)[0]) for op, own in itertools.groupby(enumerate(ops), lambda x: x[1])],
        strict=True,
    )
    middles = (np.array(starts) + np.array([*starts[1:], len(ops)]) - 1) / 2
    axes.set_xticks(middles, names, rotation=90)
    axes.set_yticks(middles, names)
    for draw in (axes.hlines, axes.vlines):
        draw(np.array(starts[1:]) - 0.5, -0.5, len(ops) - 0.5, "white", linewidth=0.8)
    axes.tick_params(length=0, labelsize=min(max(320 / len(ops), 7), 9))
    axes.spines[:].set_visible(False)
    ticks = [-reach, 0, reach]
    figure.colorbar(image, bar).set_ticks(ticks, labels=[f"{2**t:.3g}×" for t in ticks])
    note = (
        "Each pair's chance, against a uniform policy's. Rows are the first element and columns "
        "the second; an op's elements are in the order of its levels."
    )
    return Plot("pairs", f"The {len(ops)}×{len(ops)} pairs", figure, note)


def marginals(ops: Sequence[str], lines: Lines) -> Plot:
    """The OHL paper's figure: the rows of θ's distribution, summed and stacked, over training."""
    rounds, shares = _series(lines, "marginals")
    if len(rounds) == 1:
        rounds, shares = np.array([0, rounds[0]]), np.repeat(shares, 2, axis=0)
    figure = Figure((8.4, 4))
    axes = figure.add_axes((0.075, 0.11, 0.78, 0.86))
    names, tops = list(dict.fromkeys(ops)), np.cumsum(np.pad(shares, ((0, 0), (1, 0))), axis=1)
    first = [list(ops).index(name) for name in names] + [len(ops)]
    palette = matplotlib.colormaps["tab20"]
    for number, (low, high) in enumerate(itertools.pairwise(first)):
        axes.fill_between(
            rounds, tops[:, low], tops[:, high], color=palette(number % 20), linewidth=0
        )
    axes.add_collection(
        matplotlib.collections.LineCollection(
            [np.column_stack([rounds, top]) for top in tops.T], colors="white", linewidths=0.4
        )
    )
    middles = (tops[-1, first[:-1]] + tops[-1, first[1:]]) / 2
    for name, middle, place in zip(names, middles, _spread(middles, 0.036), strict=True):
        line = {
            "arrowstyle": "-",
            "linewidth": 0.5,
            "relpos": (0, 0.5),
            "shrinkA": 1,
            "shrinkB": 0,
            "patchA": None,
        }
        axes.annotate(
            name, (1, middle), (1.03, place), "axes fraction", va="center", arrowprops=line
        )
    axes.set(
        xlim=rounds[[0, -1]],
        ylim=(0, 1),
        xlabel="Round",
        ylabel="Share of first elements",
        yticks=(0, 0.5, 1),
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return Plot(
        "marginals",
        "Element marginals over time",
        figure,
        "A band is an op, and white lines part its levels.",
    )


def _spread(places: np.ndarray, gap: float) -> np.ndarray:
    """Rising places within 0 to 1, moved until they are `gap` apart."""
    steps = np.arange(len(places)) * min(gap, 1 / len(places))
    return np.minimum(np.maximum.accumulate(places - steps), 1 - steps[-1]) + steps


def _panels(*titles: str) -> tuple[Figure, list[Any]]:
    figure, count = Figure((4.4 * len(titles), 2.8)), len(titles)
    panels = [figure.add_axes(((i + 0.2) / count, 0.16, 0.76 / count, 0.8)) for i in range(count)]
    for axes, title in zip(panels, titles, strict=True):
        axes.set(xlabel="Round", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, panels


def _series(lines: Lines, field: str) -> tuple[np.ndarray, np.ndarray]:
    own = [line for line in lines if field in line]
    return np.array([line["round"] for line in own]), np.array([line[field] for line in own], float)
