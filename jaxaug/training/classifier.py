"""A trained model with its class names and preprocessing, as `weights.npz` holds it."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8
from scipy import special

from jaxaug import files, models, trees
from jaxaug._xla import with_fast_convolutions
from jaxaug.data import inputs
from jaxaug.errors import InputError
from jaxaug.learner import Preprocess
from jaxaug.rundir import weights as weights_file
from jaxaug.rundir.weights import Description

_MOST_IMAGES, _MOST_PIXELS = 64, 64 * 224 * 224  # Of a batch.

_SHIFTS = (((0, 0), 0.5), ((1, 1), 0.25), ((-1, -1), 0.25))
VIEWS = {None: (False, False), "flip": (True, False), "shift": (False, True), "both": (True, True)}
"""Test-time augmentation: whether logits are averaged over mirrored, and over shifted, views."""

Batch = tuple[list[inputs.Input], Float[np.ndarray, "readable classes"]]


class Classifier:
    """Takes an image, a folder or a list: paths, PIL images or arrays, of any size and mode."""

    def __init__(
        self,
        description: Description,
        model: models.Model,
        weights: models.Weights,
        tta: str | None = None,
    ) -> None:
        self.tta = tta
        self.description, self.model = description, model
        self.weights = jax.device_put(jax.tree.map(np.asarray, weights))
        self.class_names = description.class_names
        area = math.prod(description.image_shape[:2])
        self.batch_size = min(_MOST_IMAGES, max(1, _MOST_PIXELS // area))
        mean, std = (np.array(x, np.float32) for x in (description.mean, description.std))
        self._preprocess = Preprocess(mean, std, 0, False, 0)  # type: ignore[arg-type]

    def predict(self, images: Any) -> str | list[str]:
        """The name of the likeliest class of each image, or of the one image."""
        best = [self.class_names[row.argmax()] for row in self._each(images)]
        return best[0] if inputs.is_one(images, self.description.framing) else best

    def probabilities(self, images: Any) -> Float[np.ndarray, "*N classes"]:
        """In the order of `class_names`. One image gives one row, without the axis N."""
        rows = np.exp(
            np.array([*self._each(images)], np.float32).reshape(-1, len(self.class_names))
        )
        return rows[0] if inputs.is_one(images, self.description.framing) else rows

    def log_probabilities(
        self, pixels: UInt8[np.ndarray, "N H W C"]
    ) -> Float[np.ndarray, "N classes"]:
        """Of images that have the model's size and scale already."""
        size = 1 if len(pixels) == 1 else self.batch_size  # Only two sizes are ever compiled.
        results = [np.zeros((0, len(self.class_names)), np.float32)]
        for start in range(0, len(pixels), size):
            batch = pixels[start : start + size]
            padded = np.pad(batch, [(0, size - len(batch)), (0, 0), (0, 0), (0, 0)])
            views = [(self._on(view), share) for view, share in _views(padded, *VIEWS[self.tta])]
            mean: Any = sum(share * np.asarray(log_p) for log_p, share in views)
            results.append((special.log_softmax(mean, axis=-1) if self.tta else mean)[: len(batch)])
        return np.concatenate(results)

    def batches(self, read: Iterable[inputs.Input]) -> Iterator[Batch]:
        """A few inputs at a time, with the log-probabilities of those that could be read."""
        read = iter(read)
        while batch := list(itertools.islice(read, self.batch_size)):
            pixels = [item.pixels for item in batch if item.pixels is not None]
            yield batch, self.log_probabilities(np.array(pixels, np.uint8))

    def _on(self, batch: np.ndarray) -> Array:
        return _log_probabilities(self.model, self._preprocess, self.weights, batch)

    def _each(self, images: Any) -> Iterator[Float[np.ndarray, " classes"]]:
        for batch, log_p in self.batches(inputs.unlabelled(images, self.description.framing)):
            for item in batch:
                if item.problem:
                    raise InputError(f"Cannot read {item.name}: {item.problem}.")
            yield from log_p


def _views(batch: np.ndarray, flips: bool, shifts: bool) -> Iterator[tuple[np.ndarray, float]]:
    """Each view with its share. A shift is one pixel along the diagonal, with the edge mirrored."""
    _, height, width, _ = batch.shape
    wide = np.pad(batch, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect") if shifts else batch
    for (y, x), share in _SHIFTS if shifts else (((-1, -1), 1.0),):
        view = wide[:, 1 + y :, 1 + x :][:, :height, :width]
        for own in (view, view[:, :, ::-1])[: 1 + flips]:
            yield own, share / (1 + flips)


@functools.partial(jax.jit, static_argnums=0)
def _log_probabilities(
    model: models.Model, preprocess: Preprocess, weights: models.Weights, images: Array
) -> Float[Array, "B classes"]:
    logits, _ = with_fast_convolutions(model.apply, weights, preprocess.normalize(images), None)
    return jax.nn.log_softmax(logits)


def load_model(
    path: files.PathLike, model: models.Factory | str | None = None, *, tta: str | None = None
) -> Classifier:
    """Loads the final weights of a run, from its directory or its `weights.npz`.

    Args:
        model: The class, factory or import path of a model of your own that is not registered.
        tta: Test-time augmentation. "flip" averages each image's logits with its mirror image's,
            "shift" with those of two shifted views, and "both" does both, for six views.

    Example:
        >>> digits = jaxaug.data.load("digits").test.images[:3]
        >>> jaxaug.load_model("runs/digits").probabilities(digits).shape
        (3, 10)
    """
    if tta not in VIEWS:
        raise InputError(f'tta is "flip", "shift", "both" or None, got {tta!r}.')
    arrays, description = weights_file.read(path := weights_file.located(path))
    if model is None and models.needs_import(description.model):  # A file never runs code.
        raise InputError(
            f"{path} is of your own model {description.model!r}: pass it as `model`, or --model."
        )
    shape, classes = description.image_shape, len(description.class_names)
    built = models.build(model or description.model, classes, shape, width=description.width)
    like = built.shapes()
    arrays = models.fitted(arrays, trees.by_path(like), path)
    return Classifier(description, built, trees.from_paths(arrays, like), tta)
