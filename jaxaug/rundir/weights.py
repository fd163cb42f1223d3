"""`weights.npz`: a trained model's arrays, with its class names and preprocessing."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug import files
from jaxaug.data.decode import Framing
from jaxaug.errors import InputError

VERSION = 2
"""Version 1 had no pixel scale: each file had its own."""


@dataclasses.dataclass(frozen=True)
class Description:
    model: str
    width: int | None
    class_names: list[str]
    framing: Framing
    """How a file or an array becomes the model's input: its size, crop and pixel scale."""
    mean: list[float]
    std: list[float]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.framing.height, self.framing.width, self.framing.channels


def located(run: files.PathLike) -> Path:
    """The file of a run that is given by its directory, or by that file."""
    path = files.local(run)
    return path / "weights.npz" if path.is_dir() else path


def save(path: Path, arrays: Mapping[str, Any], description: Description) -> None:
    fields = vars(description) | {"framing": description.framing.to_json()}
    content: Any = {**arrays, "description": json.dumps({"version": VERSION, **fields})}
    with files.atomic_write(path) as file:
        np.savez(file, **content)


def read(path: Path) -> tuple[dict[str, np.ndarray], Description]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        fields = json.loads(arrays.pop("description").item())
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is not the weights of a finished run ({error}). The run's own command "
            "finishes it, or writes them again."
        ) from None
    if (version := fields.pop("version")) == 1:
        height, width, channels = fields.pop("image_shape")
        framing = Framing.earlier(height, width, channels, fields.pop("resized_crop"))
    elif version == VERSION:
        framing = Framing.from_json(fields.pop("framing"))
    else:
        raise InputError(
            f"{path} has version {version}, and this jaxaug reads 1 to {VERSION}; upgrade."
        )
    return arrays, Description(framing=framing, **fields)
