"""Serves a split to the device, as chunks of batches."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxaug.data import stream
from jaxaug.data.dataset import Split
from jaxaug.data.shares import InShares, Shares, Whole
from jaxaug.devices import cluster
from jaxaug.devices.replicas import Placement


class Chunk(NamedTuple):
    """Images on the device, and the rows of them that make each batch. Row -1 is padding.

    Replicas share the batches, unless there is an axis N that gives each its own.
    `shares.gather(images, rows)` gives a batch's images, however they are held.
    """

    images: UInt8[Array, "rows H W C"] | Shares
    labels: Int[Array, " rows"]
    batches: Int[Array, "steps *N B"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """B, H and W."""
        return self.batches.shape[-1], *self.images.shape[1:3]

    def of(self, replica: Int[Array, ""]) -> "Chunk":
        return self if self.batches.ndim == 2 else self._replace(batches=self.batches[:, replica])


Subsets = Int[np.ndarray, "N rows"]
"""For each replica, the rows of a split that it sees."""


class Feed:
    """A split that stays on the device as uint8, or that streams to it. `put` copies arrays there.

    Both give the same batches. Replicas share each chunk, so an image is decoded once for all.
    If `balanced`, training and samples draw every class equally often; evaluation is as ever.
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        put: Callable[[Any], Any],
        streams: bool,
        scored_at_once: int | None = None,
        balanced: bool = False,
    ) -> None:
        self._at_once, self._balanced = scored_at_once or batch_size, balanced
        self._split, self._batch_size, self._put = split, batch_size, put
        self.streams = streams or not isinstance(split.images, np.ndarray)
        self._sharing: Placement | None = None

    def shared_by(self, placement: Placement) -> "Feed":
        """From now on, streams to each of these devices only its share of every batch."""
        self._sharing = placement if placement.split > 1 or not cluster.is_alone() else None
        return self

    def training(
        self, seed: int, start: int, steps: int, subsets: Subsets | None = None
    ) -> Iterable[Chunk]:
        labels = self._split.labels
        if subsets is None:
            batches = self._drawn(labels, self._batch_size, seed, start, steps)
        else:
            each = [
                own[self._drawn(labels[own], self._batch_size, seed, start, steps)]
                for own in subsets
            ]
            batches = np.stack(each, axis=1).astype(np.int32)
        return self._chunks(batches, (seed, start * batches[0].size))

    def evaluation(self, subsets: Subsets | None = None) -> Iterable[Chunk]:
        size = len(self._split) if subsets is None else subsets.shape[1]
        return self._chunks(_within(subsets, evaluation_rows(size, self._at_once)), None)

    def thinned(self, count: int) -> Iterable[Chunk]:
        """`evaluation` of `count` evenly spaced images, padded so as to share its compiled code."""
        size = len(self._split)
        batches, count = evaluation_rows(size, self._at_once), min(count, size)
        rows = np.full(batches.size, -1, np.int32)
        rows[:count] = np.arange(count) * size // count
        needed = -(-count // batches.shape[1]) if self.streams else None
        return self._chunks(rows.reshape(batches.shape)[:needed], None)

    def sample(self, seed: int, index: int, count: int) -> Iterable[Chunk]:
        """The `index`th draw of about `count` images, or of all there are, in equal batches."""
        count = min(count, len(self._split))
        steps = -(-count // self._at_once)
        batches = self._drawn(self._split.labels, count // steps, seed, index * steps, steps)
        return self._chunks(batches, None)

    def _drawn(self, labels: np.ndarray, batch: int, seed: int, start: int, steps: int) -> Any:
        classes = labels if self._balanced else None
        return training_rows(len(labels), batch, seed, start, steps, classes)

    @functools.cached_property
    def _resident(self) -> tuple[Array, Array]:
        return self._put((self._split.images, self._split.labels))

    def _chunks(self, batches: np.ndarray, crops: tuple[int, int] | None) -> Iterable[Chunk]:
        if self.streams:
            return self._streamed(batches, crops)
        return [Chunk(*self._resident, self._put(batches))]

    def _streamed(self, batches: np.ndarray, crops: tuple[int, int] | None) -> Iterator[Chunk]:
        images, rows, batch = self._split.images, batches.ravel(), batches[0].size
        size = batch * stream.steps_per_chunk(len(batches), batch * math.prod(images.shape[1:]))
        chunks = [range(len(rows))[start:][:size] for start in range(0, len(rows), size)]
        layouts = {
            count: InShares(self._sharing, count, batches.shape[-1])
            if self._sharing
            else Whole(self._put, count)
            for count in set(map(len, chunks))
        }
        parts = [layouts[len(chunk)].to_read(chunk.start) for chunk in chunks]
        for chunk, pixels in zip(chunks, stream.decoded(images, rows, parts, crops), strict=True):
            own = rows[chunk.start : chunk.stop]
            places = np.where(own < 0, -1, np.arange(len(own), dtype=np.int32))
            places = places.reshape(-1, *batches.shape[1:])
            placed = layouts[len(chunk)].placed(pixels)
            yield Chunk(placed, *self._put((self._split.labels[own], places)))


def _within(subsets: Subsets | None, batches: np.ndarray) -> np.ndarray:
    if subsets is None:
        return batches
    return np.where(batches < 0, -1, subsets[:, batches]).swapaxes(0, 1).astype(np.int32)


def training_rows(
    size: int, batch: int, seed: int, start: int, steps: int, classes: np.ndarray | None = None
) -> np.ndarray:
    """The batches of steps `start` to `start + steps`. They depend on nothing that came before.

    Each epoch is a new shuffle, less the images that do not fill a batch. Given each image's
    class, an epoch has equally many of each: small classes repeat, and large ones are sampled.
    """
    each = size // batch
    epochs = range(start // each, (start + steps - 1) // each + 1)
    rngs = (np.random.RandomState([seed, epoch]) for epoch in epochs)
    orders = [
        rng.permutation(size if classes is None else _evened(classes, rng))[: each * batch]
        for rng in rngs
    ]
    return np.concatenate(orders).astype(np.int32).reshape(-1, batch)[start % each :][:steps]


def _evened(classes: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """At least as many rows as there are, with equally many of each class."""
    rows, sizes = np.argsort(classes, kind="stable"), np.unique(classes, return_counts=True)[1]
    members, each = np.split(rows, np.cumsum(sizes)[:-1]), -(-len(classes) // len(sizes))
    return np.concatenate([np.resize(rng.permutation(own), each) for own in members])


def evaluation_rows(size: int, batch: int) -> np.ndarray:
    """Batches of about equal size, a round number that devices can divide, padded with -1."""
    steps, unit = -(-size // batch), math.gcd(batch, 16)
    rows = np.arange(steps * unit * -(-size // (steps * unit)), dtype=np.int32)
    return np.where(rows < size, rows, -1).reshape(steps, -1)


def spaced_sample(images: Any) -> UInt8[np.ndarray, "n H W C"]:
    """Evenly spaced images, with about four million pixels in all: enough for any statistic."""
    count = min(len(images), max(64, (1 << 22) // math.prod(images.shape[1:3])))
    return np.asarray(images[np.linspace(0, len(images) - 1, count).astype(int)])
