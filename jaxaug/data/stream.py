"""Decodes the rows of a split through Grain, ahead of the device that trains on them."""

import random
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int, UInt8

from jaxaug.data.pictures import Pictures
from jaxaug.devices import cluster, host

CHUNK_BYTES = 32 << 20
_PIECE = 8  # Images that one thread decodes at a time.


def steps_per_chunk(steps: int, batch_bytes: int) -> int:
    """As many as fit, or a little fewer if that divides `steps`: each size is compiled apart."""
    most = min(steps, max(1, CHUNK_BYTES // batch_bytes))
    return next((size for size in range(most, most // 4, -1) if steps % size == 0), most)


def decoded(
    images: np.ndarray | Pictures,
    rows: Int[np.ndarray, " rows"],
    size: int,
    crops: tuple[int, int] | None,
) -> Iterator[UInt8[np.ndarray, "size H W C"]]:
    """The images at `rows`, `size` at a time, while the next are being decoded.

    Of several hosts, each decodes its share and is sent the rest.

    `crops` is, for training, the run's seed and the number of images trained before these. An
    image's random crop follows from those and its place alone, so a resumed run gets the same.
    """
    starts = range(0, len(rows), size)
    if isinstance(images, np.ndarray):
        yield from (images[rows[start : start + size]] for start in starts)
        return
    import grain

    def read(place: int) -> np.ndarray:
        if rows[place] < 0:
            return np.zeros(images.shape[1:], np.uint8)
        if crops is None or not images.framing.resized_crop:
            return images.read(rows[place])
        seed, before = crops
        return images.read(rows[place], random.Random((before + place) << 32 | seed))

    def own_places(start: int) -> range:
        chunk = range(len(rows))[start:][:size]
        return chunk[cluster.share(len(chunk))]

    share = cluster.share(size)
    each = -(-(share.stop - share.start) // _PIECE)

    def piece(number: int) -> list[np.ndarray]:
        places = own_places(number // each * size)
        return [read(place) for place in places[number % each * _PIECE :][:_PIECE]]

    ahead = max(each, 2 * host.cores())
    options = grain.ReadOptions(num_threads=host.cores(), prefetch_buffer_size=ahead)
    pieces = iter(grain.MapDataset.range(len(starts) * each).map(piece).to_iter_dataset(options))
    try:
        for start in starts:
            own = np.array([image for _ in range(each) for image in next(pieces)], np.uint8)
            yield cluster.gathered(own.reshape(-1, *images.shape[1:]), len(rows[start:][:size]))
    finally:
        pieces.close()
