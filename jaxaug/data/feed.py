"""Serves a split to the device, as chunks of batches."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxaug.data import stream
from jaxaug.data.dataset import Split


class Chunk(NamedTuple):
    """Images on the device, and the rows of them that make each batch. Row -1 is padding."""

    images: UInt8[Array, "rows H W C"]
    labels: Int[Array, " rows"]
    batches: Int[Array, "steps B"]


class Feed:
    """A split that stays on the device as uint8, or that streams to it. `put` copies arrays there.

    Both give the same batches. Replicas share each chunk, so an image is decoded once for all.
    """

    def __init__(
        self, split: Split, batch_size: int, put: Callable[[Any], Any], streams: bool
    ) -> None:
        self._split, self._batch_size, self._put = split, batch_size, put
        self.streams = streams or not isinstance(split.images, np.ndarray)
        self._resident = None if self.streams else put((split.images, split.labels))

    def training(self, seed: int, start: int, steps: int) -> Iterable[Chunk]:
        batches = training_rows(len(self._split), self._batch_size, seed, start, steps)
        return self._chunks(batches, (seed, start * self._batch_size))

    def evaluation(self) -> Iterable[Chunk]:
        return self._chunks(evaluation_rows(len(self._split), self._batch_size), None)

    def _chunks(self, batches: np.ndarray, crops: tuple[int, int] | None) -> Iterable[Chunk]:
        if self._resident is None:
            return self._streamed(batches, crops)
        return [Chunk(*self._resident, batches=self._put(batches))]  # type: ignore[misc]

    def _streamed(self, batches: np.ndarray, crops: tuple[int, int] | None) -> Iterator[Chunk]:
        images, rows, batch = self._split.images, batches.ravel(), batches.shape[1]
        size = batch * stream.steps_per_chunk(len(batches), batch * math.prod(images.shape[1:]))
        for index, pixels in enumerate(stream.decoded(images, rows, size, crops)):
            own = rows[index * size :][:size]
            places = np.where(own < 0, -1, np.arange(len(own), dtype=np.int32)).reshape(-1, batch)
            yield self._put(Chunk(pixels, self._split.labels[own], places))  # type: ignore[arg-type]


def training_rows(size: int, batch: int, seed: int, start: int, steps: int) -> np.ndarray:
    """The batches of steps `start` to `start + steps`. They depend on nothing that came before.

    Each epoch is a new shuffle, less the images that do not fill a batch.
    """
    each = size // batch
    epochs = range(start // each, (start + steps - 1) // each + 1)
    orders = [np.random.RandomState([seed, e]).permutation(size)[: each * batch] for e in epochs]
    return np.concatenate(orders).astype(np.int32).reshape(-1, batch)[start % each :][:steps]


def evaluation_rows(size: int, batch: int) -> np.ndarray:
    steps = -(-size // batch)
    rows = np.arange(steps * -(-size // steps), dtype=np.int32)
    return np.where(rows < size, rows, -1).reshape(steps, -1)
