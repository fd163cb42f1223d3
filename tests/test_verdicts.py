"""A sweep's verdicts and effects: their error rates in simulation, and their arithmetic."""

import dataclasses

import numpy as np
import pytest
from scipy import stats
from simulated_sweeps import (
    NO_DIFFERENCE,
    THREE_DEVIATIONS,
    ablation,
    false_claims,
    grouped,
    judged,
    power,
    record,
    simulated,
)

from jaxaug.reports import statistics
from jaxaug.reports.cells import RATE, REPLICAS
from jaxaug.reports.effects import effects
from jaxaug.reports.noise import Noise
from jaxaug.reports.statistics import Difference

KNOWN_EXCESS = {"one control 3 times as noisy": 0.09, "one control 10 times as noisy": 0.07}
"""Three runs often hide that a control is noisy. docs/sweeps.md states this limit."""


def sampling_error(rate, sweeps):
    return 2 * np.sqrt(rate * (1 - rate) / sweeps)


def test_about_one_sweep_in_twenty_makes_a_false_claim():
    assert false_claims(500, luck=1) <= 0.05 + sampling_error(0.05, 500)


def test_three_seeds_of_a_dozen_cells_find_three_deviations_four_times_in_five():
    assert power(400, **THREE_DEVIATIONS["one cell is better"]) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", NO_DIFFERENCE)
def test_false_claims_in_awkward_designs(name):
    rate = KNOWN_EXCESS.get(name, 0.05)
    assert false_claims(200, **NO_DIFFERENCE[name]) <= rate + sampling_error(rate, 200)


@pytest.mark.slow
@pytest.mark.parametrize("name", THREE_DEVIATIONS)
def test_power_in_other_designs(name):
    assert power(200, **THREE_DEVIATIONS[name]) >= 0.8 - sampling_error(0.8, 200)


@pytest.mark.slow
def test_about_one_sweep_in_twenty_claims_a_false_effect():
    rng = np.random.default_rng(0)
    sweeps = (effects(grouped(ablation(rng, 0, 0))) for _ in range(500))
    claims = [any(effect.gain.finding != "undecided" for effect in own) for own in sweeps]
    assert np.mean(claims) <= 0.05 + sampling_error(0.05, 500)


@pytest.mark.slow
def test_the_seeds_that_are_asked_for_do_find_the_difference():
    needed = Difference(0.015, 0.01 * np.sqrt(2 / 3), 30, 3).among(4).seeds_needed
    found = power(300, seeds=needed, gain=[1.5] + [0] * 12 + [1.5] * 3)
    assert needed > 3 and found == pytest.approx(0.8, abs=0.07)


def test_a_noisy_search_that_is_plainly_worse_is_said_to_be():
    runs = simulated(np.random.default_rng(0), 6, 1, gain=[-7] * 6 + [0], noise=[1.5] * 6 + [0.3])
    [verdict] = judged(runs)
    assert "The search did worse than control 0: -" in str(verdict)


def test_a_seeds_luck_drops_out_and_one_collapsed_run_hides_nothing():
    runs = simulated(np.random.default_rng(0), gain=[5] + [0] * 15, noise=0.5, luck=5)
    runs[5] = record("search", runs[5].entry.cell, 2, 0.1, 0.1, runs[5].entry.values)
    assert [verdict.finding for verdict in judged(runs)] == ["better"] * 4


def test_an_undecided_verdict_says_how_many_seeds_would_tell():
    def verdict(*search):
        arms = {"search": search, "none": (0.8, 0.82, 0.81)[: len(search)]}
        runs = [record(a, a, i, x, x) for a, own in arms.items() for i, x in enumerate(own)]
        return str(*judged(runs))

    # The differences have a mean of one deviation, for which a paired t-test needs 10 seeds.
    assert verdict(0.8, 0.83, 0.83).endswith("would take about 10 seeds.")
    assert verdict(0.79, 0.82, 0.82).endswith("would take over 100 seeds.")
    assert verdict(0.9).startswith("One seed is too few to compare with none")


def test_intervals_are_scipys():
    first, second = [0.8, 0.83, 0.9], [0.7, 0.71, 0.73]
    mean, radius = statistics.of_mean(first)
    alone = stats.ttest_1samp(first, 0).confidence_interval()
    assert (mean - radius, mean + radius) == pytest.approx(alone)
    noise = Noise(np.array([first, second]), [], 0)
    mean, radius = noise.difference([(0, 1, seed) for seed in range(3)]).among(5)
    paired = stats.ttest_rel(first, second).confidence_interval(0.99)
    assert (mean - radius, mean + radius) == pytest.approx(paired)


def test_the_pooled_variance_is_that_of_least_squares_when_runs_are_missing():
    scores = np.random.default_rng(0).normal(size=(5, 4))
    scores[[0, 3], [1, 2]] = np.nan
    cells, seeds = np.nonzero(np.isfinite(scores))
    design, known = np.hstack([np.eye(5)[cells], np.eye(4)[seeds]]), scores[cells, seeds]
    left = known - design @ np.linalg.lstsq(design, known)[0]
    [pool] = Noise(scores, [], 0).pools
    assert (pool.variance, pool.freedom) == pytest.approx((left @ left / 10, 10))


def test_each_decided_comparison_leaves_the_others_more_room():
    def findings(*means):
        return [g.finding for g in statistics.claimed([Difference(x, 1, 1e6, 3) for x in means])]

    assert findings(2.1, -9) == ["better", "worse"]
    assert findings(2.1, 2.1) == findings(2.1, 0) == ["undecided"] * 2


def test_the_cell_is_chosen_on_validation_and_meets_the_control_of_its_own_n():
    scores = [("search", 2, 0.9, 0.5), ("search", 4, 0.8, 0.9), ("zero", 2, 0, 0.4)]
    scores += [("zero", 4, 1, 1)]
    [verdict] = judged([record(a, f"{a}{n}", 0, v, t, {REPLICAS: n}) for a, n, v, t in scores])
    assert verdict.gain.mean == pytest.approx(0.1)


def test_a_cell_of_the_grid_that_is_a_control_is_not_chosen_to_meet_itself():
    runs = ablation(of_rate=-0.02)
    for run in [run for run in runs if run.entry.arm == "η_θ = 0"]:
        twin = record("search", run.entry.cell, run.entry.seed, 0, 0, run.entry.values | {RATE: 0})
        runs.append(dataclasses.replace(twin, result=run.result))
    assert judged(runs)[0].finding == "worse"
    assert effects(grouped(runs)) == effects(grouped(ablation(of_rate=-0.02)))


def test_a_baseline_with_its_own_n_is_compared_but_a_control_of_another_n_is_not():
    runs = [r for r in ablation() if (r.entry.arm, r.entry.values) != ("η_θ = 0", {REPLICAS: 4})]
    runs += [record("default", "d", seed, 0.9, 0.9, {RATE: 0.05, REPLICAS: 1}) for seed in range(3)]
    found = {verdict.control.label: verdict.finding for verdict in judged(runs)}
    assert found["default"] == "worse" and not any("η_θ" in label for label in found)


def test_each_axis_has_its_effect_over_all_cells_and_learning_has_one_at_each_n():
    found = {(e.change, e.within): e.gain for e in effects(grouped(ablation()))}
    assert {key: gain.mean for key, gain in found.items()} == pytest.approx(
        {
            ("η_θ from 0 to 0.05", ""): 0.02,
            ("η_θ from 0 to 0.5", ""): 0.02,
            ("η_θ from 0 to above 0", "N = 2"): 0.02,
            ("η_θ from 0 to above 0", "N = 4"): 0.02,
            ("N from 2 to 4", ""): 0.01,
        },
        abs=0.004,
    )
    assert {gain.finding for gain in found.values()} == {"better"}
