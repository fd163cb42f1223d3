"""The models, by name, and the way to add your own."""

import functools
import re

import jax.numpy as jnp

from jaxaug.errors import InputError, lookup
from jaxaug.models.adapter import Factory, Model, Weights, adapt, arguments_of
from jaxaug.models.resnet import STAGES, ResNet
from jaxaug.models.small import SmallNet
from jaxaug.models.wide_resnet import WideResNet

__all__ = ["Factory", "Model", "Weights", "build", "names", "register"]

_BUILT_IN: dict[str, Factory] = {
    "small": SmallNet,
    **{f"resnet{depth}": functools.partial(ResNet, depth) for depth in STAGES},
}
_REGISTERED: dict[str, Factory] = {}


def register(name: str, factory: Factory) -> None:
    """Adds a model for `config.model.name`.

    `factory` is an NNX or Linen class, or a function that returns a module. It is given those of
    `num_classes`, `channels`, `image_shape`, `dtype`, `width` and `rngs` that it names.
    """
    if name in _BUILT_IN or _wide_resnet(name):
        raise InputError(f"The model {name!r} is built in; give yours another name.")
    _REGISTERED[name] = factory


def names() -> list[str]:
    """The named models. Wide-ResNets go by any "wrn-DEPTH-WIDTH"."""
    return [*_BUILT_IN, "wrn-28-10", *_REGISTERED]


def build(
    name: str | Factory,
    num_classes: int,
    image_shape: tuple[int, ...],
    dtype: str = "float32",
    width: int | None = None,
) -> Model:
    """Returns the same object for the same arguments, so that its compiled programs are reused."""
    return _build(find(name, width), num_classes, tuple(image_shape), dtype, width)


def find(name: str | Factory, width: int | None = None) -> Factory:
    named = {"wrn-28-10": WideResNet} | _BUILT_IN | _REGISTERED
    factory = name if callable(name) else _wide_resnet(name) or lookup(named, name, "model")
    if width is not None and "width" not in arguments_of(factory):
        raise InputError(f"model.width has no meaning for the model {name!r}; leave it unset.")
    return factory


@functools.cache
def _wide_resnet(name: str) -> Factory | None:
    match = re.fullmatch(r"wrn[-_]?(\d+)[-_](\d+)", name)
    return functools.partial(WideResNet, int(match[1]), int(match[2])) if match else None


@functools.cache
def _build(
    factory: Factory, num_classes: int, shape: tuple[int, ...], dtype: str, width: int | None
) -> Model:
    sized = {} if width is None else {"width": width}
    return adapt(factory, num_classes, shape, dtype=jnp.dtype(dtype), **sized)
