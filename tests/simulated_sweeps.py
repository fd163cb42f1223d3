"""Sweeps whose truth is known, for measuring the verdicts' error rates.

`python tests/simulated_sweeps.py` prints the rates that docs/sweeps.md gives.
"""

import sys

import numpy as np

from jaxaug.reports.cells import RATE, REPLICAS, RunRecord, gather
from jaxaug.reports.group import groups
from jaxaug.reports.verdicts import verdicts
from jaxaug.rundir.result import Result
from jaxaug.rundir.sweep import Entry

DEVIATION = 0.01
NO_DIFFERENCE = {
    "plain": {},
    "seed effect": {"luck": 2},
    "one cell, one control": {"cells": 1, "controls": 1},
    "one control": {"controls": 1},
    "100 cells": {"cells": 100},
    "validation shares no noise": {"shared": 0},
    "three cells are level, the rest far worse": {"gain": [0] * 3 + [-9] * 9 + [0] * 4},
    "2 seeds": {"seeds": 2},
    "10 seeds": {"seeds": 10},
    "a fifth of the runs missing": {"missing": 0.2, "luck": 2},
    "unlucky runs diverge": {"diverged": 1.3},
    "a run in twenty collapses": {"collapsed": 0.05},
    "200 test images": {"images": 200, "noise": 0.2},
    "search 3 times as noisy": {"noise": [3] * 12 + [1] * 4},
    "controls 3 times as noisy": {"noise": [1] * 12 + [3] * 4},
    "controls 10 times as noisy": {"noise": [0.2] * 12 + [2] * 4},
    "one control 3 times as noisy": {"noise": [1] * 15 + [3]},
    "one control 10 times as noisy": {"noise": [0.2] * 15 + [2]},
}
THREE_DEVIATIONS = {
    "one cell is better": {"gain": [3] + [0] * 15},
    "every cell is better": {"gain": [3] * 12 + [0] * 4},
    "every cell is worse": {"gain": [-3] * 12 + [0] * 4},
    "every cell is better, validation shares half": {"gain": [3] * 12 + [0] * 4, "shared": 0.5},
    "only one control is worse": {"gain": [3] + [0] * 12 + [3] * 3},
    "9 cells, 3 controls": {"gain": [3] + [0] * 11, "cells": 9, "controls": 3},
    "half the variance is the seed's": {"gain": [3] + [0] * 15, "luck": 0.71, "noise": 0.71},
}


def record(arm, cell, seed, val, test, values=None, group=None, images=10_000):
    entry = Entry(arm, cell, seed, (values or {}) | (group or {}), group or {})
    if test is None:
        return RunRecord(entry, failure="Every replica diverged.")
    result = Result(test, test, 1 - test, val, 1, 1, 0, 1, {"identity": 1})
    return RunRecord(entry, result, None, True, images)


def simulated(rng, cells=12, controls=4, seeds=3, gain=0, noise=1, luck=0, group=None, **faults):
    """The runs of a sweep. `gain` and `noise` (of each cell) and `luck` are in deviations.

    Validation accuracy has `shared` of a run's noise. All of it is the worst case for choosing.
    """
    shape, images = (cells + controls, seeds), faults.get("images", 10_000)
    own = rng.normal(size=shape)
    shared = faults.get("shared", 0.99)
    both = np.array([shared * own + np.sqrt(1 - shared**2) * rng.normal(size=shape), own])
    true = np.c_[gain] + np.c_[noise] * both + luck * rng.normal(size=seeds)
    true = np.where(rng.random(shape) < faults.get("collapsed", 0), 0.1, 0.8 + DEVIATION * true)
    scores = np.round(true * images) / images
    lost = (rng.random(shape) < faults.get("missing", 0)) | (own < -faults.get("diverged", np.inf))
    val, test = scores[0].tolist(), np.where(lost, None, scores[1]).tolist()
    names = [("search", {"search.eta_theta": (i + 1) / 10}) for i in range(cells)]
    names += [(f"control {i}", {}) for i in range(controls)]
    return [
        record(arm, f"{group}{i}", seed, val[i][seed], test[i][seed], values, group, images)
        for i, (arm, values) in enumerate(names)
        for seed in range(seeds)
    ]


def ablation(rng=None, of_rate=0.02, of_replicas=0.01, noise=0.002):
    """η_θ × N with its controls. Any η_θ above 0 gains `of_rate`, and N = 4 `of_replicas`."""
    rng, runs = rng or np.random.default_rng(0), []
    cells = [("search", {RATE: rate, REPLICAS: n}) for rate in (0.5, 0.05) for n in (2, 4)]
    cells += [("η_θ = 0", {REPLICAS: n}) for n in (2, 4)]
    cells += [(arm, {}) for arm in ("uniform policy", "no policy", "TrivialAugment", "mine")]
    for number, (arm, values) in enumerate(cells):
        mean = 0.8 + of_rate * (RATE in values) + of_replicas * (values.get(REPLICAS) == 4)
        for seed in range(3):
            scores = rng.normal(mean + 0.01 * seed, noise, 2).tolist()
            runs.append(record(arm, str(number), seed, *scores, values))
    return runs


def grouped(records):
    return groups(gather(records))


def judged(records):
    return verdicts(grouped(records))


def findings(sweeps, **design):
    rng = np.random.default_rng(1)
    return [[v.finding for v in judged(simulated(rng, **design))] for _ in range(sweeps)]


def false_claims(sweeps, **design):
    """The share of sweeps that claim any difference, either way, from any control."""
    return np.mean([bool(set(own) - {"undecided"}) for own in findings(sweeps, **design)])


def power(sweeps, **design):
    """The share of comparisons that find a true difference between the first cell and a control."""
    gains = design["gain"][0] - np.array(design["gain"][-design.get("controls", 4) :])
    found = np.array(findings(sweeps, **design)) == np.where(gains > 0, "better", "worse")
    return found[:, gains != 0].mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    for rate, designs in ((false_claims, NO_DIFFERENCE), (power, THREE_DEVIATIONS)):
        for name, design in designs.items():
            print(f"{rate.__name__}, {name}: {rate(count, **design):.1%}", flush=True)
