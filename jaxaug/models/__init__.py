"""The models, by name, and the way to add your own."""

import dataclasses
import functools
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

from jaxaug.errors import InputError, lookup
from jaxaug.models import pretrained as pretrained_weights
from jaxaug.models.adapter import Factory, Model, Weights, adapt, arguments_of
from jaxaug.models.dual_path import DualPathNet
from jaxaug.models.efficientnet import SCALINGS, EfficientNet
from jaxaug.models.pyramidnet import PyramidNet
from jaxaug.models.resnet import STAGES, ResNet
from jaxaug.models.shake_shake import ShakeShake
from jaxaug.models.small import SmallNet
from jaxaug.models.wide_resnet import WideResNet

__all__ = ["Factory", "Model", "Weights", "build", "names", "register"]

_BUILT_IN: dict[str, Factory] = {
    "small": SmallNet,
    **{f"resnet{n}": functools.partial(ResNet, n) for n in STAGES},
    **{f"resnet{n}_imagenet": functools.partial(ResNet, n, imagenet_stem=True) for n in STAGES},
    "shake_shake": ShakeShake,
    "pyramidnet": PyramidNet,
    "dpn92": DualPathNet,
    **{f"efficientnet-b{n}": functools.partial(EfficientNet, s) for n, s in enumerate(SCALINGS)},
}
_REGISTERED: dict[str, Factory] = {}


def register(name: str, factory: Factory) -> None:
    """Adds a model for `config.model.name`.

    `factory` is an NNX or Linen class, or a function that returns a module. It is given those of
    `num_classes`, `channels`, `image_shape`, `dtype`, `width` and `rngs` that it names.
    """
    # A user's "resnet50" may stand in for ours. These are what a run chooses by itself.
    if name in ("small", "resnet18") or _wide_resnet(name):
        raise InputError(f"The model {name!r} is built in; give yours another name.")
    _REGISTERED[name] = factory


def names() -> list[str]:
    """The named models. Wide-ResNets go by any "wrn-DEPTH-WIDTH"."""
    return list(dict.fromkeys([*_BUILT_IN, "wrn-28-10", *_REGISTERED]))


def build(
    name: str | Factory,
    num_classes: int,
    image_shape: tuple[int, ...],
    dtype: str = "float32",
    width: int | None = None,
    pretrained: str | None = None,
) -> Model:
    """Returns the same object for the same arguments, so that its compiled programs are reused."""
    return _build(find(name, width), num_classes, tuple(image_shape), dtype, width, pretrained)


def find(name: str | Factory, width: int | None = None) -> Factory:
    """A name with a colon is an import path: "package.module:Net" or "file.py:Net"."""
    named = {"wrn-28-10": WideResNet} | _BUILT_IN | _REGISTERED
    if callable(name):
        factory = name
    elif needs_import(name):
        factory = _REGISTERED[name] = _imported(name)
    else:
        factory = _wide_resnet(name) or lookup(named, name, "model")
    if width is not None and "width" not in arguments_of(factory):
        raise InputError(f"model.width has no meaning for the model {name!r}; leave it unset.")
    return factory


def needs_import(name: str) -> bool:
    return ":" in name and name not in _REGISTERED


def _imported(path: str) -> Factory:
    source, _, name = path.rpartition(":")
    sys.path.append(folder := str(Path(source).parent if source.endswith(".py") else Path.cwd()))
    try:
        found = (
            runpy.run_path(source)[name] if source.endswith(".py") else pkgutil.resolve_name(path)
        )
    except (ImportError, AttributeError, KeyError, OSError, ValueError) as error:
        raise InputError(f"Cannot import the model {path!r}: {error!r}.") from None
    finally:
        sys.path.remove(folder)
    if not callable(found):
        raise InputError(f"The model {path!r} is not a class or a function.")
    return found


@functools.cache
def _wide_resnet(name: str) -> Factory | None:
    match = re.fullmatch(r"wrn[-_]?(\d+)[-_](\d+)", name)
    return functools.partial(WideResNet, int(match[1]), int(match[2])) if match else None


@functools.cache
def _build(
    factory: Factory,
    classes: int,
    shape: tuple[int, ...],
    dtype: str,
    width: int | None,
    pretrained: str | None,
) -> Model:
    sized = {} if width is None else {"width": width}
    model = adapt(factory, classes, shape, dtype=jnp.dtype(dtype), **sized)
    if pretrained is None:
        return model
    like = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    return dataclasses.replace(model, pretrained=pretrained_weights.load(pretrained).fitting(like))
