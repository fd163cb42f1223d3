"""The per-image estimator's evidence: a reward for each augmented image. See docs/ohl.md."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxaug.backend import take
from jaxaug.data.feed import Chunk
from jaxaug.learner import credit
from jaxaug.models import Weights
from jaxaug.policies import Policy
from jaxaug.search.base import RoundRunner, Task
from jaxaug.search.population import Population, Stream

COPIES = 4
"""The draws that each probed image gets. Their mean reward is its baseline."""


class Credit(NamedTuple):
    """Sums over the probes of each replica."""

    by_choice: Float[Array, "N K"]
    squares: Float[Array, " N"]
    probes: Float[Array, " N"]

    @property
    def standardized(self) -> Float[Array, "N K"]:
        """For each choice, the sum of its probes' standardised rewards, over the probes in all."""
        return self.by_choice / jnp.sqrt(self.squares * self.probes + 1e-30)[:, None]


class ProbingRunner(RoundRunner):
    """A round also gets the validation images for the gradient, and the training images to probe."""

    def __init__(self, task: Task, count: int, share: float) -> None:
        super().__init__(task, count)
        probes = share * min(task.steps_per_round, task.total_steps) * task.batch_size
        self._logged = max(round(probes / 2), min(task.batch_size, 128))
        self._probed, self._validated = (
            max(2, round(probes / COPIES)),
            max(2, round(probes * credit.KNOBS.get("val", 0.5))),
        )

    @property
    def workload(self) -> Any:
        """A gradient or a JVP costs about three forward passes."""
        plain, extra = super().workload, 3 * (COPIES * self._probed + self._validated)
        return plain._replace(
            images_scored=plain.images_scored + self.task.rounds * plain.replicas * extra
        )

    def chunks(self, index: int) -> tuple[Iterable[Chunk], ...]:
        assert self.val is not None
        seed = self.task.seed + 2**31  # Another order than that of training.
        train, val = super().chunks(index)
        # One replica is compared with none, so until the last round its score is only for the log.
        if self.placement.count == 1 and index < self.task.rounds - 1:
            val = self.val.thinned(self._logged)
        return (
            train,
            val,
            self.val.sample(seed, index, self._validated),
            self.train.sample(seed, index, self._probed),
        )


def gather(
    population: Population,
    weights: Weights,
    policy: Policy,
    step: Array,
    shuffled: Array,
    val: Iterable[Chunk],
    probed: Iterable[Chunk],
) -> Credit:
    """Each replica's credit, at its own weights. If `shuffled`, rewards go to the wrong draws."""
    direction = total = None
    for chunk in val:
        direction = _sum(jax.block_until_ready(direction), _gradients(population, weights, chunk))
    for chunk in probed:
        own = _credit(population, weights, direction, policy, step, shuffled, chunk)
        total, step = _sum(jax.block_until_ready(total), own), step + len(chunk.batches)
    assert total is not None
    return total


def _sum(total: Any, term: Any) -> Any:
    return term if total is None else jax.tree.map(jnp.add, total, term)


@jax.jit
def _gradients(population: Population, weights: Weights, chunk: Chunk) -> Any:
    def one(shared: Any, weights: Weights) -> Any:
        return credit.validation_gradient(shared[0], weights, shared[1])

    return population.placement.map(one, (population.learner, chunk), weights)


@jax.jit
def _credit(population: Population, weights: Weights, direction: Any, *shared: Any) -> Credit:
    own = (weights, direction, jnp.arange(population.placement.count))
    return population.placement.map(_probe, (population, *shared), own)


def _probe(shared: tuple, own: tuple) -> Credit:
    (population, policy, first, shuffled, chunk), (weights, direction, replica) = shared, own
    learner, key = population.learner, jax.random.fold_in(population.stream(Stream.PROBES), replica)
    # A step that is skipped says nothing about its op.
    if not credit.KNOBS.get("weak"):
        steps = policy.steps._replace(probability=jnp.ones_like(policy.steps.probability))
        policy = dataclasses.replace(policy, steps=steps)

    def batch(numbered: tuple[Array, Array]) -> tuple[Array, Array]:
        number, rows = numbered
        keys = jax.random.split(jax.random.fold_in(key, first + number), 1 + COPIES)

        def copy(draw_key: Array) -> tuple[Array, Array]:
            plan, choices = policy.sample(draw_key, *chunk.batch_shape)
            inputs = learner.preprocess.for_training(keys[0], take(chunk.images, rows), plan)
            rewards = credit.alignment(learner, weights, direction, inputs, chunk.labels[rows])
            return rewards, choices[:, 0]

        rewards, choices = jax.lax.map(copy, keys[1:])
        if credit.KNOBS.get("rank"):
            rewards = jnp.sign(rewards[:, None] - rewards[None]).sum(1)
        rewards -= rewards.mean(axis=0)
        return jnp.where(shuffled, jnp.roll(rewards, 1, axis=1), rewards), choices

    rewards, choices = jax.lax.map(batch, (jnp.arange(len(chunk.batches)), chunk.batches))
    by_choice = jnp.zeros_like(policy.weights).at[choices].add(rewards)
    return Credit(by_choice, jnp.sum(rewards**2), jnp.float32(rewards.size))
