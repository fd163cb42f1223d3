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
from jaxtyping import Array, Float, Int, Shaped, UInt32

from jaxaug._xla import from_stored
from jaxaug.ops import affine
from jaxaug.ops.indexing import DIRECT, Counts, Image, Table
from jaxaug.spec.policy import Sampling

Scalar = Float[Array, ""]
Levels = Int[Array, "*pixels C"]
Histogram = Callable[[Image], Counts]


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
    """Maps each level through `curve(levels, value, measure(image, histogram))`.

    A measure that counts levels calls `histogram(image)`, which each form does in its own way.
    """

    curve: Callable[[Levels, Scalar, Any], Levels]
    measure: Callable[[Image, Histogram], Any] = lambda image, histogram: None
    costly: bool = False
    """Whether looking a level up is cheaper than computing its curve."""

    def table(self, image: Image, value: Scalar, histogram: Histogram) -> Table:
        ramp = jnp.broadcast_to(jnp.arange(256, dtype=jnp.uint8)[:, None], (256, image.shape[2]))
        return self.curve(ramp, value, self.measure(image, histogram)).astype(jnp.uint8)

    def apply(self, image: Image, draw: Draw) -> Image:
        def histogram(image: Image) -> Counts:
            return DIRECT.histogram(image, True)

        if self.costly:
            return DIRECT.look_up(self.table(image, draw.value, histogram), image)
        levels = self.curve(image, draw.value, self.measure(image, histogram))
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
