"""What a search provides, and what it may say of itself to the config, a sweep and the report."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec

from jaxaug.models import Weights
from jaxaug.policies import Policy, Schedule
from jaxaug.schema import Record
from jaxaug.search.task import Task

Metrics = dict[str, Any]

MAX_REPLICAS = 1024
Replicas = Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICAS)]
Trials = Annotated[int, msgspec.Meta(ge=1, le=100_000)]
Reward = str
"""A name that `Scoring.rewarding` knows, or a reference to a function."""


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


class Control(NamedTuple):
    """A run that differs from a search's in one thing, for a sweep to compare it with."""

    label: str
    changes: Callable[[Any], Mapping[str, Any]]
    """From the search's options to the config fields that turn its run into the control."""
    by_default: bool = True
    follows: tuple[str, ...] = ()
    """The search's fields that `changes` reads. A grid over one has a control for each value."""
    for_side: Callable[[int], Mapping[str, Any]] | None = None
    """From the images' shorter side to more fields."""


class Search:
    """Built as `Search(task, options)`, and driven by the host loop.

    A search needs `Options`, `rounds` and the first four methods. The rest have defaults, which a
    registered class gets even if it does not inherit from this one.
    """

    Options: ClassVar[type[Record]]
    """The fields of `config.search`, with their defaults."""

    rounds: int

    def __init__(self, task: Task, options: Any) -> None: ...

    def init(self) -> Any:
        """The first state, a pytree of arrays. The host loop stores it, and resumes from it."""
        raise NotImplementedError

    def step(self, state: Any, index: int) -> tuple[Any, Metrics]:
        """A round, which must depend on nothing but its arguments.

        The metrics are logged, and the report plots any number among them. A true `diverged` stops
        the run. A `history`, the progress at which the round began and the weights of its policy's
        choices, goes to `schedule.json`.
        """
        raise NotImplementedError

    def export(self, state: Any) -> Outcome:
        raise NotImplementedError

    def images_trained(self, rounds: int) -> int:
        """The cost of the first `rounds` rounds, counting every replica."""
        raise NotImplementedError

    workload: Workload | None = None
    """What it runs, for a dry run. The default is one plain training."""

    def policy_so_far(self, state: Any, rounds: int) -> Policy | Schedule | None:
        """What to leave in `policy.json` if the run is stopped after so many rounds."""
        return self.export(state).policy

    def findings(self, state: Any) -> list[str]:
        """Sentences for the top of the finished run's report."""
        return []

    learns: ClassVar[bool] = True
    """Whether it finds its own policy. If not, it trains under `config.policy`."""

    finds_crops: ClassVar[bool] = False
    """Whether it learns shifts, flips and Cutout, so that a data set's usual ones are left off."""

    when_named: ClassVar[Mapping[str, Any]] = {}
    """The values of unset options when it is asked for by name, and is not just the default."""

    controls: ClassVar[Mapping[str, Control]] = {}
    """Its own controls, by name. A sweep adds no policy and TrivialAugment, if it lacks them."""

    values: ClassVar[tuple[str, ...]] = ()
    """The options whose change compiles nothing."""

    @classmethod
    def check(cls, options: Any) -> None:
        """Raises `InputError` for options that do not fit together, before any data is read."""

    @classmethod
    def automatic(cls, options: Any, usual: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values of the options that are `None`. `usual` is what the data set suggests."""
        return {}

    @classmethod
    def rounds_wanted(cls, options: Any) -> int | None:
        """Decides the default of `train.steps_per_round`. `None` is a round an epoch."""
        return None

    @classmethod
    def idle(cls, options: Any) -> Mapping[str, str]:
        """The options that have been set and would have no effect, each with the reason."""
        return {}

    @classmethod
    def report(cls, options: Any) -> Mapping[str, Any]:
        """Plain data for the report, whose "parts" names a module of `reports/searches/`."""
        return {}
