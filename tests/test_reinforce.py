"""The gradient of θ: against autodiff, and on a toy reward whose true gradient is known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxaug.ohl import Reinforce, paper

links = pytest.mark.parametrize("link", ["sigmoid", "softmax"])
WORTH = jnp.array([0.1, 0.9, 0.3, 0.5, 0.0, 0.4])  # A replica's reward is the mean over its draws.
N, DRAWS = 4, 10


def probabilities(theta, link):
    mass = jax.nn.sigmoid(theta) if link == "sigmoid" else jnp.exp(theta)
    return mass / mass.sum()


def estimate(key, theta, link, baseline):
    draws = jax.random.choice(key, len(WORTH), (N, DRAWS), p=probabilities(theta, link))
    counts = jax.nn.one_hot(draws, len(WORTH), dtype=jnp.int32).sum(axis=1)
    advantages = Reinforce(baseline).advantages(WORTH[draws].mean(1), 0.3)
    return paper.score_gradient(theta, counts, advantages, link)


@links
def test_the_gradient_equals_autodiff_of_the_log_probability(link):
    rng = np.random.default_rng(0)
    theta, advantages = jnp.array(rng.normal(0, 2, 1296)), jnp.array(rng.normal(size=8))
    draws = rng.integers(0, 1296, (8, 500))
    counts = np.stack([np.bincount(row, minlength=1296) for row in draws])

    def surrogate(theta):
        return (advantages * jnp.log(probabilities(theta, link))[draws].sum(axis=1)).mean()

    actual = paper.score_gradient(theta, counts, advantages, link)
    np.testing.assert_allclose(actual, jax.grad(surrogate)(theta), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(
        jnp.exp(paper.log_probabilities(theta, link)), probabilities(theta, link), rtol=1e-4
    )


@links
@pytest.mark.parametrize(("baseline", "scale"), [("none", 1), ("moving", 1), ("mean", 1 - 1 / N)])
def test_the_estimate_is_unbiased(link, baseline, scale):
    """The mean baseline includes the replica's own reward, which only shortens the gradient."""
    theta = jnp.array([0.5, -1.0, 0.0, 1.0, -0.3, 0.2])
    keys = jax.random.split(jax.random.key(0), 200_000)
    samples = np.asarray(jax.jit(jax.vmap(lambda k: estimate(k, theta, link, baseline)))(keys))
    truth = scale * jax.grad(lambda theta: probabilities(theta, link) @ WORTH)(theta)
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - truth) < 4 * error).all()
    assert (4 * error < 0.15 * np.abs(truth).max()).all()  # So a wrong factor would be seen.


@links
@pytest.mark.parametrize("baseline", ["mean", "standardized"])
def test_theta_climbs_to_the_optimum(link, baseline):
    adam = optax.adam(0.05, 0.5, 0.999)

    def step(carry, key):
        theta, state = carry
        update, state = adam.update(-estimate(key, theta, link, baseline), state)
        return (theta + update, state), None

    start = jnp.zeros(len(WORTH))
    keys = jax.random.split(jax.random.key(1), 2000)
    (theta, _), _ = jax.lax.scan(step, (start, adam.init(start)), keys)
    assert probabilities(theta, link)[WORTH.argmax()] > 0.95


@pytest.mark.parametrize("baseline", ["mean", "standardized"])
def test_equal_rewards_give_exactly_no_advantage(baseline):
    for count in (3, 7):
        rewards = jnp.full(count, 0.9861111)
        assert not Reinforce(baseline).advantages(rewards, 0.0).any()
