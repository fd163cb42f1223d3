"""Which images of a streamed chunk a host reads, and which of them each device holds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Int, UInt8

from jaxaug import _xla
from jaxaug.devices import cluster
from jaxaug.devices.replicas import Placement, by_batch
from jaxaug.trees import static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shares:
    """A chunk's images, batch after batch. Block d has device d's share of every batch."""

    blocks: UInt8[Array, "devices held H W C"]
    rows: int = static()
    batch: int = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, *self.blocks.shape[2:]

    @property
    def each(self) -> int:
        return -(-self.batch // len(self.blocks))

    def __getitem__(self, rows: Any) -> UInt8[Array, "*rows H W C"]:
        """Any rows, which may have to come from other devices."""
        number, column = divmod(rows, self.batch)
        return self.blocks[column // self.each, number * self.each + column % self.each]


def gather(array: Array | Shares, rows: Int[Array, " B"]) -> Array:
    """`array[rows]`, where the rows are one of a chunk's batches. No image leaves its device."""
    if not isinstance(array, Shares):
        return _xla.gather(array, rows)
    start = rows[0] // array.batch * array.each
    own = jax.lax.dynamic_slice_in_dim(array.blocks, start, array.each, axis=1)
    return by_batch(own.reshape(-1, *array.shape[1:])[: array.batch])


class Whole:
    """Each host reads a part of a chunk of `count` images, and every device gets all of it."""

    def __init__(self, put: Callable[[Any], Any], count: int) -> None:
        self._put, self._count = put, count

    def to_read(self, start: int) -> Int[np.ndarray, " own"]:
        """This host's places in a chunk that begins at `start`."""
        return start + np.arange(self._count)[cluster.share(self._count)]

    def placed(self, pixels: UInt8[np.ndarray, "own H W C"]) -> Any:
        return self._put(cluster.gathered(pixels, self._count))


class InShares:
    """As `Whole`, but a device gets only its share of each batch.

    One device of every group needs that share. Each is sent a part by its own host, and they pass
    the parts to each other, so an image is read and leaves a host only once.
    """

    def __init__(self, placement: Placement, count: int, batch: int) -> None:
        self._placement, self._count, self._batch = placement, count, batch
        split, places = placement.split, np.arange(count).reshape(-1, batch)
        by_device = _widened(places, split).reshape(len(places), split, -1).swapaxes(0, 1)
        self._places = _widened(by_device.reshape(split, -1), placement.groups)
        self._sent = placement.in_shares(thinly=True)
        self._own = self._sent.addressable_devices_indices_map(self._places.shape)

    def to_read(self, start: int) -> Int[np.ndarray, " own"]:
        places = np.concatenate([self._places[index][0] for index in self._own.values()])
        return np.where(places < 0, -1, start + places)

    def placed(self, pixels: UInt8[np.ndarray, "own H W C"]) -> Shares:
        parts = jax.device_put(np.split(pixels[None], len(self._own), axis=1), [*self._own])
        shape = (*self._places.shape, *pixels.shape[1:])
        blocks = jax.make_array_from_single_device_arrays(shape, self._sent, parts)
        if self._placement.groups > 1:
            blocks = _passed_on(blocks, self._placement.in_shares(thinly=False))
        return Shares(blocks, self._count, self._batch)


def _widened(places: np.ndarray, unit: int) -> np.ndarray:
    """Padded with -1 to a multiple of `unit` columns."""
    return np.pad(places, ((0, 0), (0, -places.shape[1] % unit)), constant_values=-1)


@functools.partial(jax.jit, static_argnums=1)
def _passed_on(blocks: Array, sharding: NamedSharding) -> Array:
    return jax.lax.with_sharding_constraint(blocks, sharding)
