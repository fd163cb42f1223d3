"""`jaxaug.ohl`, without our learner."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import python

import jaxaug
from jaxaug import ohl as core
from jaxaug.spaces import Scale, Space

SPACE = Space("three", [Scale("invert"), Scale("identity"), Scale("brightness", (0,))])
KEY, GREY = jax.random.key(0), np.full((64, 2, 2, 1), 200, np.uint8)
COUNTS = np.random.default_rng(0).multinomial(50, np.ones(9) / 9, 4)
REWARDS = np.float32([0.1, 0.7, 0.4, 0.3])


def test_the_counts_are_of_what_was_drawn():
    ohl = core.reinforce(SPACE)
    policy = ohl.policy(ohl.init())
    images, counts = core.augment(KEY, GREY, policy)
    np.testing.assert_array_equal(images, jaxaug.augment(KEY, GREY, policy))
    steps = [lambda x: 255 - x, lambda x: x, lambda x: 0]
    levels = np.array([second(first(200)) for first in steps for second in steps])
    assert sorted(images[:, 0, 0, 0].tolist()) == sorted(np.repeat(levels, counts).tolist())


def test_theta_ascends_the_papers_gradient_by_any_optimiser():
    expected = 0.5 * ((REWARDS - REWARDS.mean())[:, None] * (COUNTS - 50 / 9)).mean(0)
    for optimizer, step in (
        (optax.sgd(0.3), 0.3 * expected),
        (optax.adamw(0.1), 0.1 * np.sign(expected)),
    ):
        ohl = core.reinforce(SPACE, optimizer)
        state = jax.jit(core.Rule.update)(ohl, ohl.init(), COUNTS, REWARDS)
        np.testing.assert_allclose(state.theta.ravel(), step, atol=1e-5)


def test_replicas_on_a_named_axis_and_a_vmapped_rate_give_the_same_steps():
    ohl = core.reinforce(SPACE, optax.sgd(1.0))
    state, rewards = ohl.init(), jnp.array(REWARDS).at[2].set(jnp.nan)
    expected = ohl.update(state, COUNTS, rewards).theta
    assert np.abs(expected).max() > 0.1
    named = jax.vmap(lambda *own: ohl.update(state, *own, axis_name="n").theta, axis_name="n")
    np.testing.assert_allclose(named(COUNTS, rewards), [expected] * 4, atol=1e-6)
    at = jax.vmap(
        lambda eta: dataclasses.replace(ohl, scale=eta).update(state, COUNTS, rewards).theta
    )
    np.testing.assert_allclose(at(jnp.array([1.0, 3.0])), [expected, 3 * expected], atol=1e-5)


def test_per_image_climbs_to_the_draws_that_gain_most():
    ohl = core.per_image(SPACE, optax.adam(0.1), kl_weight=0, strength=1)

    def step(state, key):
        copies, choices = core.probe(key, GREY, policy := ohl.policy(state))
        unchanged = (copies[..., 0, 0, 0] == 200) * 1.0
        return ohl.update(state, core.credit(policy, choices, unchanged)), None

    state, _ = jax.lax.scan(step, ohl.init(), jax.random.split(KEY, 60))
    assert ohl.policy(state).weights[jnp.array([0, 4])].sum() > 0.9  # Two inversions, or none.


def test_mistakes_are_named():
    ohl = core.reinforce(SPACE)
    with pytest.raises(jaxaug.InputError, match=r"\[N, K\] = \[4, 9\]"):
        ohl.update(ohl.init(), COUNTS[0], REWARDS)
    with pytest.raises(TypeError, match="rewards"):
        ohl.update(ohl.init(), COUNTS)
    with pytest.raises(jaxaug.InputError, match="lnk"):
        core.reinforce(lnk="softmax")


def test_it_imports_no_flax():
    code = "import sys, jaxaug; jaxaug.ohl.reinforce().init(); print('flax' in sys.modules)"
    assert python(code) == "False\n"
