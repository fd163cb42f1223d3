"""On a synthetic reward with a planted best policy, each optimiser beats random search."""

import jax
import numpy as np
import pytest

from jaxaug.search import autoaugment, fast_autoaugment, pba
from jaxaug.search.optimizers import evolution
from jaxaug.search.optimizers.controller import Controller
from jaxaug.search.optimizers.tpe import Tpe

pytestmark = pytest.mark.slow

SEEDS = range(3)
SIZES = autoaugment.sizes(16)


def planted(rng):
    """A noisy reward for points: 1 for the planted policy, less for other ops and numbers."""
    best = autoaugment.points(rng.randint(SIZES)).reshape(10, 3)

    def true(points):
        steps = points.reshape(*points.shape[:-1], 10, 3)
        nearness = 1 - np.abs(steps[..., 1:] - best[:, 1:]).mean(-1)
        return ((steps[..., 0] == best[:, 0]) + nearness).mean(-1) / 2

    return true, lambda points: true(points) + rng.normal(0, 0.01, points.shape[:-1])


def chosen(points, rewards, true):
    """The true reward of the five that looked best."""
    return true(points[np.argsort(-rewards)[:5]]).mean()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_controller_beats_random_search_with_the_papers_settings(seed):
    rng, options = np.random.RandomState(seed), autoaugment.AutoAugment.Options()
    true, reward = planted(rng)
    rates = (options.controller_rate, options.entropy_weight, options.clip)
    controller = Controller(*rates, SIZES, options.ppo_epochs)
    state, tried, rewards = controller.init(jax.random.key(seed)), [], []
    for key in jax.random.split(jax.random.key(seed), 250):
        choices = np.asarray(controller.sample(state, key, 8))
        assert (choices < SIZES).all()
        tried.append(autoaugment.points(choices))
        rewards.append(reward(tried[-1]))
        state, _ = controller.update(state, choices, rewards[-1])
    ours = chosen(np.concatenate(tried), np.concatenate(rewards), true)
    random = autoaugment.points(rng.randint(SIZES, size=(2000, 30)))
    theirs = chosen(random, reward(random), true)
    print(f"controller {ours:.2f}, random {theirs:.2f}")
    assert ours > theirs + 0.05


@pytest.mark.parametrize("seed", SEEDS)
def test_tpe_beats_random_search(seed):
    rng = np.random.RandomState(seed)
    true, reward = planted(rng)
    tpe, points, rewards = Tpe(fast_autoaugment.sizes(16)), np.zeros((120, 30)), np.zeros(120)
    for trial in range(120):
        points[trial] = tpe.propose(
            *(x[: max(trial - 1, 0)] for x in (points, rewards)), 1000 * seed + trial
        )
        rewards[trial] = reward(points[trial])
    random = rng.random((120, 30))
    random[:, ::3] = rng.randint(16, size=(120, 10))
    ours, theirs = chosen(points, rewards, true), chosen(random, reward(random), true)
    print(f"TPE {ours:.2f}, random {theirs:.2f}")
    assert ours > theirs + 0.03
    fresh = Tpe(fast_autoaugment.sizes(16)).propose(points[:-2], rewards[:-2], 1000 * seed + 119)
    np.testing.assert_array_equal(fresh, points[-1])


def evolved_and_random(seed):
    rng = np.random.RandomState(seed)
    best = rng.randint(pba.SIZES, size=(30, 2))

    def true(genes):
        return 1 - (np.abs(genes - best) / (pba.SIZES - 1)).mean((-1, -2))

    def reward(genes):
        return true(genes) + rng.normal(0, 0.01, len(genes))

    genes = np.zeros((16, 30, 2), int)
    for _ in range(66):
        _, genes = evolution.next_generation(rng, genes, reward(genes), pba.SIZES, 0.25)
    random = rng.randint(pba.SIZES, size=(16 * 67, 30, 2))
    return [true(each[reward(each).argmax()]) for each in (genes, random)]


def test_exploit_and_explore_beat_random_search():
    ours, theirs = np.transpose([evolved_and_random(seed) for seed in range(20)])
    print(f"PBA {ours.mean():.2f}, random {theirs.mean():.2f}, won {(ours > theirs).sum()}")
    assert ours.mean() > theirs.mean() + 0.02 and (ours > theirs).sum() >= 15


def test_the_worst_quarter_and_any_that_diverged_copy_the_best():
    rng, rewards = np.random.RandomState(0), np.arange(8.0)
    parents = evolution.exploit(rng, rewards, 0.25)
    assert set(parents[:2]) <= {6, 7} and parents[2:].tolist() == [2, 3, 4, 5, 6, 7]
    rewards[1:] = np.nan
    assert evolution.exploit(rng, rewards, 0.25).tolist() == [0] * 8


def test_pbas_weighted_choices_are_its_random_walk_over_the_slots():
    rng, p = np.random.RandomState(0), np.array([1, 0.7, 0, 0.2, 0.1, 0.5])
    for chances in (p, p / 3, 0 * p):
        seen = np.zeros((7, 7))  # Slot 6 stands for no op.
        for cap in rng.choice(3, 20_000, p=pba.CAPS):
            applied = [slot for slot in rng.permutation(6) if rng.random() < chances[slot]]
            seen[tuple([*applied[:cap], 6, 6][:2])] += 1 / 20_000
        nothing, alone, pairs = pba.chances(chances)
        assert nothing + alone.sum() + pairs.sum() == pytest.approx(1)
        expected = np.block([[pairs, alone[:, None]], [np.zeros(6), nothing]])
        np.testing.assert_allclose(seen, expected, atol=0.01)
