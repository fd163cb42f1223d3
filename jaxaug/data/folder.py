"""A folder of class folders, with a level of splits above them, below them or nowhere."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxaug.data import labels, split_names
from jaxaug.data.assemble import assemble
from jaxaug.data.dataset import Dataset
from jaxaug.data.listing import TABLE_SUFFIXES, Contents, Entry, list_files
from jaxaug.data.options import COLUMN_FIELDS, ReadOptions
from jaxaug.data.split_names import Named, split_in
from jaxaug.data.text import quoted
from jaxaug.data.walking import children, named_as_image, refuse_a_run, walk
from jaxaug.errors import InputError

_WRAPPERS = ("images", "imgs", "data", "dataset", "test_images")


class _Class(NamedTuple):
    """A folder of one class's images. `split` is None if its place names none."""

    folder: Path
    label: str
    split: str | None


def read_folder(root: Path, options: ReadOptions) -> Dataset:
    contents = list_folder(root, options)
    if not contents.declared:
        raise InputError(f"{root} has {contents.entries[0].split} images but no train/ folder.")
    return assemble(list_files(contents, options), options)


def list_folder(root: Path, options: ReadOptions) -> Contents:
    """Every file with its class, split and sub-folders. No image is opened."""
    named = [field for field in COLUMN_FIELDS[2:] if not options.is_off(field)]
    options.refuse([*COLUMN_FIELDS[:2], *named], f"{root} is a folder, which has no columns")
    root = Path(os.path.abspath(root))
    refuse_a_run(root)
    contents = Contents(str(root), has_litter=True)
    classes = list(_classes(_unwrapped(root), contents, options.is_off("split_column")))
    for folder, label, split in classes:
        if labels.UNLABELLED.fullmatch(label) and not options.earlier_rules:
            contents.skipped[str(folder)] = "unlabelled"
            continue
        contents.declared |= {label} if split in ("train", None) else set()
        start = len(str(folder)) + 1
        contents.entries += [
            Entry(file, label, split, tuple(file[start:].split(os.sep)[:-1]))
            for file in walk(folder)
        ]
    tables = sorted(
        Path(file).name for file in children(root)[1] if file.lower().endswith(TABLE_SUFFIXES)
    )
    tables = [name for name in tables if split_in(name) or not name.lower().endswith(".txt")]
    if not contents.entries or (tables and len(classes) < 2):
        hint = f", or give the table of labels as the data: {quoted(tables)}" if tables else ""
        raise InputError(
            f"{root} has no class folders with images; give each class a folder of its own{hint}."
        )
    if tables:
        contents.notes.append(
            f"Labels and splits were read from the folders, and not from {quoted(tables)}. To use "
            "a table, give it as the data."
        )
    contents.find_splits_in([entry.groups for entry in contents.entries], options)
    return contents


def _classes(root: Path, contents: Contents, pooled: bool) -> Iterator[_Class]:
    """The class folders. What lies beside them is listed as skipped."""
    folders = children(root)[0]
    named = _named(folders)
    use = split_names.settled({name.split for name in named.values()})
    homes: dict[Path, str | None] = {root: None}
    if _name_classes_too(named):
        homes = {}
        for path, name in named.items():
            yield _Class(path, labels.canonical(name.rest), None if pooled else use[name.split])
    elif _are_splits(named, folders, pooled):
        homes = {_unwrapped(path): None if pooled else use[n.split] for path, n in named.items()}
        _refuse_two_of_a_split({path: use[n.split] for path, n in named.items() if not pooled})
    if root not in homes:
        beside = (str(path) for path in folders if path not in named)
        contents.skipped |= dict.fromkeys(beside, "beside the splits, so in none of them")
    for home, split in homes.items():
        inside, loose = children(home, top=True)
        contents.skipped |= dict.fromkeys(filter(named_as_image, loose), "in no class folder")
        if (
            split not in ("train", None)
            and len(inside) == 1
            and inside[0].name.lower() in _WRAPPERS
        ):
            contents.skipped[str(inside[0])] = "its images are in no class folder"
        else:
            yield from (_Class(path, labels.canonical(path.name), split) for path in inside)


def _unwrapped(folder: Path) -> Path:
    """Steps into the lone folder that unpacking an archive leaves: `photos/photos/`."""
    folders = children(folder)[0]
    if len(folders) != 1:
        return folder
    inner = children(folders[0])[0]
    named = [path for path in inner if split_in(path.name)]
    # In `photos/cat/{train,test}` and `train/{bus,train}`, the lone folder is no wrapper.
    holds_splits = any(map(_holds_classes, named)) or _name_classes_too(_named(inner))
    wraps = folders[0].name == folder.name or (inner and folders[0].name.lower() in _WRAPPERS)
    return _unwrapped(folders[0]) if wraps or holds_splits else folder


def _named(folders: list[Path]) -> dict[Path, Named]:
    return {path: name for path in folders if (name := split_in(path.name))}


def _name_classes_too(named: dict[Path, Named]) -> bool:
    """Whether each folder is one split of one class, as `trainA`, `testA` and `trainB` are."""
    trained = {name.rest for name in named.values() if name.split == "train"}
    scored = {name.rest for name in named.values() if name.split != "train"}
    fits = len(trained) > 1 and "" not in trained and bool(scored) and scored <= trained
    return fits and not _share_classes([path for path in named if named[path].split == "train"])


def _are_splits(named: dict[Path, Named], folders: list[Path], pooled: bool) -> bool:
    """Whether the folders that are named like splits are splits. A class may be "train" too."""
    others = [path for path in folders if path not in named]
    nested = [path for path in named if _holds_classes(path)]
    rests = collections.Counter(name.rest.lower() for name in named.values())
    alike = bool(named) and (max(rests.values()) > 1 or "" in rests or len(folders) == 1)
    if not nested:  # Splits without class folders are refused later, for that.
        kinds = {name.split for name in named.values()}
        return not (others or pooled) and len(rests) == 1 and len(kinds) == len(named)
    if not (alike or (_share_classes(folders) and not pooled)):
        return False
    if len(named) == 1 and any(any(map(named_as_image, walk(path))) for path in others):
        if pooled:
            return False
        raise InputError(
            f"{nested[0]} could be a split or a class, as {others[0].name!r} lies beside it. If "
            "it is a split, give it as the data, or name the others val or test; if it is a "
            "class, set data.split_column to 'none'."
        )
    return True


def _refuse_two_of_a_split(splits: dict[Path, str]) -> None:
    first: dict[str, Path] = {}
    for path, split in splits.items():
        if _holds_classes(path) and first.setdefault(split, path) != path:
            raise InputError(
                f"Both {first[split]} and {path} could be the {split} split; rename one."
            )


def _share_classes(folders: list[Path]) -> bool:
    """Whether two of these folders have the same folders in them, two or more."""
    inside = [{x.name.casefold() for x in children(_unwrapped(path))[0]} for path in folders]
    counts = collections.Counter(name for names in inside for name in names)
    return sum(count > 1 for count in counts.values()) > 1


def _holds_classes(folder: Path) -> bool:
    folders, files = children(folder)
    loose = sum(map(named_as_image, files))
    return bool(folders) and (not loose or loose < sum(1 for f in folders for _ in walk(f)))
