"""Decodes the rows of a split through Grain, ahead of the device that trains on them."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int, UInt8

from jaxaug.data.pictures import Pictures
from jaxaug.devices import host

CHUNK_BYTES = 32 << 20
_PIECE = 8  # Images that one thread decodes at a time.


def steps_per_chunk(steps: int, batch_bytes: int) -> int:
    """As many as fit, or a little fewer if that divides `steps`: each size is compiled apart."""
    most = min(steps, max(1, CHUNK_BYTES // batch_bytes))
    return next((size for size in range(most, most // 4, -1) if steps % size == 0), most)


def decoded(
    images: np.ndarray | Pictures,
    rows: Int[np.ndarray, " rows"],
    parts: Sequence[Int[np.ndarray, " _size"]],
    crops: tuple[int, int] | None,
) -> Iterator[UInt8[np.ndarray, "_size H W C"]]:
    """The images at `rows[part]` for each part in turn, while the next are being decoded.

    A place or a row of -1 is padding, for which no file is read.

    `crops` is, for training, the run's seed and the number of images trained before these. An
    image's random crop follows from those and its place alone, so a resumed run gets the same.
    """
    if isinstance(images, np.ndarray):
        yield from (images[rows[part]] for part in parts)
        return
    import grain

    def read(place: int) -> np.ndarray:
        if place < 0 or rows[place] < 0:
            return np.zeros(images.shape[1:], np.uint8)
        if crops is None or not images.framing.resized_crop:
            return images.read(rows[place])
        seed, before = crops
        return images.read(rows[place], random.Random((before + place) << 32 | seed))

    each = max(1, -(-max(map(len, parts)) // _PIECE))

    def piece(number: int) -> list[np.ndarray]:
        places = parts[number // each][number % each * _PIECE :][:_PIECE]
        return [read(place) for place in places.tolist()]

    ahead = max(each, 2 * host.cores())
    options = grain.ReadOptions(num_threads=host.cores(), prefetch_buffer_size=ahead)
    pieces = iter(grain.MapDataset.range(len(parts) * each).map(piece).to_iter_dataset(options))
    try:
        for _ in parts:
            own = np.array([image for _ in range(each) for image in next(pieces)], np.uint8)
            yield own.reshape(-1, *images.shape[1:])
    finally:
        pieces.close()
