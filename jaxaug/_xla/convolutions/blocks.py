"""Works through a batch a few images at a time, so that what is made of them stays in cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

Padding = tuple[tuple[int, int], ...]
_ELEMENTS = 1 << 17  # Of a block's larger operand.


def in_blocks(function: Callable[[Array], Array], images: Array, least: int = 1) -> Array:
    results = lax.map(function, *_blocks(least, images))
    return results.reshape(len(images), *results.shape[2:])


def summed_in_blocks(
    function: Callable[[Array, Array], Array], images: Array, errors: Array, least: int = 1
) -> Array:
    blocks, function = _blocks(least, images, errors), jax.jit(function)
    shapes = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in blocks]
    zeros = jnp.zeros_like(jax.eval_shape(function, *shapes))
    return lax.scan(lambda total, block: (total + function(*block), None), zeros, blocks)[0]


def padded(x: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    """Pads with zeros; a negative amount crops."""
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (*rows, 0), (*columns, 0), (0, 0, 0)])


def _blocks(least: int, *batches: Array) -> list[Array]:
    count = len(batches[0])
    most = max(1, least, _ELEMENTS * count // max(x.size for x in batches))
    size = max(n for n in range(1, min(most, count) + 1) if count % n == 0)
    return [x.reshape(-1, size, *x.shape[1:]) for x in batches]
