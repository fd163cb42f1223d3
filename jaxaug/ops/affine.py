"""Affine warps that pick the same pixels as Pillow.

Pillow's nearest-neighbour warp steps through the source in 16.16 fixed point. Float coordinates
put up to 16% of the pixels elsewhere, so these do as it does.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxaug.ops.backend import from_stored, take
from jaxaug.spec.policy import Sampling
from jaxaug.spec.units import MAX_SIDE

ONE = 1 << 16
_FAR = 2 * MAX_SIDE  # A shift this long leaves any image, and cannot overflow.


class Affine(NamedTuple):
    """Where the centre of output pixel (x, y) reads: `[x', y'] = M @ [x, y, 1]`.

    `whole + rest` is M in units of 1/65536. `whole` alone is Pillow's fixed-point matrix.
    """

    whole: Int[Array, "2 3"]
    rest: Float[Array, "2 3"]


def _affine(whole: list[list], rest: list[list]) -> Affine:
    """Carries the rounded part of `rest` into `whole`."""
    fraction = jnp.array(rest, jnp.float32)
    carry = jnp.floor(fraction + 0.5)
    return Affine(jnp.array(whole, jnp.int32) + carry.astype(jnp.int32), fraction - carry)


def _near_identity(xy: Array | float = 0, yx: Array | float = 0, **shift: Array) -> Affine:
    dx, dy = shift.get("dx", 0), shift.get("dy", 0)
    rest = jnp.clip(jnp.array([[0, xy, xy / 2 + dx], [yx, 0, yx / 2 + dy]]), -_FAR, _FAR) * ONE
    return _affine([[ONE, 0, ONE // 2], [0, ONE, ONE // 2]], rest)  # type: ignore[arg-type]


def identity() -> Affine:
    return _near_identity()


def shear_x(value: Array, height: int, width: int) -> Affine:
    return _near_identity(xy=value)


def shear_y(value: Array, height: int, width: int) -> Affine:
    return _near_identity(yx=value)


def translate_x(value: Array, height: int, width: int) -> Affine:
    return _near_identity(dx=value)


def translate_y(value: Array, height: int, width: int) -> Affine:
    return _near_identity(dy=value)


def flip_left_right(value: Array, height: int, width: int) -> Affine:
    return _affine([[-ONE, 0, width * ONE - ONE // 2], [0, ONE, ONE // 2]], [[0] * 3] * 2)


def flip_up_down(value: Array, height: int, width: int) -> Affine:
    return _affine([[ONE, 0, ONE // 2], [0, -ONE, height * ONE - ONE // 2]], [[0] * 3] * 2)


_RADIANS = np.radians(np.arange(360))
_UNIT_CIRCLE = np.stack([np.cos(_RADIANS), np.sin(_RADIANS)], axis=1) * ONE
_CIRCLE_WHOLE = np.round(_UNIT_CIRCLE).astype(np.int32)
_CIRCLE_REST = (_UNIT_CIRCLE - _CIRCLE_WHOLE).astype(np.float32)


def rotate(degrees: Array, height: int, width: int) -> Affine:
    """Turns anticlockwise about the centre.

    A float32 cosine is too coarse: one unit of error in the offset moves a whole diagonal at 45°.
    Whole degrees come from a float64 table, and only the small remainder is computed here.
    """
    nearest = jnp.round(degrees)
    index = jnp.mod(nearest, 360).astype(jnp.int32)
    cos, sin = take(jnp.asarray(_CIRCLE_WHOLE), index)
    cos_rest, sin_rest = take(jnp.asarray(_CIRCLE_REST), index)
    small = (degrees - nearest) * np.float32(np.pi / 180)
    sine, versine = small - small**3 / 6, small**2 / 2 - small**4 / 24
    full_cos, full_sin = cos + cos_rest, sin + sin_rest
    cos_rest -= full_cos * versine + full_sin * sine
    sin_rest += full_cos * sine - full_sin * versine

    def row(a: Array, b: Array, a_rest: Array, b_rest: Array, side: int) -> tuple[list, list]:
        twice = a * (1 - width) + b * (1 - height)
        twice_rest = a_rest * (1 - width) + b_rest * (1 - height) + (twice & 1)
        return [a, b, side * (ONE // 2) + (twice >> 1)], [a_rest, b_rest, twice_rest / 2]

    across = row(cos, -sin, cos_rest, -sin_rest, width)
    down = row(sin, cos, sin_rest, cos_rest, height)
    return _affine([across[0], down[0]], [across[1], down[1]])


def warp(
    image: Shaped[Array, "H W C"], matrix: Affine, fill: Shaped[Array, " C"], sampling: Sampling
) -> Shaped[Array, "H W C"]:
    if sampling == "nearest":
        return _nearest(image, matrix, fill)
    return _interpolated(image, matrix, fill, *_KERNELS[sampling])


def _coordinates(whole: Int[Array, " 3"], height: int, width: int) -> Int[Array, "H W"]:
    def along(step: Array, count: int) -> Array:
        at = jnp.arange(count, dtype=jnp.int32)
        overflows = at * jnp.abs(step).astype(jnp.float32) > _FAR * ONE
        return jnp.where(overflows, _FAR * ONE, at * step)

    return along(whole[0], width)[None, :] + along(whole[1], height)[:, None] + whole[2]


def _inside(x: Array, y: Array, height: int, width: int) -> Bool[Array, "H W"]:
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def _nearest(image: Array, matrix: Affine, fill: Array) -> Array:
    height, width, channels = image.shape
    x, y = (_coordinates(row, height, width) >> 16 for row in matrix.whole)
    index = jnp.where(_inside(x, y, height, width), y * width + x, height * width)
    pixels = jnp.concatenate([image.reshape(-1, channels), fill[None]])
    return from_stored(take, image, pixels, index)


def _linear(v: list[Array], t: Array) -> Array:
    return v[0] + (v[1] - v[0]) * t


def _cubic(v: list[Array], t: Array) -> Array:
    """The Keys cubic with a = -1, which is the one that Pillow's warps use."""
    third = v[1] - v[0] + v[3] - v[2]
    return v[1] + t * (v[2] - v[0] + t * (v[0] - v[1] - third + t * third))


_KERNELS = {"bilinear": ((0, 1), _linear), "bicubic": ((-1, 0, 1, 2), _cubic)}


def _interpolated(
    image: Array, matrix: Affine, fill: Array, taps: tuple[int, ...], kernel: Callable
) -> Array:
    height, width, channels = image.shape
    columns, rows = jnp.arange(width)[None, :], jnp.arange(height)[:, None]

    def locate(whole: Array, rest: Array) -> tuple[Array, Array, Array]:
        """The pixel that holds the point, the pixel centre before it, and how far past that."""
        fixed = _coordinates(whole, height, width)
        within = ((fixed & (ONE - 1)) + rest[0] * columns + rest[1] * rows + rest[2]) / ONE
        before = jnp.floor(within - 0.5)
        pixel = fixed >> 16
        holder = pixel + jnp.floor(within).astype(jnp.int32)
        return holder, pixel + before.astype(jnp.int32), (within - 0.5 - before)[..., None]

    (in_x, x, tx), (in_y, y, ty) = map(locate, matrix.whole, matrix.rest)
    # With the edges repeated, every tap is a fixed distance from the first.
    padded = jnp.pad(image, ((2, 2), (2, 2), (0, 0)), mode="edge").reshape(-1, channels)
    inside = _inside(in_x, in_y, height, width)
    first = jnp.where(inside, (y + 2) * (width + 4) + x + 2, width + 5)

    def sample(padded: Array, first: Array, tx: Array, ty: Array, inside: Array) -> Array:
        def line(dy: int) -> Array:
            row = first + dy * (width + 4)
            return kernel([take(padded, row + dx).astype(jnp.float32) for dx in taps], tx)

        value = jnp.clip(kernel([line(dy) for dy in taps], ty), 0, 255).astype(image.dtype)
        return jnp.where(inside[..., None], value, fill)

    return from_stored(sample, image, padded, first, tx, ty, inside)
