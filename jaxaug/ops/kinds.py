"""The four kinds of op, and the registry.

An op is defined once, as one of these. Its `apply` is what a CPU runs on the image that drew it.
Its parts (a matrix, a curve, a base image) are what an accelerator folds into one warp, one
look-up table and one blend for the whole batch.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt8, UInt32

from jaxaug._xla import from_stored, gather
from jaxaug.ops import affine
from jaxaug.spec.policy import Sampling

Image = UInt8[Array, "H W C"]
Scalar = Float[Array, ""]
Levels = Int[Array, "*pixels C"]


@dataclasses.dataclass(frozen=True)
class Draw:
    """All that an op may use besides the image."""

    value: Scalar
    seed: UInt32[Array, ""]
    fill: Shaped[Array, " C"]
    sampling: Sampling
    partner: Image | None = None

    @property
    def key(self) -> jax.Array:
        return jax.random.key(self.seed)


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    name: str

    def apply(self, image: Image, draw: Draw) -> Image:
        raise NotImplementedError

    @property
    def moves_pixels(self) -> bool:
        """Whether a segmentation mask has to follow."""
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return registered, (self.name,)


@dataclasses.dataclass(frozen=True, eq=False)
class Warp(Op):
    """Resamples the image through `matrix(value, height, width)`."""

    matrix: Callable[[Scalar, int, int], affine.Affine]

    def apply(self, image: Image, draw: Draw) -> Image:
        matrix = self.matrix(draw.value, image.shape[0], image.shape[1])
        return affine.warp(image, matrix, draw.fill, draw.sampling)

    @property
    def moves_pixels(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, eq=False)
class Tone(Op):
    """Maps each level through `curve(levels, value, measure(image, wanted))`.

    A measure may skip its work, and return anything of the right shape, where `wanted` is false.
    """

    curve: Callable[[Levels, Scalar, Any], Levels]
    measure: Callable[[Image, Bool[Array, ""] | bool], Any] = lambda image, wanted: None
    costly: bool = False
    """Whether looking a level up is cheaper than computing its curve."""

    def table(self, image: Image, value: Scalar, wanted: Any = True) -> UInt8[Array, "256 C"]:
        ramp = jnp.broadcast_to(jnp.arange(256, dtype=jnp.uint8)[:, None], (256, image.shape[2]))
        return self.curve(ramp, value, self.measure(image, wanted)).astype(jnp.uint8)

    def apply(self, image: Image, draw: Draw) -> Image:
        if self.costly:
            return look_up(self.table(image, draw.value), image)
        levels = self.curve(image, draw.value, self.measure(image, True))
        return levels.astype(jnp.uint8)


@dataclasses.dataclass(frozen=True, eq=False)
class Blend(Op):
    """Moves from `base(image)`, at value 0, to the image, at value 1, and on past it."""

    base: Callable[[Image], Int[Array, "H W #C"]]

    def apply(self, image: Image, draw: Draw) -> Image:
        def mix(base: Array) -> Array:
            return blend(base, image, draw.value).astype(jnp.uint8)

        return from_stored(mix, image, self.base(image).astype(jnp.uint8))


@dataclasses.dataclass(frozen=True, eq=False)
class General(Op):
    """Any function of the image. An accelerator runs it on the whole batch, then selects."""

    function: Callable[[Image, Draw], Image]
    geometric: bool = False
    needs_partner: bool = False

    def apply(self, image: Image, draw: Draw) -> Image:
        return self.function(image, draw)

    @property
    def moves_pixels(self) -> bool:
        return self.geometric


def look_up(table: UInt8[Array, "256 C"], image: Image) -> Image:
    channels = table.shape[1]

    def read(flat: Array) -> Array:
        return gather(
            flat, image.astype(jnp.int32) * channels + jnp.arange(channels, dtype=jnp.int32)
        )

    return from_stored(read, image, table.ravel())


def blend(base: Shaped[Array, "..."], image: Shaped[Array, "..."], factor: Scalar) -> Levels:
    """Pillow's `Image.blend` up to 13.0: in float32, rounded down, and clipped to 0..255."""
    base = base.astype(jnp.float32)
    # The bound changes no result. It keeps the compiler from fusing the product with the sum,
    # which rounds otherwise, and which it does in some programs and not in others.
    mixed = jnp.floor(base + jnp.minimum(factor * (image.astype(jnp.float32) - base), 256))
    # Adding 1.5 × 2**23 leaves the integer in the low bits. A plain cast saturates and checks for
    # NaN, which doubles the time of the whole op on a CPU.
    bits = jax.lax.bitcast_convert_type(mixed + jnp.float32(12582912), jnp.int32)
    return jnp.clip(bits - 0x4B400000, 0, 255)


REGISTRY: dict[str, Op] = {}


def add(*ops: Op) -> None:
    REGISTRY.update({op.name: op for op in ops})


def registered(name: str) -> Op:
    return REGISTRY[name]
