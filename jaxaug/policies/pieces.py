"""Runs a plan on a batch too large for the allocator to reuse, a few megabytes at a time.

glibc maps a result of over 32 MB afresh at every call, and its page faults take about as long as
the ops. Smaller results reuse memory, and NumPy asks for huge pages for the whole.
"""

import functools
import math
import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Shaped

from jaxaug.devices.hardware import on_accelerator
from jaxaug.ops.executor import Plan, execute
from jaxaug.ops.forms import Form
from jaxaug.ops.images import on_uint8_batch

LEAST_BYTES, PIECE_BYTES = 32 << 20, 4 << 20
_LEAST_IMAGES = 16  # Of a piece, which also works through one image that it throws away.
_ALIGNMENT = 64  # At which JAX adopts a NumPy array without copying it.


def are_faster(images: Any) -> bool:
    is_large = images.nbytes >= LEAST_BYTES and math.prod(images.shape[:-3]) > _LEAST_IMAGES
    return is_large and not on_accelerator() and is_on_the_host(images)


def is_on_the_host(array: Any) -> bool:
    """Whether an array has values, and no device that its results must stay on."""
    return not isinstance(array, jax.core.Tracer) and not getattr(array, "committed", False)


def executed(images: Any, plan: Plan, form: Form | None) -> Shaped[Array, "*batch H W C"]:
    pixels, plan = np.asarray(images).reshape(-1, *images.shape[-3:]), jax.device_get(plan)
    result = _aligned(pixels.shape, jax.dtypes.canonicalize_dtype(pixels.dtype))
    pieces = -(-len(pixels) // max(_LEAST_IMAGES, PIECE_BYTES // pixels[0].nbytes))
    size = -(-len(pixels) // pieces)
    for start in range(0, len(pixels), size):
        # All have one size, so as to compile once. The image before is SamplePairing's partner.
        rows, wanted = np.arange(start - 1, start + size) % len(pixels), result[start:][:size]
        done = _piece(pixels[rows], plan.per_image(operator.itemgetter(rows)), form)
        wanted[:] = np.asarray(done)[1:][: len(wanted)]
    return jax.device_put(result.reshape(images.shape), may_alias=True)


@functools.partial(jax.jit, static_argnums=2)
def _piece(images: Array, plan: Plan, form: Form | None) -> Array:
    return on_uint8_batch(lambda x: execute(x, plan, form=form), images)


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
