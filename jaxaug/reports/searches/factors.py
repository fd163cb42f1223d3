"""The default search's part of a report: each factor's strength, round by round."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxaug.reports.page import Page, Plot
from jaxaug.reports.run_figures import Lines
from jaxaug.tuning.factors import FACTORS


def add_to(page: Page, config: Any, lines: Lines, *_: Any) -> None:
    if lines:
        page.parts.append(_strengths(lines))


def _strengths(lines: Lines) -> Plot:
    figure = Figure((7, 4.6))
    axes, bar = figure.add_axes((0.2, 0.11, 0.66, 0.87)), figure.add_axes((0.88, 0.3, 0.02, 0.5))
    strengths = np.array([line["strengths"] for line in lines], float).T
    extent = (0.5, len(lines) + 0.5, len(FACTORS) - 0.5, -0.5)
    shown = axes.imshow(
        strengths, "Blues", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest"
    )
    axes.set_yticks(range(len(FACTORS)), [factor.words for factor in FACTORS])
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set_xlabel("Round")
    axes.grid(False)
    figure.colorbar(shown, bar, label="Strength")
    return Plot("factors", "Each factor's strength after each round, from off to its most", figure)
