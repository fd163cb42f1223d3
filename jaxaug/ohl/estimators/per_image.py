"""An estimator with a reward for each augmented image. docs/ohl.md has the derivation."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxaug import policies, trees
from jaxaug.data.shares import gather
from jaxaug.devices.absent import program
from jaxaug.devices.replicas import augmenting, by_batch
from jaxaug.ohl.core import State
from jaxaug.ohl.distribution import Distribution, Theta
from jaxaug.ohl.estimators.base import Estimator, Round

if TYPE_CHECKING:
    from jaxaug.search.population import Population

COPIES = 4
"""The draws that each probed image gets. They are ranked against each other."""


class PerImage(Estimator):
    """Rewards a draw by what one step on its image would gain on validation data, to first order::

        r(x, k) = ⟨∇ℓ(x under pair k), g⟩,   g = ∇ (the expected validation error)
        ∇θ E[r] ≈ mean over the probes of A · ∇ log p_θ(k)

    A is the standardised rank of r among the draws on the same image. One replica is enough. The
    evidence is what `credit` gives, as `[K]`, or as `[N, K]` from several replicas.

    Args:
        probe_share: In a run, the probes as a share of the images that a round trains on.

    Example:
        >>> ohl = jaxaug.ohl.rule(jaxaug.ohl.PerImage(probe_share=0.1))
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "num_replicas": 1,
        "space": "ohl_extended",
        "link": "softmax",
        "terms": "op+element",
        "strength": 0.75,
        "kl_weight": 0.1,
    }
    rounds = 100  # θ takes one step a round, and these rewards can afford many.
    compares_replicas = False
    ranks_ops = True

    def __init__(self, probe_share: float = 0.25) -> None:
        self.probe_share = probe_share

    def gradient(
        self, distribution: Distribution, state: State, credit: Any, rewards: Array
    ) -> Theta:
        credit = jnp.atleast_2d(credit)
        fit = jnp.isfinite(rewards) & jnp.isfinite(credit).all(axis=1)
        return distribution.gradient(
            state.theta, jnp.where(fit[:, None], credit, 0), jnp.ones(len(fit))
        )

    def samples(self, images: int) -> tuple[int, int]:
        probes = self.probe_share * images
        return max(2, round(probes / 2)), max(2, round(probes / COPIES))

    def cost(self, images: int) -> int:
        validated, probed = self.samples(images)
        return 3 * (validated + COPIES * probed)  # A gradient or a JVP is about three passes.

    def evidence(self, round_: Round) -> Float[Array, "N K"]:
        """Each replica's credit, at its own weights."""
        (val, probed), population = round_.samples, round_.population
        weights, total, probes, step = round_.trained.states.weights, None, 0, round_.step
        direction = population.validation_gradient(weights, val)
        for chunk in probed:
            own = _probed(
                population, weights, direction, round_.policy, step, round_.shuffled, chunk
            )
            total, step = trees.accumulated(total, own), step + len(chunk.batches)
            probes += COPIES * chunk.batches.size
        return jnp.asarray(total) / probes


def probe(
    key: PRNGKeyArray, images: ArrayLike, policy: policies.Policy
) -> tuple[Array, Int[Array, "copies B"]]:
    """Four augmented copies of a batch, `[4, B, H, W, C]`, and the choice that each image drew.

    Example:
        >>> ohl = jaxaug.ohl.per_image(space="ohl")
        >>> policy = ohl.policy(state := ohl.init())
        >>> copies, choices = jaxaug.ohl.probe(key, images[:1], policy)
        >>> copies.shape, choices.shape
        ((4, 1, 32, 32, 3), (4, 1))
    """
    copies, policy = jnp.stack([jnp.asarray(images)] * COPIES), _never_skipping(policy)
    _, choices = policy.sample(key, math.prod(copies.shape[:2]), 1, 1)
    return policies.augment(key, copies, policy), choices.reshape(COPIES, -1)


def credit(
    policy: policies.Policy, choices: Int[Array, "copies B"], gains: Float[Array, "copies B"]
) -> Float[Array, " K"]:
    """The evidence for `PerImage`, from what each of `probe`'s copies would gain.

    Example:
        >>> ohl = jaxaug.ohl.per_image(space="ohl")
        >>> policy = ohl.policy(state := ohl.init())
        >>> copies, choices = jaxaug.ohl.probe(key, images[:1], policy)
        >>> gains = copies.mean(axis=(2, 3, 4))  # In place of a real gain: the brighter the better.
        >>> jaxaug.ohl.credit(policy, choices, gains).shape
        (1296,)
    """
    return _by_choice(policy, choices, _ranks(gains)) / choices.size


def _never_skipping(policy: policies.Policy) -> policies.Policy:
    """A step that is skipped says nothing about its op."""
    steps = policy.steps._replace(probability=jnp.ones_like(policy.steps.probability))
    return dataclasses.replace(policy, steps=steps)


def _ranks(gains: Float[Array, "copies B"]) -> Float[Array, "copies B"]:
    """Wins less losses against the image's other copies, over the deviation of that."""
    return jnp.sign(gains[:, None] - gains).sum(axis=1) / math.sqrt((len(gains) ** 2 - 1) / 3)


def _by_choice(policy: policies.Policy, choices: Array, ranks: Array) -> Float[Array, " K"]:
    return jnp.zeros_like(policy.weights).at[choices].add(ranks)


@program
def _probed(population: Population, weights: Any, direction: Any, *shared: Any) -> Array:
    own = (weights, direction, jnp.arange(population.placement.count))
    return population.placement.map(_probed_by_one, (population, *shared), own)


def _probed_by_one(shared: tuple, own: tuple) -> Float[Array, " K"]:
    """`probe` and `credit` in jaxaug's trainer, where an image's copies share a crop and a flip."""
    (population, policy, first, shuffled, chunk), (weights, direction, replica) = shared, own
    learner, key = population.learner, jax.random.fold_in(population.stream("probes"), replica)
    policy = _never_skipping(policy)

    def prepared(images: Array, preprocess: Any, key: PRNGKeyArray, plan: Any) -> Array:
        return preprocess.for_training(key, images, plan)

    def batch(numbered: tuple[Array, Array]) -> tuple[Array, Array]:
        number, rows = numbered[0], by_batch(numbered[1])
        keys = jax.random.split(jax.random.fold_in(key, first + number), 1 + COPIES)

        def copy(draw_key: Array) -> tuple[Array, Array]:
            plan, choices = policy.sample(draw_key, *chunk.batch_shape)
            images = gather(chunk.images, rows)
            inputs = augmenting(prepared, images, learner.preprocess, keys[0], plan)
            return learner.alignment(weights, direction, inputs, chunk.labels[rows]), choices[:, 0]

        gains, choices = jax.lax.map(copy, keys[1:])
        ranks = _ranks(gains)
        return choices, jnp.where(shuffled, jnp.roll(ranks, 1, axis=1), ranks)

    return _by_choice(policy, *jax.lax.map(batch, (jnp.arange(len(chunk.batches)), chunk.batches)))
