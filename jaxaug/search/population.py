"""N replicas of one learner, which differ in the augmentations that they draw."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxaug import trees
from jaxaug.data.feed import Chunk
from jaxaug.devices.absent import program
from jaxaug.devices.replicas import Placement
from jaxaug.learner import Learner, Scores, Scoring, TrainState
from jaxaug.models import Weights
from jaxaug.ops.executor import Plan
from jaxaug.policies import Candidates, Policy, Schedule

Policies = Policy | Schedule | Candidates
Stream = Literal["init", "shared", "draws", "probes", "shuffle"]
"""The independent streams of a run's seed."""


class Trained(NamedTuple):
    states: TrainState
    counts: Int[Array, "N K"]
    """How often each replica drew each of the policy's choices."""
    loss: Float[Array, " N"]

    def healthy(self, scores: Scores | None) -> Bool[Array, " N"]:
        """Which replicas have not diverged: their state, losses and reward are finite."""
        # An optimiser may keep a single number that starts infinite, such as the best loss so far.
        moments = [x for x in jax.tree.leaves(self.states.optimizer) if x.ndim > 1]
        own = (self.states._replace(optimizer=moments, scale=None), self.loss)
        return jax.vmap(trees.all_finite)((own, scores and scores._replace(metrics=None)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Population:
    learner: Learner
    key: PRNGKeyArray
    placement: Placement = trees.static()
    scoring: Scoring = trees.static()
    scored_images: int = trees.static()
    """The size of the split that `evaluate` is given, if `scoring` needs each image's logits."""

    def stream(self, which: Stream) -> PRNGKeyArray:
        return jax.random.fold_in(self.key, get_args(Stream).index(which))

    def init(self, images: Any = None) -> TrainState:
        return self.placement.put(self.learner.init(self.stream("init"), images))

    def plan(
        self, policy: Policy | Schedule, replica: Array | int, step: Array, shape: tuple[int, ...]
    ) -> tuple[Plan, Int[Array, "B draws"]]:
        """A replica's draws at a step, for a batch of shape (B, H, W), wherever it is placed."""
        key = jax.random.fold_in(self.stream("draws"), replica)
        current = policy.at(step / self.learner.optimization.total_steps)
        return current.sample(jax.random.fold_in(key, step), *shape)

    def train(self, states: TrainState, policy: Policies, chunks: Iterable[Chunk]) -> Trained:
        """Runs every replica's inner loop, with the same crops, flips and dropout."""
        steps: Array | int
        counts, total, steps = 0, 0.0, 0
        for chunk in chunks:
            jax.block_until_ready(total)  # Or streamed chunks would queue up on the device.
            states, (drawn, loss) = self._train(states, policy, chunk)
            counts, total, steps = counts + drawn, total + loss, steps + chunk.steps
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
        total, outputs, before = None, [], 0
        for chunk in chunks:
            scores, own = self._evaluate(weights, chunk, candidates, before, tries)
            total, before = trees.accumulated(total, scores), before + len(chunk.batches) * tries
            outputs.append(own)
        return self._completed(total, outputs)

    def validation_gradient(self, weights: Weights, chunks: Iterable[Chunk]) -> Any:
        """Each replica's `Learner.validation_gradient`, summed over the chunks."""
        total = None
        for chunk in chunks:
            total = trees.accumulated(total, self._validation_gradient(weights, chunk))
        return total

    @program
    def _validation_gradient(self, weights: Weights, chunk: Chunk) -> Any:
        def one(shared: tuple[Learner, Chunk], weights: Weights) -> Any:
            return shared[0].validation_gradient(weights, shared[1])

        return self.placement.map(one, (self.learner, chunk), weights)

    @jax.jit
    def _completed(self, scores: Scores, outputs: list) -> Scores:
        def joined(*parts: Array) -> Array:
            return jnp.concatenate(parts, axis=1)[:, : self.scored_images]  # Less the padding.

        return jax.vmap(self.scoring.completed)(scores, jax.tree.map(joined, *outputs))

    @program
    def _train(self, states: TrainState, policy: Policies, chunk: Chunk) -> tuple:
        numbers = jnp.arange(self.placement.count)
        return self.placement.update(_inner_loop, (self, policy, chunk), states, numbers)

    @functools.partial(program, static_argnums=(5,))
    def _evaluate(
        self, weights: Weights, chunk: Chunk, candidates: Candidates | None, before: int, tries: int
    ) -> tuple[Scores, Any]:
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

    key = population.stream("shared")
    zeros = jnp.zeros(policy.at(0).weights.shape, jnp.int32)
    state, counts, loss = population.learner.train(state, key, chunk.of(replica), planner, zeros)
    return state, (counts, loss)


def _score(
    shared: tuple[Population, Chunk, Candidates | None, int], own: tuple[Weights, Array], tries: int
) -> tuple[Scores, Any]:
    (population, chunk, candidates, before), (weights, replica) = shared, own

    def planner(number: Array) -> Plan:
        assert candidates is not None
        return population.plan(candidates[replica], replica, before + number, chunk.batch_shape)[0]

    keep, own_planner = population.scoring.needs_logits, None if candidates is None else planner
    return population.learner.evaluate(weights, chunk.of(replica), own_planner, tries, keep)
