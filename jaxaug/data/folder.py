"""A folder of class folders, with a level of splits above them, below them or nowhere."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxaug.data import labels, split_names
from jaxaug.data.assemble import assemble
from jaxaug.data.dataset import Dataset
from jaxaug.data.listing import BESIDE, NO_SPLIT, TABLE_SUFFIXES, Contents, Entry, list_files
from jaxaug.data.options import COLUMN_FIELDS, ReadOptions
from jaxaug.data.split_names import Named, split_in
from jaxaug.data.walking import children, named_as_image, refuse_a_run, walk
from jaxaug.errors import InputError
from jaxaug.text import quoted

_WRAPPERS = ("images", "imgs", "data", "dataset", "test_images")
_NUMBERED_PART = re.compile(r"(fold|split|part|set|batch)[ _-]?(\d+|[a-z])", re.IGNORECASE)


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


def check_folder(root: Path, options: ReadOptions) -> None:
    """Refuses a folder that is a run, and fields that only a table can use."""
    named = [field for field in COLUMN_FIELDS[2:] if not options.is_off(field)]
    options.refuse([*COLUMN_FIELDS[:2], *named], f"{root} is a folder, which has no columns")
    refuse_a_run(root)


def list_folder(root: Path, options: ReadOptions) -> Contents:
    """Every file with its class, split and sub-folders. No image is opened."""
    root = Path(os.path.abspath(root))
    check_folder(root, options)
    contents = Contents(str(root), has_litter=True)
    for folder, label, split in _classes(
        _unwrapped(root), contents, options.is_off("split_column")
    ):
        if labels.UNLABELLED.fullmatch(label) and not options.earlier_rules:
            contents.skip([str(folder)], "unlabelled", split)
            continue
        contents.declared |= {label} if split in ("train", None) else set()
        start = len(str(folder)) + 1
        contents.entries += [
            Entry(file, label, split, tuple(file[start:].split(os.sep)[:-1]))
            for file in walk(folder)
        ]
    _mention_tables(root, contents)
    contents.find_splits_in([entry.groups for entry in contents.entries], options)
    if len(contents.declared) > 1 and all(map(_NUMBERED_PART.fullmatch, contents.declared)):
        contents.notes.append(
            f"The folders {quoted(sorted(contents.declared), 3)} are read as classes. If they are "
            "splits or folds, name them train, val and test, or give a table with a split column."
        )
    return contents


def _mention_tables(root: Path, contents: Contents) -> None:
    """Refuses a folder without classes, and says if a table in it was passed over."""
    names = sorted(Path(file).name for file in children(root)[1])
    tables = [name for name in names if name.lower().endswith(TABLE_SUFFIXES)]
    tables = [name for name in tables if split_in(name) or not name.lower().endswith(".txt")]
    classes = {entry.label for entry in contents.entries}
    if not classes or (tables and all(x.lower() in _WRAPPERS or split_in(x) for x in classes)):
        hint = f", or give the table of labels as the data: {quoted(tables)}" if tables else ""
        raise InputError(
            f"{root} has no class folders with images; give each class a folder of its own{hint}."
        )
    if tables:
        contents.notes.append(
            f"Labels and splits were read from the folders, and not from {quoted(tables)}. To use "
            "a table, give it as the data."
        )


def _classes(root: Path, contents: Contents, pooled: bool) -> Iterator[_Class]:
    """The class folders. What lies beside them is listed as skipped. `pooled` forgets splits."""
    folders = children(root)[0]
    named = _named(folders)
    use = split_names.settled({name.split for name in named.values()})
    homes: dict[Path, str | None] = {root: None}
    if _name_classes_too(named):
        homes = {}
        for path, name in named.items():
            yield _Class(path, labels.canonical(name.rest), None if pooled else use[name.split])
    elif _are_splits(named := _plainest(named), folders, pooled):
        homes = {_unwrapped(path): None if pooled else use[n.split] for path, n in named.items()}
        _refuse_two_of_a_split({path: use[n.split] for path, n in named.items() if not pooled})
        if len({name.rest.lower() for name in named.values()} - {""}) > 1:
            contents.notes.append(
                f"{quoted(path.name for path in named)} are read as splits, since they hold the "
                "same folders. If they are classes, set data.split_column to 'none'."
            )
    if root not in homes:
        contents.skip((str(path) for path in folders if path not in named), BESIDE, NO_SPLIT)
    for home, split in homes.items():
        inside, loose = children(home, top=True)
        contents.skip(filter(named_as_image, loose), "in no class folder", split)
        is_wrapper = len(inside) == 1 and inside[0].name.lower() in _WRAPPERS
        if is_wrapper and split not in ("train", None):
            contents.skip([str(inside[0])], "its images are in no class folder", split)
        else:
            yield from (_Class(path, labels.canonical(path.name), split) for path in inside)


def _plainest(named: dict[Path, Named]) -> dict[Path, Named]:
    """Leaves out `train_backup` beside `train`, and `eval` beside both `val` and `test`."""
    plain = {name.split for name in named.values() if not name.rest}
    return {
        path: name
        for path, name in named.items()
        if not (name.split in plain and name.rest and not name.rest.isdecimal())
        and not (name.split == split_names.HELD and {"val", "test"} <= plain)
    }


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
    one_kind = len(named) > 1 and len({name.split for name in named.values()}) == 1
    if not (alike or (_share_classes(folders) and not pooled and not one_kind)):
        return False
    if len(
        {*nested, *(path for path in named if named[path].rest == named[nested[0]].rest)}
    ) == 1 and any(any(map(named_as_image, walk(path))) for path in others):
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
