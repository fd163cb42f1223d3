"""Turns the images that users hold into the executor's uint8 batches, and back."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped, UInt8

from jaxaug.errors import InputError
from jaxaug.spec.units import MAX_SIDE

_SLACK = 0.5 / 255  # A float this far outside 0..1 still rounds to a level.


def checked(images: Any) -> Any:
    """Refuses anything but images. An array that is not being traced has its values checked too."""
    if not isinstance(images, jax.Array | np.ndarray):
        images = np.asarray(images)
    shape = images.shape
    if len(shape) < 3 or shape[-1] not in (1, 3):
        raise InputError(
            f"Images are [..., height, width, channels] with 1 or 3 channels, got {shape}. "
            "Add a channel axis to a grey image, or move the channels last."
        )
    if not (1 <= shape[-3] <= MAX_SIDE and 1 <= shape[-2] <= MAX_SIDE):
        raise InputError(f"An image's sides are 1 to {MAX_SIDE} pixels, got {shape[-3:-1]}.")
    if images.dtype == np.uint8:
        return images
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"Images are uint8, or floats from 0 to 1, got {images.dtype}.")
    if images.size and not isinstance(images, jax.core.Tracer):
        with jax.ensure_compile_time_eval():
            low, high = float(images.min()), float(images.max())
        if not -_SLACK <= low <= high <= 1 + _SLACK:
            raise InputError(
                f"Float images lie in 0..1, got {low:.3g}..{high:.3g}. Augment before normalising."
            )
    return images


def as_uint8_batch(images: Shaped[Array, "*batch H W C"]) -> UInt8[Array, "B H W C"]:
    if images.dtype != jnp.uint8:
        images = jnp.round(images.astype(jnp.float32) * 255).astype(jnp.uint8)
    return images.reshape(-1, *images.shape[-3:])


def on_uint8_batch(
    function: Callable[[UInt8[Array, "B H W C"]], UInt8[Array, "B H W C"]],
    images: Shaped[Array, "*batch H W C"],
) -> Shaped[Array, "*batch H W C"]:
    """Calls `function` on images of any type and batch shape, and returns the same.

    Compiled code cannot raise, so a float image outside 0..1 comes back as NaN, never clipped.
    """
    result = function(as_uint8_batch(images)).reshape(images.shape)
    if images.dtype == jnp.uint8:
        return result
    in_range = ((images >= -_SLACK) & (images <= 1 + _SLACK)).all(axis=(-3, -2, -1), keepdims=True)
    return jnp.where(in_range, result / jnp.float32(255), jnp.nan).astype(images.dtype)
