"""What a search is given, and what it must provide."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax
import msgspec

from jaxaug import models, replicas
from jaxaug.data.dataset import Split
from jaxaug.data.feed import Chunk, Feed
from jaxaug.errors import InputError
from jaxaug.learner import Learner
from jaxaug.models import Weights
from jaxaug.policies import Policy, Schedule
from jaxaug.schema import Record
from jaxaug.search.population import Population

T = TypeVar("T")
Metrics = dict[str, Any]

MAX_REPLICAS = 1024
MOST_STEPS = 1_000_000_000  # Steps are counted in 32 bits.
Replicas = Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICAS)]
Trials = Annotated[int, msgspec.Meta(ge=1, le=100_000)]


@dataclasses.dataclass(frozen=True)
class Architecture:
    name: str = "small"
    width: int | None = None
    dtype: str = "float32"
    pretrained: str | None = None

    def build(self, num_classes: int, image_shape: tuple[int, ...]) -> models.Model:
        return models.build(
            self.name, num_classes, image_shape, self.dtype, self.width, self.pretrained
        )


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
    architecture: Architecture = Architecture()
    """What the learner's model was built from."""
    split_seed: int = 0

    def __post_init__(self) -> None:
        if self.total_steps > MOST_STEPS:
            raise InputError(
                f"So many epochs are {self.total_steps:.3g} steps, and the limit is "
                f"{MOST_STEPS:,}: lower train.epochs, or a search's child_epochs."
            )

    @property
    def rounds(self) -> int:
        return -(-self.total_steps // self.steps_per_round)

    @property
    def part_size(self) -> int:
        """The images that go through the model at once."""
        return self.batch_size // self.learner.recipe.parts

    def feed(self, split: Split, placement: replicas.Placement) -> Feed:
        return Feed(split, self.batch_size, placement.put, self.streams, self.part_size)

    def place(self, count: int) -> replicas.Placement:
        return replicas.place(count, self.placement, self.learner.model.parameters, self.part_size)

    def steps_before(self, index: int) -> int:
        """The steps of the first `index` rounds. The last round takes what is left."""
        return min(index * self.steps_per_round, self.total_steps)

    def span(self, index: int) -> tuple[int, int]:
        """A round's first step, and its number of steps."""
        return self.steps_before(index), self.steps_before(index + 1) - self.steps_before(index)

    def require_validation(self) -> None:
        if self.val is None:
            raise InputError("The search's reward needs validation images, but data.val_size is 0.")


class Outcome(NamedTuple):
    policy: Policy | Schedule
    weights: Weights | None = None
    """Without weights, the run goes on to train its model under the policy."""


class Workload(NamedTuple):
    """What a search runs, from which a dry run estimates its time and memory."""

    task: Task
    replicas: int = 1
    images_scored: int = 0
    retrains: bool = False


class Search(Protocol):
    """Built as `Search(task, options)`, and driven by the host loop.

    `step` must depend on nothing but its arguments, and its state must be a pytree of arrays: the
    host loop stores that state and resumes from it. Metrics with a true `diverged` stop the run.
    A `history`, the progress at which a round began and the weights of its policy's choices, goes
    to `schedule.json`. A search may also have a `workload`, for dry runs, and a
    `policy_so_far(state, rounds)`, for an interrupted run whose state `export` would misread.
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
    """Holds a task's data on the devices of N replicas, and runs its rounds.

    Nothing is put on a device before it is used.
    """

    def __init__(self, task: Task, count: int, placement: replicas.Placement | None = None) -> None:
        self.task = task
        self.placement = placement or task.place(count)
        self.train = task.feed(task.train, self.placement)
        self.val = task.feed(task.val, self.placement) if task.val else None

    @functools.cached_property
    def population(self) -> Population:
        return Population.create(self.task.learner, self.task.seed, self.placement)

    @property
    def workload(self) -> Workload:
        count = self.placement.count
        return Workload(self.task, count, self.task.rounds * count * len(self.task.val or ()))

    @property
    def streams(self) -> bool:
        return self.train.streams or bool(self.val and self.val.streams)

    def chunks(self, index: int) -> tuple[Iterable[Chunk], ...]:
        """The training and the validation data of a round."""
        train = self.train.training(self.task.seed, *self.task.span(index))
        return train, self.val.evaluation() if self.val else []

    def run(self, round_: Callable[..., T], index: int, *args: Any) -> T:
        """Calls `round_(population, *args, train, val)` as one compiled program.

        When the data streams, the same function runs in Python, a compiled program a chunk.
        """
        function = round_ if self.streams else jax.jit(round_)
        return function(self.population, *args, *self.chunks(index))

    def images_trained(self, rounds: int) -> int:
        return self.task.steps_before(rounds) * self.task.batch_size * self.placement.count


class CompiledSearch(abc.ABC):
    """A search whose round is one pure function. A sweep can run several of these side by side."""

    def __init__(self, runner: RoundRunner) -> None:
        self.runner, self.rounds, self.workload = runner, runner.task.rounds, runner.workload

    @abc.abstractmethod
    def round(self) -> tuple[Callable[..., tuple[Any, Metrics]], Any]:
        """A function of (population, constants, state, *chunks), and those constants."""

    def step(self, state: Any, index: int) -> tuple[Any, Metrics]:
        function, constants = self.round()
        return self.runner.run(function, index, constants, state)

    def images_trained(self, rounds: int) -> int:
        return self.runner.images_trained(rounds)
