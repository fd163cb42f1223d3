"""Every field of a config, with its type, limits and default. docs/runs.md explains them.

`None` means that the value follows from the data and the device: see `automatic.py`. Code of
a user's own, such as a loss, is held as a reference: see `usercode/references.py`.
"""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jaxaug.devices.replicas import PlacementName
from jaxaug.errors import InputError
from jaxaug.schema import Count, Fraction, Natural, NonNegative, Positive, Record
from jaxaug.spec.policy import Fill, Sampling

Seed = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Pixels = Annotated[int, msgspec.Meta(ge=0, le=2048)]


class Data(Record, frozen=True):
    source: str = "digits"
    dir: str | None = None
    val_size: NonNegative | None = None
    test_size: Positive | None = None
    train_size: Positive | None = None
    split_seed: Seed = 0
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    image_size: Annotated[int, msgspec.Meta(ge=1, le=2048)] | None = None
    resized_crop: bool | None = None
    pad: Pixels | None = None
    border: Literal["black", "reflect"] = "black"
    flip: bool | None = None
    alternate_flips: bool = False
    cutout: Pixels | None = None


class Model(Record, frozen=True):
    name: str | None = None
    width: Annotated[int, msgspec.Meta(ge=1, le=65_536)] | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    pretrained: str | None = None


class Train(Record, frozen=True):
    epochs: Positive | None = None
    batch_size: Count | None = None
    steps_per_round: Count | None = None
    learning_rate: Positive | None = None
    warmup_epochs: NonNegative | None = None
    weight_decay: NonNegative | None = None
    momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)] | None = None
    nesterov: bool = True
    clip_norm: NonNegative = 5.0
    label_smoothing: Fraction | None = None
    optimizer: str | None = None
    schedule: Literal["cosine", "linear", "steps", "exponential"] | None = None
    drop_epochs: float | tuple[float, ...] = ()
    drop_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.1
    average_decay: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    accumulate: Count = 1
    with_validation: bool = False
    loss: str | None = None
    metrics: tuple[str, ...] = ()
    mixup: NonNegative = 0.0
    cutmix: NonNegative = 0.0
    balanced: bool = False
    init_from: str | None = None
    freeze_backbone: bool = False
    minutes: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None

    def __post_init__(self) -> None:
        epochs = self.drop_epochs if isinstance(self.drop_epochs, tuple) else (self.drop_epochs,)
        fits = {
            "cosine": not epochs,
            "linear": not epochs,
            "steps": bool(epochs),
            "exponential": len(epochs) == 1,
        }
        if not fits[self.schedule or "cosine"] or not all(
            0.01 <= epoch < math.inf for epoch in epochs
        ):
            raise InputError(
                "field drop_epochs is the epochs of the drops for the schedule steps, the epochs "
                f"between them for exponential, and otherwise empty; got {self.drop_epochs}"
            )

    def drops(self) -> tuple[float, ...]:
        """The fractions of training at which the rate drops. `epochs` must be set."""
        epochs, total = np.atleast_1d(self.drop_epochs), self.epochs or 1
        if self.schedule == "exponential":
            epochs = epochs * np.arange(1, total // epochs[0] + 2)
        return tuple((epochs / total).tolist())


class FixedPolicy(Record, frozen=True):
    """A function of `jaxaug.policies`, or a `policy.json`. The other fields are its arguments."""

    name: str = "none"
    dataset: str | None = None
    num_ops: Natural | None = None
    magnitude: NonNegative | None = None
    probability: Fraction | None = None
    prior: Literal["elements", "ops"] | None = None
    convention: str | None = None
    space: str | None = None
    exclude: str | tuple[str, ...] | None = None
    fill: Fill | None = None
    sampling: Sampling | None = None


class Runtime(Record, frozen=True):
    """How a run is carried out. These may change when it is resumed."""

    placement: PlacementName = "auto"
    stream: bool = False
    remat: bool = False
    checkpoint_seconds: NonNegative | None = None
    progress: bool = True
    report: bool = True
    compilation_cache: bool = True
    callbacks: tuple[str, ...] = ()


class Settings(Record, frozen=True):
    seed: Seed = 0
    data: Data = Data()
    model: Model = Model()
    train: Train = Train()
    search: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    """`name`, and the `Options` of the search of that name."""
    policy: FixedPolicy = FixedPolicy()
    runtime: Runtime = Runtime()
    published: str | None = None
    """The figure that a paper gives for this config, which the run states beside its own."""
