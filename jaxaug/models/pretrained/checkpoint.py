"""A PyTorch model's tensors and config, and what every family of models asks of them."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from jaxaug.errors import InputError

Arrays = dict[str, np.ndarray]
Library = Literal["timm", "transformers"]
"""Whose names the tensors have. torchvision's ResNets have timm's."""

# What transformers puts before the names of a model that has a head.
_PREFIX = re.compile(r"^(resnet|vit|dinov2)\.")
# A classifier in evaluation reads none of these.
_UNUSED = re.compile(r"num_batches_tracked$|mask_token$|^pooler\.")
# timm's arguments that the tensors' shapes show, or that only training reads.
_HARMLESS = re.compile(r"in_chans|num_classes|(dynamic_|strict_)?img_size|\w*drop\w*_rate")


class Checkpoint:
    def __init__(self, source: str, tensors: Arrays, config: dict[str, Any]) -> None:
        self.source, self.config = source, config
        self.tensors = {_PREFIX.sub("", k): v for k, v in tensors.items() if not _UNUSED.search(k)}

    def refusal(self, reason: str) -> InputError:
        return InputError(f"model.pretrained: {self.source} {reason}.")

    def count(self, prefix: str) -> int:
        """How many numbered layers there are whose names start with `prefix`."""
        pattern = re.compile(re.escape(prefix) + r"(\d+)\.")
        return len({match[1] for key in self.tensors if (match := pattern.match(key))})

    def require(self, family: str, **settings: Any) -> None:
        """Refuses a config that sets one of these otherwise. Tensors do not show such things."""
        for name, ours in settings.items():
            if (theirs := self.config.get(name, ours)) != ours:
                raise self.refusal(
                    f"has {name}={theirs!r} in its config.json, and our {family} has {ours!r}"
                )

    def require_architecture(self, family: str, pattern: str) -> None:
        """Refuses a timm config that names a variant, or builds one by its arguments."""
        if (name := self.config.get("architecture")) and not re.fullmatch(pattern, str(name)):
            raise self.refusal(f"is a {name}, which is not a plain {family}")
        for argument in self.config.get("model_args") or ():
            if not _HARMLESS.fullmatch(argument):
                raise self.refusal(f"sets {argument} in its model_args, which our {family} has not")

    def renamed(self, family: str, names: Mapping[str, str], also: Collection[str] = ()) -> Arrays:
        """The tensors in our layout. `names` maps ours to theirs, and `also` are read elsewhere."""
        if extra := self.tensors.keys() - names.values() - set(also):
            raise self.refusal(f"has {min(extra)}, which a plain {family} has not")
        found = {ours: self.tensors[key] for ours, key in names.items() if key in self.tensors}
        return {name: from_torch(tensor) for name, tensor in found.items()}


def from_torch(tensor: np.ndarray) -> np.ndarray:
    """A kernel has its outputs first in PyTorch, and last here."""
    return np.ascontiguousarray(tensor.transpose(_our_axes(tensor.ndim)), np.float32)


def to_torch(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.transpose(np.argsort(_our_axes(array.ndim))), np.float32)


def _our_axes(count: int) -> list[int]:
    return [*range(2, count), *reversed(range(min(count, 2)))]
