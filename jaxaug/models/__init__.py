"""The models, by name, and the way to add your own."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxaug import trees, usercode
from jaxaug.errors import InputError, lookup
from jaxaug.models import pretrained as pretrained_weights
from jaxaug.models.adapter import Factory, Model, Weights, adapt, arguments_of
from jaxaug.models.dual_path import DualPathNet
from jaxaug.models.efficientnet import SCALINGS, EfficientNet
from jaxaug.models.fast import FastNet, LeanNet
from jaxaug.models.pyramidnet import PyramidNet
from jaxaug.models.resnet import STAGES, ResNet
from jaxaug.models.shake_shake import ShakeShake
from jaxaug.models.small import SmallNet
from jaxaug.models.vit import VARIANTS, VisionTransformer
from jaxaug.models.wide_resnet import WideResNet

__all__ = ["Factory", "Model", "Weights", "build", "names", "register"]

_BUILT_IN: dict[str, Factory] = {
    "lean": LeanNet,
    "fast": FastNet,
    "small": SmallNet,
    **{f"resnet{n}": functools.partial(ResNet, n) for n in STAGES},
    **{f"resnet{n}_imagenet": functools.partial(ResNet, n, imagenet_stem=True) for n in STAGES},
    "shake_shake": ShakeShake,
    "pyramidnet": PyramidNet,
    "dpn92": DualPathNet,
    **{f"efficientnet-b{n}": functools.partial(EfficientNet, s) for n, s in enumerate(SCALINGS)},
    **{name: functools.partial(VisionTransformer, v) for name, v in VARIANTS.items()},
}
_REGISTERED: dict[str, Factory] = {}
FOR_MUON_SGD = ("lean", "fast")
"""The models that the optimiser of that name suits."""


@dataclasses.dataclass(frozen=True)
class Start:
    """Another run's weights, by path, to start from."""

    arrays: Mapping[str, Any] = dataclasses.field(compare=False)
    digest: str
    keeps_head: bool
    """If not, the arrays whose shapes depend on the number of classes start afresh."""


def register(name: str, factory: Factory) -> None:
    """Adds a model for `config.model.name`.

    `factory` is an NNX or Linen class, or a function that returns a module. It is given those of
    `num_classes`, `channels`, `image_shape`, `dtype`, `width` and `rngs` that it names.

    Example:
        >>> from flax import linen as nn
        >>> class Linear(nn.Module):
        ...     num_classes: int
        ...     @nn.compact
        ...     def __call__(self, x):
        ...         return nn.Dense(self.num_classes)(x.reshape(len(x), -1))
        >>> jaxaug.models.register("linear", Linear)
    """
    # A user's "resnet50" may stand in for ours. These are what a run chooses by itself.
    if name in (*FOR_MUON_SGD, "small", "resnet18") or _wide_resnet(name):
        raise InputError(f"The model {name!r} is built in; give yours another name.")
    _REGISTERED[name] = factory


def names() -> list[str]:
    """The named models. Wide-ResNets go by any "wrn-DEPTH-WIDTH".

    Example:
        >>> "resnet18" in jaxaug.models.names()
        True
    """
    return list(dict.fromkeys([*_BUILT_IN, "wrn-28-10", *_REGISTERED]))


def is_built_in(name: str) -> bool:
    return name not in _REGISTERED and not usercode.is_reference(name)


def build(
    name: str | Factory,
    num_classes: int,
    image_shape: tuple[int, ...],
    dtype: str = "float32",
    width: int | None = None,
    pretrained: Start | str | None = None,
    freeze: bool = False,
) -> Model:
    """A model as pure functions. The same arguments give the same object, and its compiled code.

    Args:
        name: A name, an import path, or a class or factory as for `register`.
        image_shape: `(H, W, C)`.
        dtype: What its layers compute in. Its weights are float32.
        pretrained: Weights to start from, as for `config.model.pretrained`.
        freeze: Whether only the head is trained.

    Example:
        >>> model = jaxaug.models.build("small", num_classes=10, image_shape=(8, 8, 1), width=4)
    """
    factory = usercode.Pinned.of(find(name, width))
    arguments = (factory, num_classes, tuple(image_shape), dtype, width, pretrained)
    return (_build_frozen if freeze else _build)(*arguments)


def find(name: str | Factory, width: int | None = None) -> Factory:
    """A name with a colon is an import path: "package.module:Net" or "file.py:Net"."""
    named = {"wrn-28-10": WideResNet} | _BUILT_IN | _REGISTERED
    if callable(name):
        factory = name
    elif usercode.is_reference(name) and name not in _REGISTERED:
        factory = usercode.find(name, "model")
    else:
        factory = _wide_resnet(name) or lookup(named, name, "model")
    if width is not None and "width" not in arguments_of(factory):
        raise InputError(f"model.width has no meaning for the model {name!r}; leave it unset.")
    return factory


def needs_import(name: str) -> bool:
    return name not in _REGISTERED and usercode.needs_import(name)


@functools.cache
def _wide_resnet(name: str) -> Factory | None:
    match = re.fullmatch(r"wrn[-_]?(\d+)[-_](\d+)", name)
    return functools.partial(WideResNet, int(match[1]), int(match[2])) if match else None


@functools.cache
def _build(
    factory: usercode.Pinned,
    classes: int,
    shape: tuple[int, ...],
    dtype: str,
    width: int | None,
    pretrained: Start | str | None,
) -> Model:
    sized = {} if width is None else {"width": width}
    model = adapt(factory.code, classes, shape, dtype=jnp.dtype(dtype), **sized)
    model = dataclasses.replace(model, in_float16=jnp.dtype(dtype) == jnp.float16)
    if pretrained is None:
        return model
    like = model.shapes()
    if isinstance(pretrained, str):
        first = trees.by_path(pretrained_weights.load(pretrained).fitting(like))
        return dataclasses.replace(model, pretrained=first)
    wanted = trees.by_path(like)
    if not pretrained.keeps_head:
        head = _head(factory, classes, shape, dtype, width)
        wanted = {name: leaf for name, leaf in wanted.items() if name not in head}
    return dataclasses.replace(
        model, pretrained=fitted(pretrained.arrays, wanted, "train.init_from")
    )


@functools.cache
def _build_frozen(*arguments: Any) -> Model:
    model, head = _build(*arguments), _head(*arguments[:-1])
    if not head:
        raise InputError(
            "train.freeze_backbone finds the head by `num_classes`, which this model lacks."
        )
    return dataclasses.replace(model, trained=head)


def _head(factory: usercode.Pinned, classes: int, *rest: Any) -> frozenset[str]:
    """The paths of the arrays whose shapes depend on the number of classes."""
    if "num_classes" not in arguments_of(factory.code):
        return frozenset()
    own, other = (
        trees.by_path(_build(factory, n, *rest, None).shapes()) for n in (classes, classes + 1)
    )
    return frozenset(name for name, leaf in own.items() if other[name].shape != leaf.shape)


def fitted(arrays: Mapping[str, Any], wanted: Mapping[str, Any], source: object) -> dict[str, Any]:
    """The stored arrays at the wanted paths, which must have the wanted shapes."""
    for name, leaf in wanted.items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise InputError(f"{source} does not fit this model: it has no {name} of {leaf.shape}.")
    return {name: arrays[name] for name in wanted}
