"""What a search is given, and what it must provide."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax

from jaxaug import replicas
from jaxaug.data.dataset import Split
from jaxaug.data.feed import Chunk, Feed
from jaxaug.learner import Learner
from jaxaug.models import Weights
from jaxaug.policies import Policy, Schedule
from jaxaug.schema import Record
from jaxaug.search.population import Population

T = TypeVar("T")
Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Task:
    """All that a search may see. The test split is not here."""

    learner: Learner
    train: Split
    val: Split | None
    policy: Policy | Schedule
    """The fixed policy, for a search that learns none."""
    batch_size: int
    total_steps: int
    steps_per_round: int
    seed: int
    placement: replicas.PlacementName = "auto"
    streams: bool = False
    """Whether the images are too many to stay on the device."""

    @property
    def rounds(self) -> int:
        return -(-self.total_steps // self.steps_per_round)

    def feed(self, split: Split, placement: replicas.Placement) -> Feed:
        return Feed(split, self.batch_size, placement.put, self.streams)

    def steps_before(self, index: int) -> int:
        """The steps of the first `index` rounds. The last round takes what is left."""
        return min(index * self.steps_per_round, self.total_steps)


class Outcome(NamedTuple):
    policy: Policy | Schedule
    weights: Weights


class Search(Protocol):
    """Built as `Search(task, options)`, and driven by the host loop.

    `step` must depend on nothing but its arguments, and its state must be a pytree of arrays: the
    host loop stores that state and resumes from it. Metrics with a true `diverged` stop the run.
    """

    Options: ClassVar[type[Record]]
    """The fields of `config.search`, with their defaults."""

    rounds: int

    def __init__(self, task: Task, options: Any) -> None: ...

    def init(self) -> Any: ...

    def step(self, state: Any, index: int) -> tuple[Any, Metrics]: ...

    def export(self, state: Any) -> Outcome: ...

    def images_trained(self, rounds: int) -> int:
        """The cost of the first `rounds` rounds, counting every replica."""
        ...


class RoundRunner:
    """Holds a task's data on the devices of N replicas, and runs its rounds."""

    def __init__(self, task: Task, count: int) -> None:
        self.task = task
        self.placement = replicas.place(count, task.placement, task.learner.model.parameters)
        self.population = Population.create(task.learner, task.seed, self.placement)
        self.train = task.feed(task.train, self.placement)
        self.val = task.feed(task.val, self.placement) if task.val else None

    def chunks(self, index: int) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        """The training and the validation data of a round."""
        start, stop = self.task.steps_before(index), self.task.steps_before(index + 1)
        train = self.train.training(self.task.seed, start, stop - start)
        return train, self.val.evaluation() if self.val else []

    def run(self, round_: Callable[..., T], index: int, *args: Any) -> T:
        """Calls `round_(population, *args, train, val)` as one compiled program.

        When the data streams, the same function runs in Python, a compiled program a chunk.
        """
        streams = self.train.streams or (self.val and self.val.streams)
        function = round_ if streams else jax.jit(round_)
        return function(self.population, *args, *self.chunks(index))

    def images_trained(self, rounds: int) -> int:
        return self.task.steps_before(rounds) * self.task.batch_size * self.placement.count
