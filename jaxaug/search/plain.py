"""Plain training, with a fixed policy or none: the search that learns nothing."""

import functools
from collections.abc import Iterable
from typing import Any

from jaxaug.data.feed import Chunk
from jaxaug.devices.replicas import pick
from jaxaug.learner import TrainState
from jaxaug.policies import Policy, Schedule
from jaxaug.schema import Record
from jaxaug.search.population import Population
from jaxaug.search.protocol import Metrics, Outcome
from jaxaug.search.rounds import CompiledSearch, RoundRunner
from jaxaug.search.task import Task


class Plain(CompiledSearch):
    class Options(Record, frozen=True):
        pass

    learns = False

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(RoundRunner(task, 1))

    @functools.cached_property
    def _policy(self) -> Policy | Schedule:
        return self.runner.placement.put(self.runner.task.policy)

    def init(self) -> TrainState:
        return self.runner.init()

    def round(self) -> tuple[Any, Policy | Schedule]:
        return plain_round, self._policy

    def export(self, state: TrainState) -> Outcome:
        return Outcome(self._policy, state.scored)


def plain_round(
    population: Population,
    policy: Policy | Schedule,
    state: TrainState,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
) -> tuple[TrainState, Metrics]:
    trained = population.train(population.placement.fork(state), policy, train)
    scores = population.evaluate(trained.states.scored, val) if val else None
    metrics = {"train_loss": trained.loss, "diverged": ~trained.healthy(scores)}
    metrics |= scores.logged() if scores else {}
    return population.placement.everywhere(pick((trained.states, metrics), 0))
