"""N replicas of one learner, which differ in the augmentations that they draw."""

import dataclasses
import enum
import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxaug import trees
from jaxaug.data.feed import Chunk
from jaxaug.learner import Learner, Scores, TrainState
from jaxaug.models import Weights
from jaxaug.ops.executor import Plan
from jaxaug.policies import Candidates, Policy, Schedule
from jaxaug.replicas import Placement

Policies = Policy | Schedule | Candidates
Reward = Literal["accuracy", "balanced_accuracy", "loss"]


class Stream(enum.IntEnum):
    """The independent streams of a run's seed."""

    INIT, SHARED, DRAWS, PROBES, SHUFFLE = range(5)


class Trained(NamedTuple):
    states: TrainState
    counts: Int[Array, "N K"]
    """How often each replica drew each of the policy's choices."""
    loss: Float[Array, " N"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Population:
    learner: Learner
    key: PRNGKeyArray
    placement: Placement = trees.static()

    @classmethod
    def create(cls, learner: Learner, seed: int, placement: Placement) -> "Population":
        return placement.put(cls(learner, jax.random.key(seed), placement))

    def stream(self, which: Stream) -> PRNGKeyArray:
        return jax.random.fold_in(self.key, which.value)

    def init(self) -> TrainState:
        return self.placement.put(self.learner.init(self.stream(Stream.INIT)))

    def plan(
        self, policy: Policy | Schedule, replica: Array | int, step: Array, shape: tuple[int, ...]
    ) -> tuple[Plan, Int[Array, "B draws"]]:
        """A replica's draws at a step, for a batch of shape (B, H, W), wherever it is placed."""
        key = jax.random.fold_in(self.stream(Stream.DRAWS), replica)
        current = policy.at(step / self.learner.recipe.total_steps)
        return current.sample(jax.random.fold_in(key, step), *shape)

    def train(self, states: TrainState, policy: Policies, chunks: Iterable[Chunk]) -> Trained:
        """Runs every replica's inner loop, with the same crops, flips and dropout."""
        counts, total, steps = 0, 0.0, 0
        for chunk in chunks:
            jax.block_until_ready(total)  # Or streamed chunks would queue up on the device.
            states, (drawn, loss) = self._train(states, policy, chunk)
            counts, total, steps = counts + drawn, total + loss, steps + len(chunk.batches)
        return Trained(states, jnp.asarray(counts), jnp.asarray(total) / steps)

    def evaluate(
        self,
        weights: Weights,
        chunks: Iterable[Chunk],
        candidates: Candidates | None = None,
        tries: int = 1,
    ) -> Scores:
        """Each replica's scores, on the images as they are or under its candidate policy.

        Every candidate of a replica gets the same random numbers, so that luck does not rank them.
        """
        total, before = None, 0
        for chunk in chunks:
            jax.block_until_ready(total)
            scores = self._evaluate(weights, chunk, candidates, before, tries)
            total = scores if total is None else jax.tree.map(jnp.add, total, scores)
            before += len(chunk.batches) * tries
        assert total is not None
        return total

    @jax.jit
    def _train(self, states: TrainState, policy: Policies, chunk: Chunk) -> tuple:
        numbers = jnp.arange(self.placement.count)
        return self.placement.update(_inner_loop, (self, policy, chunk), states, numbers)

    @functools.partial(jax.jit, static_argnums=5)
    def _evaluate(
        self, weights: Weights, chunk: Chunk, candidates: Candidates | None, before: int, tries: int
    ) -> Scores:
        own = (weights, jnp.arange(self.placement.count))
        score = functools.partial(_score, tries=tries)
        return self.placement.map(score, (self, chunk, candidates, before), own)


def _inner_loop(
    shared: tuple[Population, Policies, Chunk], state: TrainState, replica: Array
) -> tuple[TrainState, tuple[Array, Array]]:
    population, given, chunk = shared
    policy = given[replica] if isinstance(given, Candidates) else given

    def planner(counts: Array, step: Array) -> tuple[Array, Plan]:
        plan, choices = population.plan(policy, replica, step, chunk.batch_shape)
        return counts.at[choices].add(1), plan

    key = population.stream(Stream.SHARED)
    zeros = jnp.zeros(policy.at(0).weights.shape, jnp.int32)
    state, counts, loss = population.learner.train(state, key, chunk.of(replica), planner, zeros)
    return state, (counts, loss)


def _score(
    shared: tuple[Population, Chunk, Candidates | None, int], own: tuple[Weights, Array], tries: int
) -> Scores:
    (population, chunk, candidates, before), (weights, replica) = shared, own
    if candidates is None:
        return population.learner.evaluate(weights, chunk.of(replica))

    def planner(number: Array) -> Plan:
        return population.plan(candidates[replica], replica, before + number, chunk.batch_shape)[0]

    return population.learner.evaluate(weights, chunk.of(replica), planner, tries)


def rewards_of(scores: Scores, reward: Reward) -> Float[Array, " N"]:
    return -scores.loss if reward == "loss" else getattr(scores, reward)


def healthy(trained: Trained, scores: Scores | None) -> Bool[Array, " N"]:
    """Which replicas have not diverged: their whole state and their losses are finite."""
    return jax.vmap(trees.all_finite)((trained.states, trained.loss, scores))


def validation_metrics(scores: Scores) -> dict[str, Array]:
    return {
        "val_accuracy": scores.accuracy,
        "val_balanced_accuracy": scores.balanced_accuracy,
        "val_loss": scores.loss,
    }
