"""Decodes every image of a store once: which can be read, which are equal, and their pixels."""

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import loky
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8, UInt64
from PIL import UnidentifiedImageError
from tqdm.auto import tqdm

from jaxaug.data import cache, decode
from jaxaug.data.dataset import digest
from jaxaug.data.flatten import Traits
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Files, Store
from jaxaug.devices import cluster, host
from jaxaug.errors import InputError

NOT_AN_IMAGE = "not an image that Pillow can read"
_LONGEST_CAUSE = 80
_WORTH_PROCESSES = 4000  # Fewer files are done in less time than processes take to start.


class Scan(NamedTuple):
    problems: Shaped[np.ndarray, " N"]
    """Why each image cannot be read, or ""."""
    digests: UInt64[np.ndarray, " N"]
    grey: Bool[np.ndarray, " N"]
    traits: Float[np.ndarray, "N traits"]
    """Each image's `Traits`, as a row."""
    pixels: UInt8[np.ndarray, "N H W 3"]
    """Has no rows or columns unless the pixels were to be kept."""


def scan(
    store: Store,
    numbers: Int[np.ndarray, " N"],
    stamps: UInt64[np.ndarray, " all"],
    framing: decode.Framing,
    key: str,
    options: ReadOptions,
) -> Scan:
    """Scans the images with these ascending `numbers`.

    What is cached under `key` is reused for each image that was read and whose stamp has not
    changed. Of several hosts, each reads and caches its share, and is sent the rest.
    """
    keep = (
        not framing.resized_crop
        and len(store) * framing.height * framing.width * 3 <= options.memory
    )
    if cluster.is_alone():
        return _scan_changed(store, numbers, stamps[numbers], framing, keep, key, options)
    share, keep = cluster.share(len(numbers)), cluster.as_first(keep)
    own = numbers[share]
    part = _scan_changed(store, own, stamps[own], framing, keep, f"{key} {share}", options)
    part = part._replace(problems=part.problems.astype(f"S{_LONGEST_CAUSE}"))
    return Scan._make(cluster.gathered(field, len(numbers)) for field in part)


def cause_of(error: Exception) -> str:
    """Why an image could not be read, in a few words."""
    if isinstance(error, UnidentifiedImageError):
        return NOT_AN_IMAGE
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _scan_changed(
    store: Store,
    numbers: np.ndarray,
    stamps: np.ndarray,
    framing: decode.Framing,
    keep: bool,
    key: str,
    options: ReadOptions,
) -> Scan:
    """`stamps` are those of the images with these `numbers`."""
    cache_key = (key, framing, keep)
    cached = cache.load(cache_key)
    old_stamps = cached.pop("stamps", stamps[:0])
    unchanged = bool(cached) and np.array_equal(old_stamps, stamps)
    if unchanged:
        result = Scan(**cached | {"problems": cached["problems"].astype(object)})
    else:
        result = _blank(len(numbers), framing, keep)
        result.problems[:] = b"not read yet"
        _, now, before = np.intersect1d(stamps, old_stamps, return_indices=True)
        now, before = (rows[stamps[now] != 0] for rows in (now, before))
        for field, old in cached.items():
            getattr(result, field)[now] = old[before]
    # A failure is never taken from the cache, since its cause may have passed.
    missing = numbers[result.problems != b""]
    with tqdm(total=len(missing), unit="image", delay=1, disable=not options.progress) as bar:
        for done, part in _in_parallel(store, missing, framing, keep):
            for whole, piece in zip(result, part, strict=True):
                whole[np.searchsorted(numbers, done)] = piece
            bar.update(len(done))
    result = result._replace(problems=result.problems.astype("S"))
    if not (unchanged and np.array_equal(result.problems, cached["problems"])):
        cache.save(cache_key, stamps=stamps, **result._asdict())
    return result


def _blank(count: int, framing: decode.Framing, keep: bool) -> Scan:
    size = (framing.height, framing.width) if keep else (0, 0)
    problems = np.full(count, b"", object)
    return Scan(
        problems,
        np.zeros(count, np.uint64),
        np.ones(count, bool),
        np.zeros((count, Traits.WIDTH), np.float32),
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
    ordinary = Traits()
    for row, number in enumerate(numbers):
        traits = Traits()
        try:
            with store.open(int(number)) as image:
                pixels = framing.pixels(image, traits=traits)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            cause = cause_of(error)[:_LONGEST_CAUSE]
            part.problems[row] = cause.encode("ascii", "backslashreplace")
            continue
        levels = pixels.tobytes()
        part.digests[row] = digest(levels)
        part.grey[row] = levels[0] == levels[2] and levels[::3] == levels[1::3] == levels[2::3]
        if traits != ordinary:
            part.traits[row] = traits.as_row()
        if keep:
            part.pixels[row] = pixels
    return part
