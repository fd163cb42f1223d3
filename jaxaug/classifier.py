"""A trained model with its class names and preprocessing, as `weights.npz` holds it."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from jaxaug import files, models, trees
from jaxaug.data.arrays import as_levels
from jaxaug.data.decode import Framing
from jaxaug.data.pictures import Files, InMemory, Pictures
from jaxaug.errors import InputError
from jaxaug.learner import Preprocess

VERSION = 1
_BATCH = 64


@dataclasses.dataclass(frozen=True)
class Description:
    model: str
    width: int | None
    class_names: list[str]
    image_shape: list[int]
    resized_crop: bool
    mean: list[float]
    std: list[float]


def save(path: Path, weights: models.Weights, description: Description) -> None:
    arrays: dict[str, Any] = {name: np.asarray(x) for name, x in trees.by_path(weights).items()}
    arrays["description"] = json.dumps({"version": VERSION, **dataclasses.asdict(description)})
    with files.atomic_write(path) as file:
        np.savez(file, **arrays)


class Classifier:
    """Takes an image or a list of them: paths, PIL images or arrays, of any size and mode."""

    def __init__(
        self, description: Description, model: models.Model, weights: models.Weights
    ) -> None:
        self.description, self.model, self.weights = description, model, jax.device_put(weights)
        self.class_names = description.class_names
        height, width, channels = description.image_shape
        self._framing = Framing(height, width, channels, description.resized_crop)
        mean, std = (np.array(x, np.float32) for x in (description.mean, description.std))
        normalize = Preprocess(mean, std, 0, False, 0).normalize  # type: ignore[arg-type]
        self._softmax = jax.jit(lambda w, x: jax.nn.softmax(model.apply(w, normalize(x), None)[0]))

    def predict(self, images: Any) -> str | list[str]:
        """The name of the likeliest class of each image, or of the one image."""
        return np.array(self.class_names, object)[
            self.probabilities(images).argmax(-1)[None]
        ].tolist()[0]

    def probabilities(self, images: Any) -> Float[np.ndarray, "*N classes"]:
        single = isinstance(images, str | os.PathLike | Image.Image)
        if hasattr(images, "ndim"):
            single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3))
        items = [images] if single else list(images)
        results = [np.zeros((0, len(self.class_names)), np.float32)]
        for start in range(0, len(items), _BATCH):
            batch = [self._pixels(item) for item in items[start : start + _BATCH]]
            padded = batch + batch[:1] * (0 if len(items) == 1 else _BATCH - len(batch))
            results.append(np.asarray(self._softmax(self.weights, np.stack(padded)))[: len(batch)])
        return results[1][0] if single else np.concatenate(results)

    def _pixels(self, item: Any) -> np.ndarray:
        if isinstance(item, Image.Image):
            return self._framing.pixels(item.copy())
        if isinstance(item, str | os.PathLike):
            return Pictures.of(Files([os.fspath(item)]), self._framing).read(0)
        return Pictures.of(
            InMemory(as_levels(np.asarray(item)[None], "An image")), self._framing
        ).read(0)


def load_model(path: files.PathLike, model: models.Factory | str | None = None) -> Classifier:
    """Loads the final weights of a run, from its directory or its `weights.npz`.

    Args:
        model: The class, factory or import path of a model of your own that is not registered.
    """
    path = Path(path).expanduser()
    path = path / "weights.npz" if path.is_dir() else path
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        fields = json.loads(arrays.pop("description").item())
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not the weights of a finished run: {error}.") from None
    if (version := fields.pop("version")) != VERSION:
        raise InputError(f"{path} has version {version}, and this jaxaug reads {VERSION}; upgrade.")
    description = Description(**fields)
    if model is None and models.needs_import(description.model):  # A file never runs code.
        raise InputError(f"{path} is of your own model {description.model!r}: pass it as `model`.")
    shape, classes = tuple(description.image_shape), len(description.class_names)
    built = models.build(model or description.model, classes, shape, width=description.width)
    like = jax.eval_shape(lambda: built.init(jax.random.key(0)))
    for name, leaf in trees.by_path(like).items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise InputError(f"{path} does not fit this model: it has no {name} of {leaf.shape}.")
    return Classifier(description, built, trees.from_paths(arrays, like))
