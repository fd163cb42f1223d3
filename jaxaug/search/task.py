"""What a search is given."""

import dataclasses

from jaxaug import models
from jaxaug.data.dataset import Split
from jaxaug.data.feed import Feed
from jaxaug.devices import replicas
from jaxaug.errors import InputError
from jaxaug.learner import Learner, Scoring
from jaxaug.policies import Policy, Schedule
from jaxaug.search import placing

MOST_STEPS = 1_000_000_000  # Steps are counted in 32 bits.


@dataclasses.dataclass(frozen=True)
class Architecture:
    name: str = "small"
    width: int | None = None
    dtype: str = "float32"
    pretrained: models.Start | str | None = None
    freeze: bool = False

    def build(self, num_classes: int, image_shape: tuple[int, ...]) -> models.Model:
        return models.build(
            self.name,
            num_classes,
            image_shape,
            self.dtype,
            self.width,
            self.pretrained,
            self.freeze,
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
    scoring: Scoring = dataclasses.field(default_factory=Scoring)
    balanced: bool = False
    """Whether batches are drawn so that every class is equally likely."""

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
    def images_per_round(self) -> int:
        return min(self.steps_per_round, self.total_steps) * self.batch_size

    @property
    def part_size(self) -> int:
        """The images that go through the model at once."""
        return self.batch_size // self.learner.optimization.parts

    def feed(self, split: Split, placement: replicas.Placement) -> Feed:
        return Feed(
            split, self.batch_size, placement.put, self.streams, self.part_size, self.balanced
        )

    def rewarding(self, reward: str) -> "Task":
        """This task, with the reward that its replicas' scores will carry."""
        scoring = self.scoring.rewarding(reward, self.learner.model.num_classes)
        return dataclasses.replace(self, scoring=scoring)

    def place(self, count: int) -> replicas.Placement:
        return replicas.place(count, self.placement, self.learner.model.parameters, self.part_size)

    def timed(self, placement: replicas.Placement) -> replicas.Placement:
        """One of `place`'s placements, vmapped or not as is faster here, if that was left open."""
        if self.placement != "auto":
            return placement
        batch = (self.batch_size, *self.train.images.shape[1:])
        own = self.architecture
        return placing.faster(placement, self.learner, f"{own.name} in {own.dtype}", batch)

    def steps_before(self, index: int) -> int:
        """The steps of the first `index` rounds. The last round takes what is left."""
        return min(index * self.steps_per_round, self.total_steps)

    def span(self, index: int) -> tuple[int, int]:
        """A round's first step, and its number of steps."""
        return self.steps_before(index), self.steps_before(index + 1) - self.steps_before(index)

    def require_validation(self) -> None:
        if self.val is None:
            raise InputError("The search's reward needs validation images, but data.val_size is 0.")
