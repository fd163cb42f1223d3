"""Reads the weights of a ResNet or a Vision Transformer that was trained in PyTorch."""

import functools
from typing import NamedTuple

import numpy as np

from jaxaug.errors import InputError
from jaxaug.models.adapter import Weights
from jaxaug.models.pretrained import resnets, sources, vits
from jaxaug.models.pretrained.checkpoint import Arrays, Checkpoint
from jaxaug.models.pretrained.positions import resized
from jaxaug.models.pretrained.sources import MEAN, STD

__all__ = ["MEAN", "STD", "Pretrained", "load"]


class Pretrained(NamedTuple):
    model: str
    """The name of the model that the weights are of."""
    arrays: Arrays
    mean: np.ndarray
    """float32[3], in levels of 0 to 255. The weights expect `(image - mean) / std`."""
    std: np.ndarray
    antialias: bool = False
    """Whether the library that they come from smooths position embeddings as it resizes them."""

    def fitting(self, like: Weights) -> Weights:
        """The arrays that take the place of `like`'s. A head for other classes is left out."""
        shapes = {name: leaf.shape for name, leaf in (like.params | like.stats).items()}
        arrays = {name: self._adapted(name, shapes[name]) for name in shapes.keys() & self.arrays}
        unfit = [name for name in shapes if np.shape(arrays.get(name, ())) != shapes[name]]
        for name in unfit:
            if not name.startswith("head/"):
                raise InputError(
                    f"model.pretrained does not fit {self.model}: it has no {name} of "
                    f"{shapes[name]}."
                )
        kept = {name for name in arrays if not (unfit and name.startswith("head/"))}
        return Weights(*({name: arrays[name] for name in part if name in kept} for part in like))

    def _adapted(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """An array for the run's images, which may be grey or of another size."""
        array = self.arrays[name]
        if name == "positions":
            return resized(array, shape[0], shape[1], self.antialias)
        if name.startswith("stem/") and len(shape) == array.ndim == 4 and shape[2] == 1:
            return array.sum(axis=2, keepdims=True)  # Grey is equal red, green and blue.
        return array


@functools.cache
def load(source: str) -> Pretrained:
    """`source` is a file, a folder with `model.safetensors`, or a repository on Hugging Face."""
    tensors, (mean, std) = sources.tensors(source), sources.statistics(source)
    checkpoint = Checkpoint(source, tensors, sources.config(source))
    for family in (resnets, vits):
        if library := family.library_of(checkpoint):
            model, arrays = family.read(checkpoint, library)
            return Pretrained(model, arrays, mean, std, antialias=library == "timm")
    raise checkpoint.refusal(
        "is neither a ResNet nor a Vision Transformer, as timm or transformers names their weights"
    )
