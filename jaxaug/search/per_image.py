"""The per-image estimator's evidence: a reward for each augmented image. See docs/ohl.md."""

import dataclasses
import math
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
from jaxaug.replicas import by_batch
from jaxaug.search.base import RoundRunner, Task, Workload
from jaxaug.search.population import Population, Stream

COPIES = 4
"""The draws that each probed image gets. They are ranked against each other."""
_DEVIATION = math.sqrt((COPIES**2 - 1) / 3)  # Of wins less losses, among untied copies.


class Credit(NamedTuple):
    """Each replica's sum of the advantages of each choice's probes, and its number of probes."""

    by_choice: Float[Array, "N K"]
    probes: Float[Array, " N"]


class ProbingRunner(RoundRunner):
    """A round also gets validation images for the gradient, and training images to probe."""

    def __init__(self, task: Task, count: int, share: float) -> None:
        super().__init__(task, count)
        probes = share * min(task.steps_per_round, task.total_steps) * task.batch_size
        self._probed, self._validated = max(2, round(probes / COPIES)), max(2, round(probes / 2))
        self._logged = max(self._validated, task.batch_size)

    @property
    def workload(self) -> Workload:
        """A gradient or a JVP costs about three forward passes."""
        whole, rounds = len(self.task.val or ()), self.task.rounds
        logged = whole if self.placement.count > 1 else min(whole, self._logged)
        each = logged + 3 * (COPIES * self._probed + self._validated)
        return Workload(
            self.task, self.placement.count, self.placement.count * (rounds * each + whole - logged)
        )

    def chunks(self, index: int) -> tuple[Iterable[Chunk], ...]:
        assert self.val is not None
        seed = self.task.seed + 2**31  # Another order than that of training.
        # One replica is compared with none, so until the last round its score is only for the log.
        for_the_log = self.placement.count == 1 and index < self.task.rounds - 1
        return (
            self.train.training(self.task.seed, *self.task.span(index)),
            self.val.thinned(self._logged) if for_the_log else self.val.evaluation(),
            self.val.sample(seed, index, self._validated),
            self.train.sample(seed, index, self._probed),
        )


def gather(
    population: Population,
    weights: Weights,
    policy: Policy,
    step: Array,
    shuffled: Array | bool,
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
    steps = policy.steps._replace(probability=jnp.ones_like(policy.steps.probability))
    policy = dataclasses.replace(policy, steps=steps)

    def batch(numbered: tuple[Array, Array]) -> tuple[Array, Array]:
        number, rows = numbered[0], by_batch(numbered[1])
        keys = jax.random.split(jax.random.fold_in(key, first + number), 1 + COPIES)

        def copy(draw_key: Array) -> tuple[Array, Array]:
            plan, choices = policy.sample(draw_key, *chunk.batch_shape)
            inputs = learner.preprocess.for_training(keys[0], take(chunk.images, rows), plan)
            rewards = credit.alignment(learner, weights, direction, inputs, chunk.labels[rows])
            return rewards, choices[:, 0]

        rewards, choices = jax.lax.map(copy, keys[1:])
        ranks = jnp.sign(rewards[:, None] - rewards).sum(axis=1) / _DEVIATION
        return jnp.where(shuffled, jnp.roll(ranks, 1, axis=1), ranks), choices

    ranks, choices = jax.lax.map(batch, (jnp.arange(len(chunk.batches)), chunk.batches))
    return Credit(jnp.zeros_like(policy.weights).at[choices].add(ranks), jnp.float32(ranks.size))
