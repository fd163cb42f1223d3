"""Turns the name or path of a data set into its three splits."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxaug import files
from jaxaug.data.catalog import CATALOG, KNOWN_FILES
from jaxaug.data.catalog.outlines import OUTLINES
from jaxaug.data.dataset import Dataset, Split
from jaxaug.data.folder import read_folder
from jaxaug.data.listing import TABLE_SUFFIXES
from jaxaug.data.npz import read_npz
from jaxaug.data.options import COLUMN_FIELDS, ReadOptions
from jaxaug.data.pictures import InMemory, Pictures
from jaxaug.data.splitting import completed
from jaxaug.data.table import read_table
from jaxaug.data.tfds import read_tfds
from jaxaug.errors import InputError, suggest
from jaxaug.text import printable

_REGISTERED: dict[str, Callable[[], Dataset]] = {}


def register(name: str, source: Dataset | Callable[[], Dataset]) -> None:
    """Adds a data set for `config.data.source`, or a function that loads one.

    Example:
        >>> jaxaug.data.register("pets", jaxaug.data.from_arrays(images, [0, 1, 0, 1]))
    """
    if name in CATALOG:
        raise InputError(f"The data set {name!r} is built in; give yours another name.")
    _REGISTERED[name] = (lambda: source) if isinstance(source, Dataset) else source


def names() -> list[str]:
    """Every named data set, built in or registered.

    Example:
        >>> "cifar10" in jaxaug.data.names()
        True
    """
    return [*CATALOG, *_REGISTERED]


def load(
    source: files.PathLike,
    *,
    val_size: float | None = None,
    test_size: float | None = None,
    train_size: float | None = None,
    outline: bool = False,
    **reading: Any,
) -> Dataset:
    """Reads a data set and makes the splits that it lacks.

    The arguments are the fields of `config.data`; `reading` are those of `ReadOptions`. With
    `outline`, a named data set that has to be downloaded is blank images of its published size.

    Example:
        >>> len(jaxaug.data.load("digits", val_size=100).val)
        100
    """
    options, source = ReadOptions(**reading), str(source)
    blank = OUTLINES.get(source) if outline else None
    if (kind := kind_of(source)) in ("named", "registered"):
        options.refuse(COLUMN_FIELDS, f"{source} has no columns")
    dataset = blank.blank(options) if blank else read(source, options)
    sizes = {"train": train_size, "val": val_size, "test": test_size}
    for name in ("test", "val"):
        if sizes[name] is not None and name in dataset.splits():
            raise InputError(
                f"data.{name}_size is set, but {source} has that split; leave it unset."
            )
    as_published = kind == "named" or options.earlier_rules
    dataset = completed(dataset, sizes, options.split_seed, as_published)
    return _placed(dataset, options, decodes=not blank)


def kind_of(source: str) -> Literal["registered", "named", "folder", "npz", "table", "file"]:
    """Which reader a source is for. "file" is any other file."""
    if source in _REGISTERED:
        return "registered"
    if source in CATALOG or source.startswith("tfds:"):
        return "named"
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(
            f"{source!r} is no file, folder or named data set; {suggest(source, names())}"
        )
    if path.name in KNOWN_FILES:
        return "named"
    if path.is_dir():
        return "folder"
    suffix = path.suffix.lower()
    return "npz" if suffix == ".npz" else "table" if suffix in TABLE_SUFFIXES else "file"


def read(source: str, options: ReadOptions) -> Dataset:
    """A data set with only the splits that it comes with."""
    kind, path = kind_of(source), Path(source).expanduser()
    if kind == "registered":
        return _REGISTERED[source]()
    if source in CATALOG:
        return CATALOG[source](options)
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), options)
    if kind == "named":
        folder = path if path.is_dir() else path.parent
        return CATALOG[KNOWN_FILES[path.name]](dataclasses.replace(options, dir=folder))
    if kind == "file":
        raise InputError(
            f"{path} is not a folder, an .npz, a .csv or CIFAR's binary archive. Unpack other "
            "archives first. Pickles, such as CIFAR's Python version, are never opened."
        )
    try:
        return {"folder": read_folder, "npz": read_npz, "table": read_table}[kind](path, options)
    except InputError as error:  # It may quote the name of any file.
        raise InputError(printable(str(error))) from None


def _placed(dataset: Dataset, options: ReadOptions, decodes: bool) -> Dataset:
    """Decides whether the data streams, and gives its images the size and crops asked for."""
    pictures = {name: _as_pictures(split, options) for name, split in dataset.splits().items()}
    size = sum(math.prod(images.shape) for images in pictures.values())
    crops = pictures["train"].framing.resized_crop
    # Version 0.2.0 streamed whatever its scan had not kept, and streaming changes the rounding.
    unkept = options.earlier_rules and isinstance(dataset.train.images, Pictures)
    streams = crops or unkept or size > options.memory
    splits = {}
    for name, split in dataset.splits().items():
        images: np.ndarray | Pictures = pictures[name]
        if (
            isinstance(split.images, np.ndarray)
            and images.shape == split.images.shape
            and not crops
        ):
            images = split.images
        elif decodes and not streams:
            images = np.asarray(images)
        splits[name] = dataclasses.replace(split, images=images)
    return dataclasses.replace(dataset, streams=streams, **splits)  # type: ignore[arg-type]


def _as_pictures(split: Split, options: ReadOptions) -> Pictures:
    if isinstance(split.images, Pictures):
        return split.images
    return Pictures.of(InMemory(split.images), options.framing(*split.images.shape[1:]))
