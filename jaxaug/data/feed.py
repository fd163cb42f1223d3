"""Serves a split to the device, as chunks of batches."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxaug.data.dataset import Split


class Chunk(NamedTuple):
    """Images on the device, and the rows of them that make each batch. Row -1 is padding."""

    images: UInt8[Array, "rows H W C"]
    labels: Int[Array, " rows"]
    batches: Int[Array, "steps B"]


class Feed:
    """A split that stays on the device as uint8. `put` copies arrays there."""

    def __init__(self, split: Split, batch_size: int, put: Callable[[Any], Any]) -> None:
        self.size, self.batch_size, self._put = len(split), batch_size, put
        self._images, self._labels = put((split.images, split.labels))

    def training(self, seed: int, start: int, steps: int) -> Iterable[Chunk]:
        return self._chunks(training_rows(self.size, self.batch_size, seed, start, steps))

    def evaluation(self) -> Iterable[Chunk]:
        return self._chunks(evaluation_rows(self.size, self.batch_size))

    def _chunks(self, batches: np.ndarray) -> list[Chunk]:
        return [Chunk(self._images, self._labels, self._put(batches))]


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
