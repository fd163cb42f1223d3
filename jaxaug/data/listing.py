"""Makes a data set from a list of labelled images, as a folder, a CSV file or TFDS gives one."""

import dataclasses
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxaug.data import cache, scan
from jaxaug.data.dataset import SPLITS, Dataset, Split
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Files, Pictures, Store
from jaxaug.errors import InputError
from jaxaug.spec.policy import luma

# A file that is no image is litter, unless its name says that it was meant to be one.
_SUFFIXES = """jpg jpeg jpe jfif png bmp gif webp tif tiff ppm pgm pbm pnm jp2 avif tga qoi
heic heif jxl dng cr2 cr3 nef arw dcm svg psd"""
_IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())


class Entry(NamedTuple):
    path: str
    label: str
    split: str


@dataclasses.dataclass(frozen=True)
class Listing:
    """`labels` index `class_names` and `splits` index `SPLITS` (-1 is none), for each image."""

    source: str
    store: Store
    stamps: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    class_names: Sequence[str]
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    has_litter: bool = False


def named_as_image(path: str) -> bool:
    return path.lower().endswith(_IMAGE_SUFFIXES)


def canonical(name: str) -> str:
    """One spelling for the forms in which macOS and other systems store the same letters."""
    return unicodedata.normalize("NFC", name)


def list_files(source: str, entries: Iterable[Entry], empty: Iterable[str] = ()) -> Listing:
    """Orders files by name, then by class, whatever their extensions and the order they came in.

    `empty` are classes of the training split that may have no entry.
    """

    def order(entry: Entry) -> tuple[str, ...]:
        name = entry.path.rpartition(os.sep)[2]
        return canonical(name.rpartition(".")[0] or name), entry.label, entry.path

    ordered = sorted(entries, key=order)
    training = {entry.label for entry in ordered if entry.split == "train"} | set(empty)
    numeric = all(name.removeprefix("-").isdecimal() for name in training)
    names = sorted(training, key=lambda name: (int(name) if numeric else 0, name))
    numbers = {name: number for number, name in enumerate(names)}
    folded = {name.casefold(): number for name, number in numbers.items()}
    for label in sorted({entry.label for entry in ordered} - training):
        if len(folded) == len(training) and label.casefold() in folded:
            numbers[label] = folded[label.casefold()]
        else:  # Refused later, if it proves to have any image.
            numbers[label] = len(names)
            names.append(label)
    return Listing(
        source,
        Files([entry.path for entry in ordered]),
        np.array([cache.stamp(entry.path) for entry in ordered], np.uint64),
        np.array([numbers[entry.label] for entry in ordered], np.int32),
        np.array([SPLITS.index(entry.split) for entry in ordered], np.int8),
        names,
    )


def assemble(listing: Listing, options: ReadOptions, declared: Iterable[str] = ()) -> Dataset:
    """Decodes a listing, less the files that cannot be read. Each `declared` class needs images."""
    store, training, scored = listing.store, listing.splits == 0, listing.splits > 0
    declared = set(declared) | {listing.class_names[i] for i in np.unique(listing.labels[training])}
    # By the listing alone first, so that these mistakes are not found only after a long scan.
    named = np.array([named_as_image(store.name(n)) for n in range(len(store))], bool)
    _check_classes(listing, declared, training, named & scored)
    size = scan.usual_size(store, np.flatnonzero(training), options.largest_side)
    framing = options.framing(*size)
    found = scan.scan(store, listing.stamps, framing, listing.source, options)
    readable = found.problems == b""

    skipped = dict(listing.skipped)
    for number in np.flatnonzero(~readable).tolist():
        name, problem = store.name(number), found.problems[number].decode()
        is_litter = problem == scan.NOT_AN_IMAGE and not named[number]
        if not (listing.has_litter and is_litter):
            skipped[name] = problem
    _check_classes(listing, declared, readable & training, readable & scored, skipped)

    channels = 1 if found.grey[readable & training].all() else 3
    framing = dataclasses.replace(framing, channels=channels)
    classes = [number for number, name in enumerate(listing.class_names) if name in declared]
    splits = {}
    for index, name in enumerate(SPLITS):
        if len(rows := np.flatnonzero(readable & (listing.splits == index))):
            images: np.ndarray | Pictures = Pictures(store, rows, framing)
            if found.pixels.size:
                images = found.pixels[rows] if channels == 3 else _grey(found.pixels[rows])
            names = np.array([store.name(row) for row in rows.tolist()], object)
            labels = np.searchsorted(classes, listing.labels[rows]).astype(np.int32)
            splits[name] = Split(images, labels, found.digests[rows], names)
    class_names = tuple(listing.class_names[number] for number in classes)
    return Dataset(class_names=class_names, skipped=skipped, **splits)  # type: ignore[arg-type]


def _grey(pixels: np.ndarray) -> np.ndarray:
    planes = (np.split(image.astype(np.int32), 3, axis=2) for image in pixels)
    return np.stack([luma(*rgb).astype(np.uint8) for rgb in planes])


def _check_classes(
    listing: Listing,
    declared: set[str],
    training: np.ndarray,
    scored: np.ndarray,
    skipped: Mapping[str, str] | None = None,
) -> None:
    source, names = listing.source, listing.class_names
    if len(declared) < 2:
        which = f"one class, {min(declared)!r}" if declared else "no classes"
        raise InputError(f"{source} has {which} to train on; at least two are needed.")
    trained = np.unique(listing.labels[training])
    if empty := declared - {names[number] for number in trained}:
        files = np.flatnonzero(listing.labels == names.index(min(empty))).tolist()
        causes = [
            (n, skipped[n]) for n in map(listing.store.name, files) if skipped and n in skipped
        ]
        example = " ({}: {})".format(*causes[0]) if causes else ""
        raise InputError(
            f"{source}: the class {min(empty)!r} is empty: it has no training image that can be "
            f"read{example}. Add some, or remove it."
        )
    if len(strangers := np.flatnonzero(scored & ~np.isin(listing.labels, trained))):
        first = strangers[0]
        raise InputError(
            f"{listing.store.name(first)} is in the {SPLITS[listing.splits[first]]} split with the "
            f"class {names[listing.labels[first]]!r}, which the training split lacks."
        )
