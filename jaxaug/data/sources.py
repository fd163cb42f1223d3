"""Turns the name or path of a data set into its three splits."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug import files
from jaxaug.data.arrays import read_npz
from jaxaug.data.catalog import CATALOG, KNOWN_FILES
from jaxaug.data.catalog.outlines import OUTLINES
from jaxaug.data.dataset import Dataset, Split, hold_out
from jaxaug.data.folder import read_folder
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import InMemory, Pictures
from jaxaug.data.table import read_table
from jaxaug.data.tfds import read_tfds
from jaxaug.errors import InputError, suggest

HELD_OUT = 0.15
MOST_HELD_OUT = 5000

_REGISTERED: dict[str, Callable[[], Dataset]] = {}


def register(name: str, source: Dataset | Callable[[], Dataset]) -> None:
    """Adds a data set for `config.data.source`, or a function that loads one."""
    if name in CATALOG:
        raise InputError(f"The data set {name!r} is built in; give yours another name.")
    _REGISTERED[name] = (lambda: source) if isinstance(source, Dataset) else source


def names() -> list[str]:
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
    """
    options = ReadOptions(**reading)
    blank = OUTLINES.get(str(source)) if outline else None
    dataset = blank.blank(options) if blank else _read(str(source), options)
    seed = options.split_seed
    whole, val, test = dataset.train, dataset.val, dataset.test
    for field, size, given in (("test_size", test_size, test), ("val_size", val_size, val)):
        if size is not None and given is not None:
            raise InputError(f"data.{field} is set, but {source} has that split; leave it unset.")

    # Row numbers stand in for the images until the parts are known, so pixels are copied once.
    train = dataclasses.replace(whole, images=np.arange(len(whole)))

    # The papers' sizes give way when the files are only a sample of the real ones.
    def usual(field: str, otherwise: int | None) -> int | None:
        size = dataset.customs.get(field)
        return size if size and 2 * size < len(train) else otherwise

    share = min(max(1, round(HELD_OUT * len(train))), MOST_HELD_OUT)
    if test is None:
        train, held = hold_out(train, test_size or share, seed, "data.test_size")
        test = whole[np.asarray(held.images)]
    if val is None and (val_size := usual("val_size", share) if val_size is None else val_size):
        train, held = hold_out(train, val_size, seed, "data.val_size")
        val = whole[np.asarray(held.images)]
    if train_size := train_size or usual("train_size", None):
        train = _reduced(train, train_size, len(dataset.class_names), seed)
    train = whole if len(train) == len(whole) else whole[np.asarray(train.images)]
    splits = {"train": train, "val": val, "test": test}
    framed = {name: split and _framed(split, options) for name, split in splits.items()}
    return dataclasses.replace(dataset, **framed)  # type: ignore[arg-type]


def _read(source: str, options: ReadOptions) -> Dataset:
    if source in _REGISTERED:
        return _REGISTERED[source]()
    if source in CATALOG:
        return CATALOG[source](options)
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), options)
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(
            f"{source!r} is no file, folder or named data set; {suggest(source, names())}"
        )
    if path.name in KNOWN_FILES:
        folder = path if path.is_dir() else path.parent
        return CATALOG[KNOWN_FILES[path.name]](dataclasses.replace(options, dir=folder))
    if path.is_dir():
        return read_folder(path, options)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path, options)
    raise InputError(
        f"{path} is not a folder, an .npz, a .csv or CIFAR's binary archive. Unpack other archives "
        "first. Pickles, such as CIFAR's Python version, are never opened."
    )


def _reduced(train: Split, size: float, classes: int, seed: int) -> Split:
    count = round(size * len(train)) if size < 1 else int(size)
    if not classes <= count <= len(train):
        raise InputError(
            f"data.train_size={size:g} must keep from {classes} images, one a class, to the "
            f"{len(train)} that there are."
        )
    return train.sample(count, seed)


def _framed(split: Split, options: ReadOptions) -> Split:
    """Gives images that came as an array the size and the crops that were asked for."""
    if isinstance(split.images, Pictures):
        return split
    framing = options.framing(*split.images.shape[1:])
    pictures = Pictures.of(InMemory(split.images), framing)
    if framing.resized_crop or np.prod(pictures.shape) > max(options.memory, split.images.size):
        return dataclasses.replace(split, images=pictures)
    if pictures.shape == split.images.shape:
        return split
    return dataclasses.replace(split, images=np.asarray(pictures))
