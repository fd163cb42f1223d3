"""Plain training, with a fixed policy or none: the search that learns nothing."""

from collections.abc import Iterable

from jaxaug.data.feed import Chunk
from jaxaug.learner import TrainState
from jaxaug.policies import Policy, Schedule
from jaxaug.replicas import take
from jaxaug.schema import Record
from jaxaug.search.base import Metrics, Outcome, RoundRunner, Task
from jaxaug.search.population import Population, healthy, validation_metrics


class Plain:
    class Options(Record, frozen=True):
        pass

    def __init__(self, task: Task, options: Options) -> None:
        self.rounds = task.rounds
        self.runner = RoundRunner(task, 1)
        self.workload = self.runner.workload
        self._policy = self.runner.placement.put(task.policy)

    def init(self) -> TrainState:
        return self.runner.population.init()

    def step(self, state: TrainState, index: int) -> tuple[TrainState, Metrics]:
        return self.runner.run(plain_round, index, self._policy, state)

    def export(self, state: TrainState) -> Outcome:
        return Outcome(self._policy, state.weights)

    def images_trained(self, rounds: int) -> int:
        return self.runner.images_trained(rounds)


def plain_round(
    population: Population,
    policy: Policy | Schedule,
    state: TrainState,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
) -> tuple[TrainState, Metrics]:
    trained = population.train(population.placement.fork(state), policy, train)
    scores = population.evaluate(trained.states.weights, val) if val else None
    metrics = {"train_loss": trained.loss, "diverged": ~healthy(trained, scores)}
    metrics |= validation_metrics(scores) if scores else {}
    return population.placement.everywhere(take((trained.states, metrics), 0))
