"""The table and the figures of an η_θ × N ablation."""

import re

import numpy as np
from scipy import stats
from simulated_sweeps import ablation, grouped

from jaxaug.reports import looks, sweep_figures, sweep_tables
from jaxaug.reports.cells import RATE, REPLICAS
from jaxaug.reports.page import styled

CONTROLS = ["η_θ = 0", "uniform policy", "no policy", "TrivialAugment", "mine"]


def test_the_grid_has_a_row_for_each_rate_and_a_column_for_each_n():
    runs = ablation()
    table = sweep_tables.of_grid(*grouped(runs[1:]))
    head, *rows = table.text()
    assert head == ["", "N = 2", "N = 4"]
    assert [row[0] for row in rows] == ["η_θ = 0", "η_θ = 0.05", "η_θ = 0.5", *CONTROLS[1:]]
    own = [r for r in runs if r.entry.values == {RATE: 0.05, REPLICAS: 4}]
    scores = [100 * run.result.test_accuracy for run in own]
    radius = stats.sem(scores) * stats.t.ppf(0.975, 2)
    assert rows[1][2] == f"{np.mean(scores):.2f} ± {radius:.2f}"
    assert rows[2][1].endswith(" (2)") and "brackets" in table.note
    assert re.search(r"no policy & \\multicolumn\{2\}\{c\}\{[\d.]+ \$\\pm\$", table.latex())
    assert {line.count(",") for line in table.csv().splitlines()} == {2}


def test_controls_differ_without_colour_and_look_the_same_in_every_figure():
    [group], seen = grouped(ablation()), {}
    with styled():
        plots = list(sweep_figures.of_group(group, looks.of_arms(CONTROLS)))
    for plot in plots:
        [legend] = plot.figure.legends
        drawn = {(line.get_color(), line.get_marker()) for line in plot.figure.axes[0].lines}
        for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True):
            if (name := text.get_text().replace(r"$\eta_\theta$", "η_θ")) in CONTROLS:
                seen.setdefault(name, []).append((line.get_color(), line.get_marker()))
                assert seen[name][-1] in drawn
    assert len(plots) == 3 and all(seen[name] == seen[name][:1] * 3 for name in CONTROLS)
    every = looks.of_arms([*CONTROLS, "shuffled rewards", "equal compute", "yours"])
    for trait in ("color", "marker", "linestyle"):
        assert len({look[trait] for look in every.values()}) == len(every)
    assert looks.of_arms(["no policy"])["no policy"] == every["no policy"]
