"""`result.json`, whose presence marks a run as finished."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxaug.rundir.directory import read_json

ITERATION = 1024
"""OHL's paper counts cost in iterations at this batch."""


@dataclasses.dataclass(frozen=True)
class Result:
    """The content of `result.json`, by attribute or by key."""

    test_accuracy: float
    test_balanced_accuracy: float
    test_loss: float
    val_accuracy: float | None
    images_trained: int
    iterations_at_1024: float
    retraining_images: int
    """The part of `images_trained` that came after the search."""
    seconds: float
    op_shares: dict[str, float]

    @classmethod
    def read(cls, path: Path) -> "Result":
        stored = read_json(path)
        absent = {
            "iterations_at_1024": stored["images_trained"] / ITERATION,
            "retraining_images": 0,
        }
        known = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in (absent | stored).items() if name in known})

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]
