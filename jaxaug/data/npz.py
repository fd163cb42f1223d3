"""Works out what each array of an `.npz` file is."""

import contextlib
import dataclasses
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxaug.data import columns, split_names
from jaxaug.data.arrays import Part, from_parts, parts_of
from jaxaug.data.dataset import SPLITS, Dataset
from jaxaug.data.options import ReadOptions
from jaxaug.data.split_names import WORDS, plain, split_in
from jaxaug.data.stacks import Stored
from jaxaug.errors import InputError
from jaxaug.text import printable, quoted

_ROLES = {"x": "x|images?|imgs?|data|inputs?", "y": "y|labels?|lbls?|targets?"}
_CLASS_NAMES = ("classnames", "classes", "labelnames", "targetnames")
_SPLIT = f"({'|'.join(WORDS)})(?:set)?"


class Archive(NamedTuple):
    parts: dict[str, Part]
    class_names: Any
    notes: list[str]
    grouped_by: str = "groups"


def read_npz(path: Path, options: ReadOptions) -> Dataset:
    with explained(path):
        archive = list_npz(path, options)
        if "train" not in archive.parts:
            raise InputError(f"it needs training images; it has {quoted(archive.parts)} alone.")
        dataset = from_parts(archive.parts, archive.class_names, options.earlier_rules)
    notes = (*archive.notes, *dataset.notes)
    return dataclasses.replace(dataset, notes=notes, grouped_by=archive.grouped_by)


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Names the file in any error from reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause.lower():
            cause = "it holds Python objects, and nothing is ever unpickled"
        raise InputError(f"Cannot read {path}: {cause.rstrip('.')}.") from None


def arrays_in(path: Path) -> dict[str, Stored]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): Stored.open(path, name) for name in members}


def list_npz(path: Path, options: ReadOptions) -> Archive:
    """Each split's images and labels. No image is read."""
    options.refuse(["path_column"], "an .npz file holds its images itself")
    arrays = arrays_in(path)
    keys = _roles(list(arrays), options)
    given = {
        s: (arrays.get(keys.get(f"x_{s}", "")), arrays.get(keys.get(f"y_{s}", ""))) for s in SPLITS
    }
    if not any(x and y for x, y in given.values()):
        raise InputError(f"it needs x_train and y_train, or x and y; it has {', '.join(arrays)}.")
    parts, rest = parts_of(given), {k: x for k, x in arrays.items() if k not in keys.values()}
    archive = Archive(parts, arrays.get(keys.get("class_names", "")), [])
    if "train" in parts:
        archive = _with_columns(archive, rest, options)
    if rest:
        archive.notes.append(f"{path.name}: these arrays are not used: {quoted(rest)}.")
    own = split_in(path.stem)
    others = [p.name for p in sorted(path.parent.glob("*.npz")) if p != path and split_in(p.stem)]
    if own and own.split == "train" and others:
        archive.notes.append(
            f"Only {path.name} is read, not {quoted(others)}. To keep that split, save it in the "
            "same file as x_test and y_test."
        )
    return archive


def _roles(keys: list[str], options: ReadOptions) -> dict[str, str]:
    """Which key is x_train, y_val and so on, whether spelt `X_train`, `xtest` or `val_images`."""
    meanings = {}
    for key in keys:
        for role, words in _ROLES.items():
            if match := re.fullmatch(f"(?:{words})(?:{_SPLIT})?|{_SPLIT}(?:{words})", plain(key)):
                meanings[key] = role, WORDS[match[1] or match[2] or "train"]
    use = split_names.settled({split for _, split in meanings.values()})
    roles = {key: f"{role}_{use[split]}" for key, (role, split) in meanings.items()}
    roles |= {key: "class_names" for key in keys if plain(key) in _CLASS_NAMES}
    if options.label_column:
        if len(use) > 1:
            options.refuse(["label_column"], "each split has its own array of labels")
        roles = {key: role for key, role in roles.items() if role[0] != "y"}
        asked = columns.asked_for(keys, "label_column", options.label_column)
        roles[asked] = f"y_{next(iter(use.values()), 'train')}"
    found: dict[str, str] = {}
    for key, role in roles.items():
        if found.setdefault(role, key) != key:
            raise InputError(f"both {found[role]} and {key} could be {role}; keep one.")
    return found


def _with_columns(archive: Archive, rest: dict[str, Stored], options: ReadOptions) -> Archive:
    """Reads splits and groups from the arrays that have a value an image, and takes those out."""
    whole, parts = archive.parts["train"], dict(archive.parts)
    found = {k: c for k, x in rest.items() if (c := _as_column(k, x, len(whole.rows))) is not None}
    if not options.is_off("group_column") and (
        key := columns.group_column(found, options.group_column)
    ):
        whole = parts["train"] = whole._replace(groups=np.array(found.pop(key), object))
        archive = archive._replace(grouped_by=f"values of {key!r}")
        del rest[key]
    if options.is_off("split_column"):
        if len(parts) > 1:
            options.refuse(["split_column"], "each split has arrays of its own")
        return archive._replace(parts=parts)
    splits, used, notes = split_names.in_columns(found, options.split_column)
    archive.notes.extend(f"For these arrays {note}" for note in notes)
    for key in used:
        del rest[key]
    if splits:
        if None in splits:
            raise InputError(
                f"{quoted(used)}: image {splits.index(None)} is in no split, or in two."
            )
        if twice := [name for name in parts if name != "train" and name in splits]:
            raise InputError(f"both {used[0]} and x_{twice[0]} give the {twice[0]} split.")
        del parts["train"]
        for name in set(splits):
            parts[str(name)] = whole._replace(rows=np.flatnonzero(np.array(splits) == name))
    return archive._replace(parts=parts)


def _as_column(key: str, array: Stored, count: int) -> list[str] | None:
    """An array as text, with a value an image. Row numbers, as in `test_idx`, become flags."""
    if array.dtype.hasobject or len(array.shape) not in (1, 2) or array.shape[1:] not in ((), (1,)):
        return None
    values = np.asarray(array).ravel()
    if len(values) == count:
        return values.astype(str).tolist()
    if split_in(key) and values.dtype.kind in "iu" and np.isin(values, np.arange(count)).all():
        return np.isin(np.arange(count), values).astype(str).tolist()
    return None
