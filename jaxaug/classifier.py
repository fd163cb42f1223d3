"""A trained model with its class names and preprocessing, as `weights.npz` holds it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug import files, trees
from jaxaug.models import Weights

VERSION = 1


@dataclasses.dataclass(frozen=True)
class Description:
    model: str
    width: int | None
    class_names: list[str]
    image_shape: list[int]
    mean: list[float]
    std: list[float]


def save(path: Path, weights: Weights, description: Description) -> None:
    arrays: dict[str, Any] = {name: np.asarray(x) for name, x in trees.by_path(weights).items()}
    arrays["description"] = json.dumps({"version": VERSION, **dataclasses.asdict(description)})
    with files.atomic_write(path) as file:
        np.savez(file, **arrays)
