"""Reads single images for a trained model, on all cores and only a little ahead of their use."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxaug.data import flatten, scan, stacks
from jaxaug.data.assemble import grey
from jaxaug.data.dataset import Split, digest
from jaxaug.data.decode import Framing
from jaxaug.data.pictures import Files, InMemory, Pictures, Store
from jaxaug.data.samples import Samples
from jaxaug.data.tone import Scale
from jaxaug.data.walking import named_as_image
from jaxaug.devices import host

_PIECE, _MOST_AHEAD = 8, 16  # Images that a thread reads at a time, and such pieces in hand.
_CHANNELS = (1, 2, 3, 4)


class Input(NamedTuple):
    """An image for a model, or without `pixels`, the `problem` that kept it from being read."""

    name: str
    pixels: UInt8[np.ndarray, "H W C"] | None
    digest: int
    """What `Split.digests` has for the same file or row, in a run with the same framing."""
    label: str | None
    problem: str | None


Job = Callable[[], Input | None]
"""Reads one image, or finds that a file is litter."""


def in_order(jobs: Iterable[Job]) -> Iterator[Input]:
    """Runs the jobs on all cores, never more than about a hundred ahead of the caller."""

    def run(piece: list[Job]) -> list[Input]:
        return [found for job in piece if (found := job())]

    jobs, ahead = iter(jobs), min(2 * host.cores(), _MOST_AHEAD)
    waiting: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(host.cores()) as pool:
        while piece := list(itertools.islice(jobs, _PIECE)):
            waiting.append(pool.submit(run, piece))
            if len(waiting) >= ahead:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def of_file(path: str, label: str | None, framing: Framing, may_be_litter: bool = False) -> Job:
    def job() -> Input | None:
        found = _stored(Files([path]), 0, label, framing)
        is_litter = found.problem == scan.NOT_AN_IMAGE and not named_as_image(path)
        return None if may_be_litter and is_litter else found

    return job


def of_image(image: Image.Image, name: str, framing: Framing) -> Job:
    """An image that was opened and not yet used is read from its file. It is never changed."""
    path = getattr(image, "filename", "")
    if path and getattr(image, "tile", None) and not image.tell():
        return of_file(str(path), None, framing)
    try:
        copy = image.copy()  # Now, for the caller may close it before its turn comes.
    except (OSError, ValueError) as error:
        return next(of_skipped({name: scan.cause_of(error)}))
    return functools.partial(_opened, lambda: copy, path or name, None, framing)


def of_stack(
    images: np.ndarray | stacks.Stored,
    described: Callable[[int], tuple[str, str | None] | None],
    framing: Framing,
) -> Iterator[Job]:
    """The rows of an array for which `described` gives a name and a label."""
    if not images.shape[0]:
        return
    stacks.channels_last(next(stacks.chunks(images)), "The array of images", _CHANNELS)
    scale = stacks.scale_of(images, stacks.spans_of(images, "The array of images"), framing.tone)
    chunks = (stacks.channels_last(chunk, "", _CHANNELS) for chunk in stacks.chunks(images))
    for row, values in enumerate(itertools.chain.from_iterable(chunks)):
        if description := described(row):
            # A copy, for a caller that fills one buffer again and again.
            yield functools.partial(_array, values.copy(), scale, *description, framing)


def of_split(split: Split, class_names: Sequence[str], framing: Framing) -> Iterator[Job]:
    """A loaded split's images, from their files or unscaled values where those are still known."""

    def job(row: int) -> Input:
        label, images, name = class_names[split.labels[row]], split.images, split.name(row)
        if isinstance(images, Pictures) and not isinstance(images.store, InMemory):
            found = _stored(images.store, int(images.numbers[row]), label, framing)
            # Images that no scan reads have no names, and are known by where they are stored.
            return found._replace(digest=int(split.digests[row])) if split.names is None else found
        if split.names is not None and isinstance(split.names[row], str):
            found = _stored(Files([name]), 0, label, framing)
            if not found.problem:
                return found
        if isinstance(images, Pictures):
            values = images.store.images[images.numbers[row]]  # type: ignore[attr-defined]
        else:
            values = images[row]
        found = _array(values, Scale(0, 255), name, label, framing)
        return found._replace(digest=int(split.digests[row]))

    if split.unscaled is None or split.names is None:
        return (functools.partial(job, row) for row in range(len(split)))
    pairs = zip(split.names.tolist(), split.labels.tolist(), strict=True)
    rows = {row: (f"image {row}", class_names[label]) for row, label in pairs}
    return of_stack(split.unscaled, rows.get, framing)


def of_skipped(skipped: Mapping[str, str]) -> Iterator[Job]:
    for name, problem in skipped.items():
        yield functools.partial(Input, name, None, 0, None, problem)


def _stored(store: Store, number: int, label: str | None, framing: Framing) -> Input:
    return _opened(lambda: store.open(number), store.name(number), label, framing)


def _opened(
    open_: Callable[[], Image.Image], name: str, label: str | None, framing: Framing
) -> Input:
    """Files are read in colour, and have that digest, even for a grey model."""
    try:
        with open_() as image:
            pixels = dataclasses.replace(framing, channels=3).pixels(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        return Input(name, None, 0, label, scan.cause_of(error))
    shown = pixels if framing.channels == 3 else grey(pixels[None])[0]
    return Input(name, shown, digest(pixels), label, None)


def _array(
    values: np.ndarray, scale: Scale, name: str, label: str | None, framing: Framing
) -> Input:
    """An array has the digest of its 8-bit levels at their own size."""
    image = flatten.scaled(Samples.of_array(values, scale), framing.tone)
    return Input(name, framing.pixels(image), digest(image.tobytes()), label, None)
