"""Decodes every image of a store once: which can be read, which are equal, and their pixels."""

import collections
import contextlib
import statistics
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import loky
import numpy as np
from jaxtyping import Bool, Shaped, UInt8, UInt64
from PIL import UnidentifiedImageError
from tqdm.auto import tqdm

from jaxaug import cluster, host
from jaxaug.data import cache, decode
from jaxaug.data.dataset import digest
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Files, Store
from jaxaug.errors import InputError

NOT_AN_IMAGE = "not an image that Pillow can read"
_SAMPLE = 200
_LONGEST_CAUSE = 80
_WORTH_PROCESSES = 4000  # Fewer files are done in less time than processes take to start.


class Scan(NamedTuple):
    problems: Shaped[np.ndarray, " N"]
    """Why each image cannot be read, or ""."""
    digests: UInt64[np.ndarray, " N"]
    grey: Bool[np.ndarray, " N"]
    pixels: UInt8[np.ndarray, "N H W 3"]
    """Has no rows or columns unless the pixels were to be kept."""


def usual_size(store: Store, numbers: np.ndarray, largest_side: int) -> tuple[int, int]:
    """The median height and width of a sample, shrunk in proportion to fit `largest_side`."""
    sizes = []
    for number in np.random.RandomState(0).permutation(numbers):
        with contextlib.suppress(Exception), store.open(int(number)) as image:
            sizes.append(decode.upright_size(image))  # The scan reports those that fail.
        if len(sizes) == _SAMPLE:
            break
    width, height = (statistics.median_low(side) for side in zip(*sizes or [(1, 1)], strict=True))
    scale = min(1, largest_side / max(width, height))
    return max(1, round(height * scale)), max(1, round(width * scale))


def scan(
    store: Store,
    stamps: UInt64[np.ndarray, " N"],
    framing: decode.Framing,
    key: str,
    options: ReadOptions,
) -> Scan:
    """Reuses what is cached under `key` for each image whose stamp has not changed.

    Of several hosts, each reads and caches its share, and is sent the rest.
    """
    keep = (
        not framing.resized_crop
        and len(store) * framing.height * framing.width * 3 <= options.memory
    )
    if cluster.is_alone():
        return _scan_changed(store, np.arange(len(store)), stamps, framing, keep, key, options)
    own, keep = cluster.share(len(store)), cluster.as_first(keep)
    numbers = np.arange(len(store))[own]
    part = _scan_changed(store, numbers, stamps[own], framing, keep, f"{key} {own}", options)
    part = part._replace(problems=part.problems.astype(f"S{_LONGEST_CAUSE}"))
    return Scan._make(cluster.gathered(field, len(store)) for field in part)


def _scan_changed(
    store: Store,
    numbers: np.ndarray,
    stamps: np.ndarray,
    framing: decode.Framing,
    keep: bool,
    key: str,
    options: ReadOptions,
) -> Scan:
    """`numbers` is a range of the store's images, and `stamps` are theirs."""
    cache_key = (key, framing, keep)
    cached = cache.load(cache_key)
    old_stamps = cached.pop("stamps", stamps[:0])
    if cached and np.array_equal(old_stamps, stamps):
        return Scan(**cached)

    result = _blank(len(numbers), framing, keep)
    _, now, before = np.intersect1d(stamps, old_stamps, return_indices=True)
    now, before = (rows[stamps[now] != 0] for rows in (now, before))
    for field, old in cached.items():
        getattr(result, field)[now] = old[before]
    missing = np.delete(numbers, now)
    with tqdm(total=len(missing), unit="image", delay=1, disable=not options.progress) as bar:
        for done, part in _in_parallel(store, missing, framing, keep):
            for whole, piece in zip(result, part, strict=True):
                whole[done - numbers[0]] = piece
            bar.update(len(done))
    result = result._replace(problems=result.problems.astype("S"))
    cache.save(cache_key, stamps=stamps, **result._asdict())
    return result


def _blank(count: int, framing: decode.Framing, keep: bool) -> Scan:
    size = (framing.height, framing.width) if keep else (0, 0)
    problems = np.full(count, b"", object)
    return Scan(
        problems,
        np.zeros(count, np.uint64),
        np.ones(count, bool),
        np.zeros((count, *size, 3), np.uint8),
    )


def _in_parallel(
    store: Store, numbers: np.ndarray, framing: decode.Framing, keep: bool
) -> Iterator[tuple[np.ndarray, Scan]]:
    """Helpers take groups from the front, while this thread takes those left at the back."""
    size = min(max(len(numbers) // (16 * host.cores()), 1), 250)
    groups = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    # Small files spend their time in Python, where threads would take turns.
    processes = isinstance(store, Files) and len(numbers) >= _WORTH_PROCESSES
    pool = (loky.ProcessPoolExecutor if processes else ThreadPoolExecutor)(max(host.cores() - 1, 1))
    waiting: collections.deque[tuple[np.ndarray, Future]] = collections.deque()
    try:
        for group in groups:
            own, rows = store, group
            if processes:  # A process is sent only the paths that it reads.
                own, rows = Files([store.name(number) for number in group]), np.arange(len(group))
            waiting.append((group, pool.submit(_scan_some, own, rows, framing, keep)))
        while waiting:
            if not waiting[0][1].done() and waiting[-1][1].cancel():
                group = waiting.pop()[0]
                yield group, _scan_some(store, group, framing, keep)
            else:
                group, future = waiting.popleft()
                yield group, future.result()
    finally:
        for _, future in waiting:
            future.cancel()
        pool.shutdown(wait=not processes)


def _scan_some(store: Store, numbers: np.ndarray, framing: decode.Framing, keep: bool) -> Scan:
    part = _blank(len(numbers), framing, keep)
    for row, number in enumerate(numbers):
        try:
            with store.open(int(number)) as image:
                pixels = framing.pixels(image)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            cause = NOT_AN_IMAGE if isinstance(error, UnidentifiedImageError) else cause
            part.problems[row] = cause[:_LONGEST_CAUSE].encode("ascii", "backslashreplace")
            continue
        levels = pixels.tobytes()
        part.digests[row] = digest(levels)
        part.grey[row] = levels[0] == levels[2] and levels[::3] == levels[1::3] == levels[2::3]
        if keep:
            part.pixels[row] = pixels
    return part
