"""Runs rounds of N replicas on a task's data."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax

from jaxaug.data.dataset import Split
from jaxaug.data.feed import Chunk, Feed, Subsets
from jaxaug.devices import replicas
from jaxaug.devices.absent import program
from jaxaug.learner import TrainState
from jaxaug.search.population import Population
from jaxaug.search.protocol import Metrics, Search, Workload
from jaxaug.search.task import Task

T = TypeVar("T")


class RoundRunner:
    """Holds a task's data on the devices of N replicas, and runs its rounds.

    Nothing is put on a device before it is used.
    """

    def __init__(self, task: Task, count: int, placement: replicas.Placement | None = None) -> None:
        self.task = task
        self.placement = placement or task.place(count)
        self.train = self._feed(task.train)
        self.val = self._feed(task.val) if task.val else None
        self.scored_images = len(task.val or ())

    @functools.cached_property
    def population(self) -> Population:
        """Only now is the placement timed, so that checking a run or pricing it trains nothing."""
        task, key = self.task, jax.random.key(self.task.seed)
        placement = task.timed(self.placement)
        return self.placement.put(
            Population(task.learner, key, placement, task.scoring, self.scored_images)
        )

    def init(self) -> TrainState:
        """The state from which every replica starts."""
        return self.population.init(self.task.train.images)

    @property
    def workload(self) -> Workload:
        count = self.placement.count
        return Workload(self.task, count, self.task.rounds * count * len(self.task.val or ()))

    @property
    def streams(self) -> bool:
        return self.train.streams or bool(self.val and self.val.streams)

    def training(self, index: int, subsets: Subsets | None = None) -> Iterable[Chunk]:
        """A round's batches. If the last round is short, it runs the same program as the others."""
        task = self.task
        is_uneven = task.rounds > 1 and task.total_steps % task.steps_per_round
        room = task.steps_per_round if is_uneven else 0
        return self.train.training(task.seed, *task.span(index), subsets, room)

    def chunks(self, index: int) -> tuple[Iterable[Chunk], ...]:
        """The training and the validation data of a round."""
        return self.training(index), self.val.evaluation() if self.val else []

    def run(self, round_: Callable[..., T], index: int, *args: Any) -> T:
        """Calls `round_(population, *args, train, val)` as one compiled program.

        When the data streams, the same function runs in Python, a compiled program a chunk.
        """
        function = round_ if self.streams else program(round_)
        return function(self.population, *args, *self.chunks(index))

    def images_trained(self, rounds: int) -> int:
        return self.task.steps_before(rounds) * self.task.batch_size * self.placement.count

    def _feed(self, split: Split) -> Feed:
        return self.task.feed(split, self.placement).shared_by(self.placement)


class SamplingRunner(RoundRunner):
    """Also gives each round a sample of the validation images, and one of the training images.

    Args:
        samples: Their sizes, if they are wanted.
        cost: The images that a replica scores in a round, beyond the validation split.
        thins: Whether a round's validation score is only for the log, so that a sample will do.
    """

    def __init__(
        self, task: Task, count: int, samples: Sequence[int], cost: int, thins: bool
    ) -> None:
        super().__init__(task, count)
        self._samples, self._cost, self._logged = samples, cost, None
        if thins and not task.scoring.needs_logits:
            self._logged = min(max(samples[0], task.batch_size), self.scored_images)

    @property
    def workload(self) -> Workload:
        whole, rounds, count = self.scored_images, self.task.rounds, self.placement.count
        scored = (rounds - 1) * (self._logged or whole) + whole + rounds * self._cost
        return Workload(self.task, count, count * scored)

    def chunks(self, index: int) -> tuple[Iterable[Chunk], ...]:
        assert self.val is not None
        train = self.training(index)
        thin = index < self.task.rounds - 1 and self._logged
        val = self.val.thinned(thin) if thin else self.val.evaluation()
        seed = self.task.seed + 2**31  # Another order than that of training.
        feeds = zip((self.val, self.train), self._samples, strict=False)
        return train, val, *(feed.sample(seed, index, count) for feed, count in feeds)


class CompiledSearch(Search):
    """A search whose round is one pure function. A sweep can run several of these side by side."""

    def __init__(self, runner: RoundRunner) -> None:
        self.runner, self.rounds, self.workload = runner, runner.task.rounds, runner.workload

    def round(self) -> tuple[Callable[..., tuple[Any, Metrics]], Any]:
        """A function of (population, constants, state, *chunks), and those constants."""
        raise NotImplementedError

    @property
    def is_only_its_round(self) -> bool:
        """False if a subclass has its own `step`, which running side by side would pass over."""
        return getattr(self.step, "__func__", None) is CompiledSearch.step

    def step(self, state: Any, index: int) -> tuple[Any, Metrics]:
        function, constants = self.round()
        return self.runner.run(function, index, constants, state)

    def images_trained(self, rounds: int) -> int:
        return self.runner.images_trained(rounds)
