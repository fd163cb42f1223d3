"""3×3 layers by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv 1509.09308), on a CPU.

A 6×6 tile of the image and the filter are each mapped to 36 points, at which they only multiply.
That gives 4×4 outputs for 36 products in place of 144. Results differ from the direct sum by a
few millionths of their scale.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxaug._xla.arrays import from_stored
from jaxaug._xla.convolutions.blocks import Padding, in_blocks, padded, summed_in_blocks

_SIDE, _TAPS = 4, 3
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # And infinity. ±1 and ±2 would round worse.
# What mapping to and from the points takes, in multiplications of a matrix product.
_COST_OF_A_TILES_CHANNEL, _COST_OF_A_FILTER = 800, 1000


def _at_points(terms: int) -> np.ndarray:
    """Maps a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OUTPUT = _at_points(_SIDE).astype(np.float32)
_FILTER = np.kron(_at_points(_TAPS), _at_points(_TAPS)).astype(np.float32)
_IMAGE = np.linalg.inv(_at_points(_SIDE + _TAPS - 1)).T.astype(np.float32)


def cost(inputs: int, result: tuple[int, ...]) -> float:
    """The time of a layer with so many input channels and this result, over the direct sum's."""
    batch, height, width, outputs = result
    tiles, filters = batch * _tiles(height) * _tiles(width), inputs * outputs
    each = len(_FILTER) * filters + _COST_OF_A_TILES_CHANNEL * (inputs + outputs)
    direct = batch * height * width * _TAPS**2 * filters
    return (tiles * each + _COST_OF_A_FILTER * filters) / max(direct, 1)


def convolve(
    padding: Padding, images: Float[Array, "B H W C"], filters: Float[Array, "3 3 C O"]
) -> Float[Array, "B h w O"]:
    height, width = _result_size(padding, images)
    at_points = jnp.tensordot(_FILTER, filters.swapaxes(0, 1).reshape(-1, *filters.shape[2:]), 1)

    def block(x: Array) -> Array:
        products = _images_at_points(padding, x) @ at_points
        tiled = products.reshape(-1, len(x), _tiles(height), _tiles(width), filters.shape[3])
        return _from_points(tiled)[:, :height, :width]

    return in_blocks(block, images, _least_block(height, width, filters.shape[3]))


def weight_gradient(
    padding: Padding, images: Float[Array, "B H W C"], errors: Float[Array, "B h w O"]
) -> Float[Array, "3 3 C O"]:
    def block(x: Array, e: Array) -> Array:
        x, e = _images_at_points(padding, x), _to_points(_OUTPUT, ((0, 0), (0, 0)), e)
        return jnp.einsum("ptc,pto->pco", x, e)

    total = summed_in_blocks(block, images, errors, _least_block(*errors.shape[1:]))
    return jnp.tensordot(_FILTER.T, total, 1).reshape(_TAPS, _TAPS, *total.shape[1:]).swapaxes(0, 1)


def _tiles(side: int) -> int:
    return -(-side // _SIDE)


def _least_block(height: int, width: int, outputs: int) -> int:
    """Enough images that their tiles outweigh the filters, which every block goes through."""
    return outputs // (_tiles(height) * _tiles(width))


def _result_size(padding: Padding, x: Array, taps: int = _TAPS) -> list[int]:
    return [side + sum(own) - taps + 1 for side, own in zip(x.shape[1:3], padding, strict=True)]


def _to_points(
    matrix: np.ndarray, padding: Padding, x: Float[Array, "B H W C"]
) -> Float[Array, "36 tiles C"]:
    """Maps the rows of each tile and then its columns, so a point is numbered column first."""
    sizes = _result_size(padding, x, taps=matrix.shape[1] - _SIDE + 1)
    whole = [(low, high + -size % _SIDE) for (low, high), size in zip(padding, sizes, strict=True)]
    x = padded(x, *whole)
    for size, axis in zip(sizes, (1, 3), strict=True):
        shape = (len(matrix), *x.shape[:axis], _tiles(size), *x.shape[axis + 1 :])
        mixed = functools.partial(_mixed, matrix, axis, _SIDE, 0)
        x = from_stored(mixed, lax.full_like(x, 0, shape=shape), x)
    return x.reshape(len(_FILTER), -1, x.shape[-1])


_images_at_points = jax.jit(functools.partial(_to_points, _IMAGE), static_argnums=0)


def _from_points(products: Float[Array, "36 B rows columns O"]) -> Float[Array, "B H W O"]:
    _, batch, rows, columns, outputs = products.shape
    mixed = functools.partial(_mixed, _OUTPUT.T, 0, len(_OUTPUT), 2)
    across = mixed(products.reshape(len(_OUTPUT), -1, outputs))
    across = across.reshape(len(_OUTPUT), batch * rows, -1)
    like = lax.full_like(across, 0, shape=(1, batch * rows, _SIDE, across.shape[2]))
    return from_stored(mixed, like, across).reshape(batch, rows * _SIDE, columns * _SIDE, outputs)


def _mixed(matrix: np.ndarray, axis: int, step: int, new_axis: int, x: Array) -> Array:
    """The matrix times windows along `axis` that are `step` apart, as one pass over the result."""
    x, terms = lax.expand_dims(x, [new_axis]), matrix.shape[1]
    axis += axis >= new_axis
    span = x.shape[axis] - terms + 1
    views = (lax.slice_in_dim(x, i, i + span, step, axis) for i in range(terms))
    weights = np.expand_dims(matrix.T, [1 + other for other in range(x.ndim) if other != new_axis])
    return functools.reduce(lax.add, map(lax.mul, weights, views))
