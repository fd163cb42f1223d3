"""Population Based Augmentation (Ho et al., arXiv 1905.05393)."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import jax
import msgspec
import numpy as np
from jaxtyping import Float, Int

from jaxaug.data.feed import Chunk
from jaxaug.devices.replicas import pick
from jaxaug.learner import TrainState
from jaxaug.policies import Candidates, Policy, Schedule, from_spec
from jaxaug.schema import Positive
from jaxaug.search.children import (
    ChildOptions,
    Results,
    child_task,
    judged,
    ranked,
    train_and_score,
)
from jaxaug.search.optimizers import evolution
from jaxaug.search.population import Population
from jaxaug.search.protocol import (
    MAX_REPLICAS,
    Metrics,
    Outcome,
    Reward,
    Search,
)
from jaxaug.search.rounds import RoundRunner
from jaxaug.search.task import Task
from jaxaug.spaces import Space
from jaxaug.spec.policy import Choice, Stage

CAPS = (0.2, 0.3, 0.5)
"""The chances that an image gets at most 0, 1 and 2 ops."""
SIZES = np.array([11, 10])
"""The values of a slot's two genes, its probability and its level."""


class PbaState(NamedTuple):
    members: TrainState
    lineages: Int[np.ndarray, "N rounds slots 2"]
    """The genes that each member, or its ancestor, trained under in each round."""
    rewards: Float[np.ndarray, " N"]


class Pba(Search):
    """A round replaces the worst members with changed copies of the best, and trains them all.

    What it learns is a schedule, the policies λ_t of the best member's ancestors::

        max over λ_1 … λ_T of  R(child trained under λ_t in round t)

    Example:
        >>> config = jaxaug.make_config(data="digits", search="pba")
        >>> config.search.num_replicas = 8
    """

    class Options(ChildOptions, frozen=True):
        space: str = "pba"
        num_replicas: Annotated[int, msgspec.Meta(ge=2, le=MAX_REPLICAS)] = 16
        interval_epochs: Positive = 3.0
        replaced: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.25
        reward: Reward = "accuracy"

    def __init__(self, task: Task, options: Options) -> None:
        task.require_validation()
        self._options, self._space = options, options.table()
        child = child_task(task, options).rewarding(options.reward)
        steps = max(1, round(options.interval_epochs * child.steps_per_round))
        self._task = dataclasses.replace(child, steps_per_round=steps)
        self._runner = RoundRunner(self._task, options.num_replicas)
        self.rounds = self._task.rounds
        self.workload = self._runner.workload._replace(retrains=True)

    def init(self) -> PbaState:
        placement, count = self._runner.placement, self._options.num_replicas
        lineages = np.zeros((count, self.rounds, 2 * len(self._space.scales), 2), np.int8)
        members = placement.put(placement.fork(self._runner.init()))
        return PbaState(members, lineages, np.zeros(count, np.float32))

    def step(self, state: PbaState, index: int) -> tuple[PbaState, Metrics]:
        options, parents, genes = self._options, np.arange(len(state.rewards)), state.lineages[:, 0]
        if index:
            rng = np.random.RandomState([self._task.seed, index])
            last = state.lineages[:, index - 1]
            parents, genes = evolution.next_generation(
                rng, last, state.rewards, SIZES, options.replaced
            )
        lineages = state.lineages[parents]
        lineages[:, index] = genes

        candidates = Candidates.of(self._space, [stage(self._space, own) for own in genes])
        inputs = self._runner.placement.put((candidates, parents))
        members, results = self._runner.run(_round, index, *inputs, state.members)
        rewards, metrics = judged(results)
        return PbaState(members, lineages, rewards), metrics | {"parents": parents}

    def export(self, state: PbaState) -> Outcome:
        return Outcome(self.policy_so_far(state, self.rounds))

    def policy_so_far(self, state: PbaState, rounds: int) -> Policy | Schedule:
        """The best member's lineage, stretched over a whole training."""
        steps = [self._task.steps_before(index + 1) for index in range(rounds)]
        lineage = state.lineages[ranked(state.rewards)[0], :rounds]
        return schedule(self._space, lineage, [step / steps[-1] for step in steps])

    def images_trained(self, rounds: int) -> int:
        return self._runner.images_trained(rounds)


def _round(
    population: Population,
    candidates: Candidates,
    parents: jax.Array,
    members: TrainState,
    *data: Iterable[Chunk],
) -> tuple[TrainState, Results]:
    return train_and_score(population, candidates, pick(members, parents), *data)


def schedule(
    space: Space, lineage: Int[np.ndarray, "rounds slots 2"], ends: list[float]
) -> Policy | Schedule:
    """A stage for each spell of unchanged genes, without the choices that are never drawn."""
    stages = []
    for genes, after, end in itertools.zip_longest(lineage, lineage[1:], ends):
        if after is None or (genes != after).any():
            choices = tuple(choice for choice in stage(space, genes).choices if choice.weight)
            stages.append(Stage(choices, until=end))
    return from_spec(space.describe(*stages))


def stage(space: Space, genes: Int[np.ndarray, "slots 2"]) -> Stage:
    """PBA's draw as weighted choices: nothing, each slot alone, and each ordered pair of slots."""
    probabilities, levels = (genes / (SIZES - 1)).T
    steps = [s.at(level) for s, level in zip(space.scales * 2, levels.tolist(), strict=True)]
    nothing, alone, pairs = (chance.tolist() for chance in chances(probabilities))
    choices = [Choice((), nothing), *(Choice((s,), w) for s, w in zip(steps, alone, strict=True))]
    for i, j in itertools.permutations(range(len(steps)), 2):
        choices.append(Choice((steps[i], steps[j]), pairs[i][j]))
    return Stage(tuple(choices))


def chances(p: Float[np.ndarray, " slots"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chances of no op, of slot i alone, and of slot i then slot j.

    PBA visits the slots in random order, applying slot i with chance p_i, until it meets the cap.
    Give each slot a uniform time u to be visited. Slot i is first to apply with chance
    p_i ∫ Π_{k≠i} (1 − p_k u) du, and i then j are with chance p_i p_j ∫ u Π_{k≠i,j} (1 − p_k u) du.
    The integrands are polynomials, for which Gauss-Legendre quadrature is exact.
    """
    nodes, weights = np.polynomial.legendre.leggauss(len(p) // 2 + 1)
    u, du = (nodes + 1) / 2, weights / 2
    unused = 1 - p[:, None] * u
    odds, none_yet = p[:, None] / unused, unused.prod(axis=0)
    first = odds @ (none_yet * du)
    pairs = (odds * none_yet * u * du) @ odds.T * (1 - np.eye(len(p)))
    only = p * np.where(np.eye(len(p)), 1, 1 - p).prod(axis=1)
    nothing = CAPS[0] + (CAPS[1] + CAPS[2]) * np.prod(1 - p)
    return np.asarray(nothing), CAPS[1] * first + CAPS[2] * only, CAPS[2] * pairs
