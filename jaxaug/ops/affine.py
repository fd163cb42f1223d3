"""Affine warps that pick the same pixels as Pillow.

Pillow's nearest-neighbour warp steps through the source in 16.16 fixed point. Float coordinates
put up to 16% of the pixels elsewhere, so these do as it does.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from jaxaug._xla import from_stored, gather
from jaxaug.ops.indexing import Read
from jaxaug.spec import geometry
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


def _affine(whole: ArrayLike, rest: ArrayLike = 0.0) -> Affine:
    """Carries the rounded part of `rest` into `whole`."""
    fraction = jnp.broadcast_to(jnp.asarray(rest, jnp.float32), (2, 3))
    carry = jnp.floor(fraction + 0.5)
    return Affine(jnp.asarray(whole, jnp.int32) + carry.astype(jnp.int32), fraction - carry)


def _matrix(*rows: list[float]) -> np.ndarray:
    """Matrices are sums of constants like these: stacking traced scalars makes slow kernels."""
    return (np.array(rows) * ONE).astype(np.int32)


_IDENTITY = _matrix([1, 0, 0.5], [0, 1, 0.5])


def _along(*direction: list[float]) -> Callable[[Array, int, int], Affine]:
    """The warp whose matrix is the identity plus its value times a direction."""
    step = _matrix(*direction).astype(np.float32)
    return lambda value, height, width: _affine(_IDENTITY, jnp.clip(value, -_FAR, _FAR) * step)


shear_x = _along([0, 1, 0.5], [0, 0, 0])
shear_y = _along([0, 0, 0], [1, 0, 0.5])
translate_x = _along([0, 0, 1], [0, 0, 0])
translate_y = _along([0, 0, 0], [0, 0, 1])


def identity() -> Affine:
    return _affine(_IDENTITY)


def flip_left_right(value: Array, height: int, width: int) -> Affine:
    return _affine(_matrix([-1, 0, width - 0.5], [0, 1, 0.5]))


def flip_up_down(value: Array, height: int, width: int) -> Affine:
    return _affine(_matrix([1, 0, 0.5], [0, -1, height - 0.5]))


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
    cos, sin = gather(jnp.asarray(_CIRCLE_WHOLE), index)
    cos_rest, sin_rest = gather(jnp.asarray(_CIRCLE_REST), index)
    small = (degrees - nearest) * np.float32(np.pi / 180)
    sine, versine = small - small**3 / 6, small**2 / 2 - small**4 / 24
    full_cos, full_sin = cos + cos_rest, sin + sin_rest
    cos_rest -= full_cos * versine + full_sin * sine
    sin_rest += full_cos * sine - full_sin * versine

    # Twice the matrix, less the centre, has whole multiples of the cosine and the sine.
    by_cos = np.array([[2, 0, 1 - width], [0, 2, 1 - height]], np.int32)
    by_sin = np.array([[0, -2, height - 1], [2, 0, 1 - width]], np.int32)
    twice = cos * by_cos + sin * by_sin
    twice_rest = cos_rest * by_cos + sin_rest * by_sin + (twice & 1)
    return _affine(_matrix([0, 0, width / 2], [0, 0, height / 2]) + (twice >> 1), twice_rest / 2)


def merged(parts: tuple[str, ...], values: Float[Array, " G"], height: int, width: int) -> Affine:
    """The one matrix of a policy's warp, in which each part has a value."""
    a, b, c, d, e, f = geometry.matrix(zip(parts, values, strict=True), height, width, jnp)
    entries = (a, b, c + (a + b) / 2, d, e, f + (d + e) / 2)
    places = np.eye(6, dtype=np.float32).reshape(6, 2, 3) * ONE
    return _affine(
        0, sum(jnp.clip(x, -_FAR, _FAR) * at for x, at in zip(entries, places, strict=True))
    )


def warp(
    image: Shaped[Array, "H W C"],
    matrix: Affine,
    fill: Shaped[Array, " C"] | None,
    sampling: Sampling,
    read: Read = gather,
) -> Shaped[Array, "H W C"]:
    """Without a `fill`, the image is reflected at its borders."""
    if sampling == "nearest":
        return _nearest(image, matrix, fill, read)
    return _interpolated(image, matrix, fill, read, *_KERNELS[sampling])


def _coordinates(whole: Int[Array, " 3"], height: int, width: int) -> Int[Array, "H W"]:
    def along(step: Array, count: int) -> Array:
        at = jnp.arange(count, dtype=jnp.int32)
        overflows = at * jnp.abs(step).astype(jnp.float32) > _FAR * ONE
        return jnp.where(overflows, _FAR * ONE, at * step)

    return along(whole[0], width)[None, :] + along(whole[1], height)[:, None] + whole[2]


def _inside(x: Array, y: Array, height: int, width: int) -> Bool[Array, "H W"]:
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def _reflected(x: Array, y: Array, height: int, width: int) -> Int[Array, "H W"]:
    return geometry.mirrored(y, height) * width + geometry.mirrored(x, width)


def _nearest(image: Array, matrix: Affine, fill: Array | None, read: Read) -> Array:
    height, width, channels = image.shape
    x, y = (_coordinates(row, height, width) >> 16 for row in matrix.whole)
    if fill is None:
        return from_stored(
            read, image, image.reshape(-1, channels), _reflected(x, y, height, width)
        )
    index = jnp.where(_inside(x, y, height, width), y * width + x, height * width)
    pixels = jnp.concatenate([image.reshape(-1, channels), fill[None]])
    return from_stored(read, image, pixels, index)


def _linear(v: list[Array], t: Array) -> Array:
    return v[0] + (v[1] - v[0]) * t


def _cubic(v: list[Array], t: Array) -> Array:
    """The Keys cubic with a = -1, which is the one that Pillow's warps use."""
    third = v[1] - v[0] + v[3] - v[2]
    return v[1] + t * (v[2] - v[0] + t * (v[0] - v[1] - third + t * third))


_KERNELS = {"bilinear": ((0, 1), _linear), "bicubic": ((-1, 0, 1, 2), _cubic)}


def _interpolated(
    image: Array,
    matrix: Affine,
    fill: Array | None,
    read: Read,
    taps: tuple[int, ...],
    kernel: Callable,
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

    def mixed(tap: Callable[[int, int], Array], tx: Array, ty: Array) -> Array:
        lines = [kernel([tap(dx, dy).astype(jnp.float32) for dx in taps], tx) for dy in taps]
        return jnp.clip(kernel(lines, ty), 0, 255).astype(image.dtype)

    def reflecting(pixels: Array, xs: dict, ys: dict, tx: Array, ty: Array) -> Array:
        return mixed(lambda dx, dy: read(pixels, ys[dy] + xs[dx]), tx, ty)

    def filling(padded: Array, first: Array, tx: Array, ty: Array, inside: Array) -> Array:
        value = mixed(lambda dx, dy: read(padded, first + dy * (width + 4) + dx), tx, ty)
        return jnp.where(inside[..., None], value, jnp.asarray(fill))

    if fill is None:
        xs = {dx: geometry.mirrored(x + dx, width) for dx in taps}
        ys = {dy: geometry.mirrored(y + dy, height) * width for dy in taps}
        return from_stored(reflecting, image, image.reshape(-1, channels), xs, ys, tx, ty)
    # With the edges repeated, every tap is a fixed distance from the first.
    padded = jnp.pad(image, ((2, 2), (2, 2), (0, 0)), mode="edge").reshape(-1, channels)
    inside = _inside(in_x, in_y, height, width)
    first = jnp.where(inside, (y + 2) * (width + 4) + x + 2, width + 5)
    return from_stored(filling, image, padded, first, tx, ty, inside)
