"""Runs one named op through the executor, and registers users' ops."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxaug import schema
from jaxaug.errors import InputError, lookup
from jaxaug.ops import executor, kinds
from jaxaug.ops import images as image_types
from jaxaug.spec import units
from jaxaug.spec.policy import Fill, Sampling, rgb

REGISTERED: dict[str, tuple[Any, ...]] = {}
"""What each of the users' own ops was registered with."""


def register(
    name: str, function: Callable[..., Array], *, random: bool = False, geometric: bool = False
) -> None:
    """Adds an op that spaces and policies can name. No existing space changes.

    Args:
        function: Maps `(image, value)` to an image of the same shape and type, where the image is
            uint8[H, W, C] and the value a float32 scalar. It must be traceable by JAX.
        random: Whether the function takes a key first: `(key, image, value)`.
        geometric: Whether it moves pixels. If so it is applied to segmentation masks too.

    Example:
        >>> jaxaug.ops.register("dim", lambda image, value: (image * value).astype(image.dtype))
        >>> dimmed = jaxaug.ops.apply("dim", images, 0.5)
    """
    if name in units.QUANTITIES:
        raise InputError(f"The op {name!r} is built in; give yours another name.")

    def apply(image: Array, draw: kinds.Draw) -> Array:
        result = function(*([draw.key] if random else []), image, draw.value)
        if (result.shape, result.dtype) != (image.shape, image.dtype):
            raise InputError(
                f"The op {name!r} must return {image.dtype}{list(image.shape)} like its input, "
                f"got {result.dtype}{list(result.shape)}."
            )
        return result

    kinds.add(kinds.General(name, apply, geometric=geometric))
    REGISTERED[name] = function, random, geometric


def names() -> list[str]:
    """Every op, built in or registered.

    Example:
        >>> "rotate" in jaxaug.ops.names()
        True
    """
    return list(kinds.REGISTRY)


def apply(
    name: str,
    image: Any,
    value: Any = 0.0,
    *,
    key: PRNGKeyArray | None = None,
    fill: Any = 128,
    sampling: Sampling = "nearest",
    partner: Any = None,
) -> Array:
    """Applies the op called `name`, with one value for all images or one for each.

    Args:
        image: `[..., H, W, C]`.
        key: For a random op.
        partner: The other images of `sample_pairing`, of the same shape.

    Example:
        >>> jaxaug.ops.apply("rotate", images, 30.0).shape
        (4, 32, 32, 3)
    """
    op = lookup(kinds.REGISTRY, name, "op")
    lookup(dict.fromkeys(get_args(Sampling)), sampling, "sampling")
    if not isinstance(value, jax.core.Tracer):
        value = np.asarray(value, np.float32)
        for extreme in (value.min(), value.max()) if value.size else ():
            units.check_value(name, float(extreme))
    if not isinstance(fill, jax.core.Tracer):
        fill = np.asarray(rgb(schema.parse(fill, Fill, "fill")), np.int32)  # type: ignore[arg-type]
    image = image_types.checked(image)
    if partner is not None and (partner := image_types.checked(partner)).shape != image.shape:
        raise InputError(f"Paired images have one shape, got {image.shape} and {partner.shape}.")
    return _apply(op, sampling, image, value, key, fill, partner)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply(
    op: kinds.Op,
    sampling: Sampling,
    images: Array,
    value: Array,
    key: PRNGKeyArray | None,
    fill: Array,
    partners: Array | None,
) -> Array:
    values = jnp.broadcast_to(value.astype(jnp.float32), images.shape[:-3]).reshape(-1, 1)
    zeros = jnp.zeros(values.shape, jnp.int32)
    seeds = zeros if key is None else jax.random.bits(key, values.shape, jnp.uint32)
    plan = executor.Plan(
        zeros, values, seeds.astype(jnp.uint32), jnp.broadcast_to(fill, 3), (op,), sampling
    )
    partners = None if partners is None else image_types.as_uint8_batch(partners)
    run = functools.partial(executor.execute, plan=plan, partners=partners)
    return image_types.on_uint8_batch(run, images)
