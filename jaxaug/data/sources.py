"""Turns the name or path of a data set into its three splits."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxaug import files
from jaxaug.data.arrays import read_npz
from jaxaug.data.catalog import CATALOG
from jaxaug.data.dataset import Dataset, hold_out, stratified_order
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
    dir: files.PathLike | None = None,
    val_size: float | None = None,
    test_size: float | None = None,
    train_size: float | None = None,
    split_seed: int = 0,
) -> Dataset:
    """Reads a data set and makes the splits that it lacks. The arguments are `config.data`'s."""
    dataset = _read(str(source), Path(dir).expanduser() if dir else files.cache_dir() / "data")
    train, val, test = dataset.train, dataset.val, dataset.test
    usual = min(max(1, round(HELD_OUT * len(train))), MOST_HELD_OUT)
    for field, size, given in (("test_size", test_size, test), ("val_size", val_size, val)):
        if size is not None and given is not None:
            raise InputError(f"data.{field} is set, but {source} has that split; leave it unset.")
    if test is None:
        train, test = hold_out(train, test_size or usual, split_seed, "data.test_size")
    if val_size is None:
        val_size = dataset.customs.get("val_size", usual)
    if val is None and val_size:
        train, val = hold_out(train, val_size, split_seed, "data.val_size")
    if train_size := train_size or dataset.customs.get("train_size"):
        count = round(train_size * len(train)) if train_size < 1 else int(train_size)
        if not len(dataset.class_names) <= count <= len(train):
            raise InputError(
                f"data.train_size={train_size:g} must keep from {len(dataset.class_names)} images, "
                f"one a class, to the {len(train)} that there are."
            )
        train = train[np.sort(stratified_order(train.labels, split_seed, spare=0)[:count])]
    return dataclasses.replace(dataset, train=train, val=val, test=test)


def _read(source: str, folder: Path) -> Dataset:
    if source in _REGISTERED:
        return _REGISTERED[source]()
    if source in CATALOG:
        return CATALOG[source](folder)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(
            f"{source!r} is no file, folder or named data set; {suggest(source, names())}"
        )
    return read_npz(path)
