"""`result.json`, whose presence marks a run as finished."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from jaxaug import schema
from jaxaug.errors import InputError
from jaxaug.rundir import headline
from jaxaug.rundir.directory import read_json

ITERATION = 1024
"""OHL's paper counts cost in iterations at this batch."""


@dataclasses.dataclass(frozen=True)
class Result:
    """The content of `result.json`, by attribute or by key. Printed, it is the closing line.

    The fields from `test_images` on are `None` or empty for a run that finished before 0.3.0.
    """

    test_accuracy: float
    test_balanced_accuracy: float
    test_loss: float | None
    val_accuracy: float | None
    images_trained: int
    iterations_at_1024: float
    retraining_images: int
    """The part of `images_trained` that came after the search."""
    seconds: float
    op_shares: dict[str, float]
    test_images: int | None = None
    test_interval: list[float] | None = None
    """The 95% interval of `test_accuracy` that so many images allow."""
    test_top5_accuracy: float | None = None
    imbalance: float | None = None
    """The largest class over the smallest, in the training or the test split."""
    copies_left_out: int | None = None
    """Training images that were not trained on, as they are copies of held-out ones."""
    test_copies: int | None = None
    """Test images that are still in another split too."""
    skipped: int | None = None
    caveats: list[str] = dataclasses.field(default_factory=list)
    """Whatever qualifies `test_accuracy`, in sentences."""
    test_metrics: dict[str, float | None] = dataclasses.field(default_factory=dict)
    """Each of `train.metrics`, on the test split."""
    train_accuracy: float | None = None
    """On a sample of the training images, without augmentation."""
    findings: list[str] = dataclasses.field(default_factory=list)
    """What the search has to say for itself."""

    @classmethod
    def read(cls, path: Path) -> "Result":
        stored = read_json(path)
        try:
            absent = {"iterations_at_1024": stored["images_trained"] / ITERATION}
            return schema.parse(absent | {"retraining_images": 0} | stored, cls)
        except (InputError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not the result of a run: {error}") from None

    def __getitem__(self, name: str) -> Any:
        return getattr(self, self.__dataclass_fields__[name].name)  # Or KeyError.

    @property
    def headline(self) -> str:
        differs = abs(self.test_balanced_accuracy - self.test_accuracy) >= 0.01
        leads = differs or (self.imbalance or 1) >= headline.UNBALANCED
        figures = headline.figures(
            self.test_accuracy,
            self.test_interval,
            self.test_images,
            self.test_balanced_accuracy if leads else None,
            self.test_top5_accuracy,
        )
        for name, value in self.test_metrics.items():
            figures += f", {name} {math.nan if value is None else value:.4g}"
        cost = f"{self.images_trained:,} images trained in {self.seconds:,.0f} s"
        return f"Test {figures}, after {cost}."

    def __str__(self) -> str:
        return " ".join([self.headline, *self.caveats])
