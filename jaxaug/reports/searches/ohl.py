"""OHL's parts of a report: θ's pairs, its marginals over time, and what they say of each op."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.collections
import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxaug import spaces
from jaxaug.reports.page import Page, Plot
from jaxaug.reports.run_figures import Lines, series
from jaxaug.spec.policy import PolicySpec

FAVOURED, AVOIDED = 1.25, 0.5
"""The ratios of an op's final share to its first at which the page names it."""


def choices(config: Mapping[str, Any]) -> PolicySpec | None:
    """The pairs that `history.jsonl` has weights for, if the run's space is known here."""
    if (search := config["search"])["space"] not in spaces.names():
        return None
    space = spaces.get(search["space"]).without(search["exclude"])
    return space.ordered_pairs(search.get("strength", 1.0))


def add_to(
    page: Page, config: Any, lines: Lines, spec: PolicySpec | None, start: dict[str, float] | None
) -> None:
    """`start` is each op's share in the first round."""
    if not (spec and lines):
        return
    count, pairs, search = len(lines[0]["marginals"]), spec.stages[0].choices, config["search"]
    if len(pairs) == count**2:  # It may have been edited.
        ops = [pair.steps[1].op for pair in pairs[:count]]
        weights = np.reshape([pair.weight for pair in pairs], (count, count))
        page.parts += [heat_map(ops, weights), marginals(ops, lines)]
    if (
        start
        and config["report"]["ranks_ops"]
        and search["eta_theta"]
        and not search["shuffle_rewards"]
    ):
        page.findings += _findings(spec.op_shares(), start)


def _findings(shares: dict[str, float], start: dict[str, float]) -> list[str]:
    ratios = {op: shares[op] / share for op, share in start.items() if op != "identity"}
    ranked = sorted(ratios, key=ratios.__getitem__)
    harm = ", ".join(op for op in ranked if ratios[op] < AVOIDED)
    help_ = ", ".join(op for op in ranked[::-1] if ratios[op] > FAVOURED)
    return [
        f"These ops seem to help most on this data: {help_}."
        if help_
        else "No op stood out as helpful.",
        f"These ops seem to harm or help least, and the search turned away from them: {harm}."
        if harm
        else "No op stood out as harmful.",
    ]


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
    rounds, shares = series(lines, "marginals")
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
