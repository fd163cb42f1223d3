"""Plain training, with a fixed policy or none: the search that learns nothing."""

import functools
from collections.abc import Iterable
from typing import Any

from jaxaug.data.feed import Chunk
from jaxaug.learner import TrainState
from jaxaug.policies import Policy, Schedule
from jaxaug.replicas import take
from jaxaug.schema import Record
from jaxaug.search.base import CompiledSearch, Metrics, Outcome, RoundRunner, Task
from jaxaug.search.population import Population, healthy, validation_metrics


class Plain(CompiledSearch):
    class Options(Record, frozen=True):
        pass

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(RoundRunner(task, 1))

    @functools.cached_property
    def _policy(self) -> Policy | Schedule:
        return self.runner.placement.put(self.runner.task.policy)

    def init(self) -> TrainState:
        return self.runner.population.init()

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
    metrics = {"train_loss": trained.loss, "diverged": ~healthy(trained, scores)}
    metrics |= validation_metrics(scores) if scores else {}
    return population.placement.everywhere(take((trained.states, metrics), 0))
