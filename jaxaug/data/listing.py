"""A list of labelled images, as a folder, a table or TFDS gives one."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxaug.data import cache, labels, split_names
from jaxaug.data.dataset import SPLITS
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Files, Store

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
BESIDE, NO_SPLIT = "beside the splits, so in none of them", "none"
_DEEPEST_GROUPS = 3


class Entry(NamedTuple):
    path: str
    label: str
    split: str | None
    """None if the source gives no splits."""
    groups: tuple[str, ...] = ()
    """Its sub-folders from the outermost, or its value in the column of groups."""


@dataclasses.dataclass
class Contents:
    """What a folder or a table says of its files, before any is opened.

    Attributes:
        declared: Classes that must have a training image, even if they have no entry.
        skipped_from: The split of each thing in `skipped`, where that is known.
        has_litter: Whether files that are not meant as images may be among the entries.
    """

    source: str
    entries: list[Entry] = dataclasses.field(default_factory=list)
    declared: set[str] = dataclasses.field(default_factory=set)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    skipped_from: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    grouped_by: str = "sub-folders"
    has_litter: bool = False

    def skip(self, names: Iterable[str], cause: str, split: str | None = None) -> None:
        for name in names:
            self.skipped[name] = cause
            self.skipped_from |= {name: split} if split else {}

    def find_splits_in(self, paths: list[tuple[str, ...]], options: ReadOptions) -> None:
        """Takes the splits from each entry's folders, as in `cat/test`, if nothing gave them."""
        if options.is_off("split_column") or any(entry.split for entry in self.entries):
            return
        names = [entry.label for entry in self.entries]
        if not any(paths) or (splits := split_names.in_paths(paths, names)) is None:
            self._note_splits_in_file_names()
            return
        entries, self.entries = self.entries, []
        for entry, split in zip(entries, splits, strict=True):
            groups = tuple(name for name in entry.groups if not split_names.split_in(name))
            if split:
                self.entries.append(entry._replace(split=split, groups=groups))
            else:
                self.skip([entry.path], BESIDE, NO_SPLIT)
        self.notes.append("The split was read from the names of the images' folders.")

    def _note_splits_in_file_names(self) -> None:
        names = "/".join(entry.path.rpartition(os.sep)[2] for entry in self.entries).lower()
        held = names.count("test") + names.count("val")
        if held and "train" in names and names.count("train") + held >= len(self.entries):
            self.notes.append(
                "The files' names look like a split, which is not read from them. To keep it, put "
                "the files in train/ and test/ folders, or give a table with a split column."
            )


@dataclasses.dataclass(frozen=True)
class Listing:
    """`labels` index `class_names` and `splits` index `SPLITS` (-1 is none), for each image.

    The other fields are those of `Contents` and of `Split`.
    """

    source: str
    store: Store
    stamps: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    class_names: Sequence[str]
    declared: frozenset[str] = frozenset()
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    grouped_by: str = "groups"
    has_litter: bool = False


def list_files(contents: Contents, options: ReadOptions) -> Listing:
    """Orders files by name, then by class, whatever their extensions and the order they came in."""
    training = [e.label for e in contents.entries if e.split in ("train", None)]
    training += contents.declared
    classes = labels.class_of(training, {entry.label for entry in contents.entries})
    if options.earlier_rules:
        classes |= {label: label for label in training}
    trained = {classes[label] for label in set(training)}
    numeric = all(name.removeprefix("-").isdecimal() for name in trained)
    names = sorted(trained, key=lambda name: (int(name) if numeric else 0, name))
    names += sorted(set(classes.values()) - trained)  # Refused later, if they have any image.
    numbers = {name: number for number, name in enumerate(names)}

    def order(entry: Entry) -> tuple[str, ...]:
        name = entry.path.rpartition(os.sep)[2]
        return labels.canonical(name.rpartition(".")[0] or name), entry.label, entry.path

    ordered = sorted(contents.entries, key=order)
    return Listing(
        contents.source,
        Files([entry.path for entry in ordered]),
        np.array([cache.stamp(entry.path) for entry in ordered], np.uint64),
        np.array([numbers[classes[entry.label]] for entry in ordered], np.int32),
        np.array([SPLITS.index(entry.split or "train") for entry in ordered], np.int8),
        names,
        frozenset(classes[label] for label in contents.declared),
        contents.skipped,
        (*contents.notes, *labels.notes(classes)),
        None if options.is_off("group_column") else _groups(ordered),
        contents.grouped_by,
        contents.has_litter,
    )


def _groups(entries: Sequence[Entry]) -> np.ndarray | None:
    """For each depth, the sub-folders down to it. Equal names in two classes are one group."""
    if not (deepest := min(max((len(e.groups) for e in entries), default=0), _DEEPEST_GROUPS)):
        return None
    depths = range(1, deepest + 1)
    return np.array([["/".join(e.groups[:depth]) for depth in depths] for e in entries], object)
