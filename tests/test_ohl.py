"""A round of OHL: its broadcast, its placements, and replicas that diverge."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import needs_devices, quick_config

from jaxaug.config import fields
from jaxaug.devices.replicas import pick
from jaxaug.ohl.paper import conclude, ohl_round
from jaxaug.search.plain import Plain
from jaxaug.training.job import Job


def build(**overrides):
    return Job(fields.check(quick_config(**overrides)), None).search


def rounds(search, count):
    state, lines = search.init(), []
    for index in range(count):
        state, metrics = search.step(state, index)
        lines.append(metrics)
    return jax.device_get((state, lines))


def assert_close(first, second, tolerance=1e-4):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), first, second)


def trained_replicas(search):
    state, population = search.init(), search.runner.population
    train, val = search.runner.chunks(0)
    forks = population.placement.fork(state.shared)
    trained = population.train(forks, search.settings[0].policy(state.ohl), train)
    return state, trained, population.evaluate(trained.states.weights, val)


@pytest.fixture(scope="module")
def midround():
    search = build(**{"search.reward": "loss"})
    return search, *trained_replicas(search)


def test_the_best_replica_is_broadcast_with_its_statistics_and_momentum(midround):
    search, state, trained, scores = midround
    after, metrics = search.step(state, 0)
    best = int(np.argmin(scores.loss))
    assert metrics["best_replica"] == best
    assert_close(after.shared, pick(trained.states, best), 1e-5)
    for part in (lambda s: s.weights.stats, lambda s: s.weights.params, lambda s: s.optimizer):
        ours, other = part(after.shared), part(pick(trained.states, best - 1))
        assert any(jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max() > 1e-3, ours, other)))


def test_theta_takes_adams_first_step_up_the_papers_formula(midround):
    search, state, trained, scores = midround
    counts, rewards = np.asarray(trained.counts), -np.asarray(scores.loss, np.float64)
    assert (counts.sum(axis=1) == 4 * 32).all()
    assert len(np.unique(counts, axis=0)) == 3
    gradient = 0.5 * ((rewards - rewards.mean())[:, None] * (counts - 128 / 1296)).mean(axis=0)
    theta = np.asarray(search.step(state, 0)[0].ohl.theta).ravel()
    clear = np.abs(gradient) > 1e-5
    assert clear.sum() > 200
    assert not theta[(counts == counts[0]).all(axis=0)].any()
    np.testing.assert_allclose(theta[clear], 0.05 * np.sign(gradient[clear]), atol=1e-3)


def test_replicas_differ_in_nothing_but_their_draws(midround):
    search, state, _, _ = midround
    population = search.runner.population
    only_color = search.settings[0].distribution.pairs.with_weights(
        jnp.zeros(1296).at[15 * 36 + 15].set(1)
    )
    forks = population.placement.fork(state.shared)
    states = population.train(forks, only_color, search.runner.chunks(0)[0]).states
    jax.tree.map(np.testing.assert_array_equal, pick(states, 0), pick(states, 2))


@pytest.mark.parametrize("fault", ["weights", "momentum", "validation"])
def test_a_diverged_replica_is_never_broadcast_and_never_moves_theta(midround, fault):
    search, state, trained, scores = midround
    best = int(np.argmin(scores.loss))

    def spoil(tree, value):
        return jax.tree.map(lambda x: x.at[best].set(value), tree)

    states = trained.states
    if fault == "weights":
        states = states._replace(weights=spoil(states.weights, jnp.nan))
    elif fault == "momentum":
        states = states._replace(optimizer=spoil(states.optimizer, jnp.inf))
    else:
        scores = scores._replace(loss_sum=spoil(scores.loss_sum, jnp.nan))
    after, metrics = conclude(
        search.runner.population,
        search.settings,
        state,
        trained._replace(states=states),
        scores,
        trained.counts,
    )
    assert metrics["best_replica"] != best and not metrics["diverged"]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))

    others = np.delete(np.arange(3), best)
    without, _ = conclude(
        search.runner.population,
        search.settings,
        state,
        pick(trained, others),
        pick(scores, others),
        trained.counts[others],
    )
    assert_close(after.ohl.theta, without.ohl.theta, 2e-3)


@pytest.mark.parametrize(
    ("placement", "count"),
    [
        ("vmap", 3),
        pytest.param("shard", 3, marks=needs_devices),
        pytest.param("auto", 5, marks=needs_devices),
    ],
)
@pytest.mark.slow
def test_placement_changes_neither_the_draws_nor_the_result(placement, count):
    options = {"search.num_replicas": count}
    placed = build(**options, **{"runtime.placement": placement})
    assert len(placed.runner.placement.devices) == (1 if placement == "vmap" else 3)
    actual, expected = rounds(placed, 3), rounds(build(**options), 3)
    assert np.abs(expected[0].ohl.theta).max() > 1e-2
    assert_close(actual, expected, 2e-4)


@pytest.mark.slow
def test_one_replica_equals_plain_training_on_the_same_plans():
    search = build(**{"search.num_replicas": 1, "search.eta_theta": 0})
    state, lines = rounds(search, 3)
    task = dataclasses.replace(search.runner.task, policy=search.settings[0].policy(state.ohl))
    plain_state, plain_lines = rounds(Plain(task, Plain.Options()), 3)
    assert not state.ohl.theta.any()
    assert_close(state.shared, plain_state, 1e-6)
    assert_close(lines[-1]["val_loss"], plain_lines[-1]["val_loss"], 1e-6)


def test_a_round_is_one_program_and_values_recompile_nothing(compilations):
    first, second = (
        build(**{"search.link": "softmax", "search.eta_theta": eta, "seed": seed})
        for eta, seed in ((0.05, 0), (1, 1))
    )
    states = first.init(), second.init()
    compilations.clear()
    state, _ = first.step(states[0], 0)
    assert compilations == ["jit(ohl_round)"]
    moved, _ = first.step(state, 1)
    other, _ = second.step(states[1], 0)
    assert compilations == ["jit(ohl_round)"]
    assert not np.array_equal(moved.ohl.theta, state.ohl.theta)
    assert float(abs(other.ohl.theta).max()) == pytest.approx(1, abs=0.01)


def lowered(search):
    arguments = (search.runner.population, search.settings, search.init(), *search.runner.chunks(0))
    return jax.jit(ohl_round).lower(*arguments)


@pytest.mark.slow
def test_the_program_and_its_memory_grow_with_neither_the_data_nor_the_steps():
    small = lowered(build(**{"data.train_size": 128}))
    large = lowered(build(**{"data.train_size": 1280, "train.steps_per_round": 80}))
    assert len(large.as_text()) < 1.01 * len(small.as_text())
    scratch = [program.compile().memory_analysis().temp_size_in_bytes for program in (small, large)]
    assert scratch[1] < 1.02 * scratch[0]


@needs_devices
def test_the_cores_of_a_cpu_share_one_copy_of_the_data():
    [chunk], _ = build(**{"runtime.placement": "shard"}).runner.chunks(0)
    pointers = [shard.data.unsafe_buffer_pointer() for shard in chunk.images.addressable_shards]
    assert len(pointers) == 3 and len(set(pointers)) == 1
