"""How a sweep's arms are drawn: each the same in every figure, and apart without colour."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxaug.rundir.sweep import SEARCH

Look = dict[str, Any]

MOST_LABELS = 24
_BLUE = "#0072B2"
_CONTROLS = {
    "η_θ = 0": ("#D55E00", "s", (5, 2)),
    "uniform policy": ("#009E73", "^", (6, 1.5, 1, 1.5)),
    "no policy": ("#000000", "x", (1, 1.5)),
    "TrivialAugment": ("#CC79A7", "D", (2.5, 1.5)),
    "shuffled rewards": ("#E69F00", "v", (6, 1.5, 1, 1.5, 1, 1.5)),
    "equal compute": ("#777777", "+", (11, 2.5)),
}
_OTHER_COLOURS = ("#882255", "#999933", "#8C510A", "#6A3D9A", "#44AA99")
_OTHER_MARKERS = "*Pp<>hX"
_OTHER_DASHES = ((11, 2, 3, 2), (1, 4), (3, 4), (3, 1, 3, 4))


def of_arms(arms: Iterable[str]) -> dict[str, Look]:
    """The search is blue, solid and filled. A control has its own dashes and open marker."""
    spare = zip(*map(itertools.cycle, (_OTHER_COLOURS, _OTHER_MARKERS, _OTHER_DASHES)), strict=True)
    looks = {SEARCH: _look(_BLUE, "o", "-")}
    for arm in arms:
        if arm not in looks:
            colour, marker, dashes = _CONTROLS.get(arm) or next(spare)
            looks[arm] = _look(colour, marker, (0, dashes)) | {"markerfacecolor": "white"}
    return looks


def of_lines(arm: str, count: int, look: Look) -> list[Look]:
    """For an arm's lines in one figure. The search's get darker, and a control's markers larger."""
    if count == 1:
        return [look]
    if arm != SEARCH:
        return [look | {"markersize": 3.5 + 5.5 * i / (count - 1)} for i in range(count)]
    shades = (matplotlib.colormaps["Blues"](0.5 + 0.5 * i / (count - 1)) for i in range(count))
    return [_look(*each, "-") for each in zip(shades, itertools.cycle("oh*Xp<>"))]


def add_legend(figure: Figure, looks: Sequence[tuple[str, Look]]) -> None:
    """If there are too many, it is the search's first lines that go unnamed."""
    shown = list(dict(looks).items())[-MOST_LABELS:]
    handles = [Line2D([], [], **look) for _, look in shown]
    legend = figure.legend(handles, [""] * len(shown), loc="outside right upper", handlelength=4.5)
    for text, (label, _) in zip(legend.get_texts(), shown, strict=True):
        text.set(**typeset(label[:48]))


def typeset(text: str) -> dict[str, Any]:
    """The properties of a text in which η_θ is mathematics, if nothing else in it is markup."""
    plain = re.fullmatch(r"[\w =.,()-]*η_θ[\w =.,()-]*", text) is not None
    return {"text": text.replace("η_θ", r"$\eta_\theta$") if plain else text, "parse_math": plain}


def _look(colour: Any, marker: str, line: Any) -> Look:
    size = 8 if marker == "*" else 5.5
    return {"color": colour, "marker": marker, "markersize": size, "linestyle": line, "lw": 1.2}
