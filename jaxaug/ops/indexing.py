"""The three things that ops do by index, each in two ways that give the same numbers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped, UInt8

from jaxaug._xla import from_stored, gather, one_hot

Image = UInt8[Array, "H W C"]
Table = UInt8[Array, "256 C"]
Counts = Int[Array, "256 C"]
Read = Callable[[Shaped[Array, "R C"], Int[Array, "H W"]], Shaped[Array, "H W C"]]


class Indexing(NamedTuple):
    read: Read
    """A warp's `pixels[index]`."""
    look_up: Callable[[Table, Image], Image]
    histogram: Callable[[Image, Bool[Array, ""] | bool], Counts]
    """Of each channel. It may return anything where its second argument, `wanted`, is false."""


def _gathered(table: Table, image: Image) -> Image:
    def read(flat: Array) -> Array:
        return gather(flat, _bins(image))

    return from_stored(read, image, table.ravel())


def _scattered(image: Image, wanted: Array | bool) -> Counts:
    size = 256 * image.shape[2]
    bins = jnp.where(wanted, _bins(image), size).ravel()
    counts = jnp.zeros(size, jnp.int32).at[bins].add(1, mode="drop", wrap_negative_indices=False)
    return counts.reshape(256, -1)


def _bins(image: Image) -> Int[Array, "H W C"]:
    channels = image.shape[2]
    return image.astype(jnp.int32) * channels + jnp.arange(channels, dtype=jnp.int32)


def _look_up_by_products(table: Table, image: Image) -> Image:
    def channel(column: Array, levels: Array) -> Array:
        return one_hot.gather(column[:, None], levels)[..., 0]

    return jax.vmap(channel, (1, 2), 2)(table, image)


def _count_by_products(image: Image, wanted: Array | bool) -> Counts:
    return jax.vmap(one_hot.histogram, 1, 1)(image.reshape(-1, image.shape[2]))


DIRECT = Indexing(gather, _gathered, _scattered)
BY_PRODUCTS = Indexing(one_hot.gather, _look_up_by_products, _count_by_products)
