"""A CSV file of images and their labels, and perhaps their splits and groups."""

import collections
import dataclasses
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxaug.data import labels, split_names
from jaxaug.data.assemble import assemble
from jaxaug.data.dataset import Dataset
from jaxaug.data.listing import Contents, Entry, list_files
from jaxaug.data.options import OFF, ReadOptions
from jaxaug.data.sheet import Sheet, read_sheet
from jaxaug.data.split_names import split_in
from jaxaug.data.walking import named_as_image
from jaxaug.errors import InputError
from jaxaug.text import printable

_FEW_BAD_ROWS, _SHOWN = 5, 10


def read_table(path: Path, options: ReadOptions) -> Dataset:
    return assemble(list_files(list_table(path, options), options), options)


def list_table(path: Path, options: ReadOptions, classes: Collection[str] = ()) -> Contents:
    """The rows that can be used. Paths start from `data.dir`, or else from the file's folder.

    A label that is among `classes` is never taken for a missing one.
    """
    first = read_sheet(path, options, classes)
    contents = Contents(str(path.absolute()), notes=first.notes, grouped_by=first.grouped_by)
    sheets = [first, *_beside(first, options, contents)]
    missing = labels.missing_among({label for sheet in sheets for label in sheet.labels}, classes)
    missing = {""} if options.earlier_rules else missing
    rows = [row for sheet in sheets for row in _entries(sheet, missing, contents)]
    contents.entries = _once_each(rows, contents)
    if not contents.entries:
        example = "".join(f"; for one, {a}: {b}" for a, b in list(contents.skipped.items())[:1])
        raise InputError(printable(f"{path} has no row with an image and a label{example}."))
    _read_folders(contents, options, as_groups=first.groups is None)
    return contents


def _beside(first: Sheet, options: ReadOptions, contents: Contents) -> Iterator[Sheet]:
    """The labelled test.csv and val.csv that lie beside a train.csv. Gives each its split."""
    own = split_in(first.path.stem)
    if not own or own.split != "train" or options.is_off("split_column"):
        return
    named = {
        path: name.split
        for path in sorted(first.path.parent.iterdir())
        if path.suffix == first.path.suffix and not path.name.startswith(".")
        if (name := split_in(path.stem)) and name.rest == own.rest and name.split != "train"
    }
    asked = dataclasses.replace(options, label_column=",".join(first.label_columns))
    use, given = split_names.settled(set(named.values())), set(first.splits or ())
    for path, split in named.items():
        try:
            if use[split] in given:
                raise InputError(f"{path}: {first.path.name} has a {use[split]} split of its own.")
            sheet = read_sheet(path, dataclasses.replace(asked, split_column=OFF))
            if len(set(sheet.labels) - labels.missing_among(set(sheet.labels))) < 2:
                raise InputError(f"{path}: its rows have no labels, or all the same one.")
        except InputError as error:
            contents.notes.append(f"{path.name} is not used as a split. {error}")
            continue
        first.splits = first.splits or ["train"] * len(first.files)
        sheet.splits = [use[split]] * len(sheet.files)
        contents.notes.append(f"{path.name}, beside {first.path.name}, is the {use[split]} split.")
        yield sheet


def _entries(sheet: Sheet, missing: set[str], contents: Contents) -> list[tuple[str, Entry]]:
    """Each usable row's place and entry. Others are skipped or, if many, refused at once."""
    rows, bad, width = [], {}, len(sheet.table.headings)
    counts = collections.Counter(sheet.labels)
    for n, (line, row) in enumerate(sheet.table.rows):
        place, label = f"{sheet.path}, line {line}", labels.canonical(sheet.labels[n])
        split = sheet.splits[n] if sheet.splits else None
        files = _files(sheet, n)
        if any(row[width:]):
            bad[line] = "has more cells than the header; quote those with commas"
        elif not sheet.files[n] or _is_footer(sheet, n, counts):
            bad[line] = "names no image"
        elif label in missing:
            contents.skip([place], f"{sheet.files[n]} is unlabelled ({label!r})", split)
        elif re.search(r"[\x00-\x1f]", label + sheet.files[n]):
            bad[line] = f"has a control character in {sheet.files[n]!r} or its class {label!r}"
        elif sheet.splits and split is None:
            bad[line] = f"has the split {sheet.split_cells[n]!r}, not train, val or test"
        elif len(files) > 1:
            bad[line] = f"could be {files[0]} or {files[1]}; set data.dir to the folder of one"
        else:
            file = files[0] if files else sheet.locator.path(sheet.files[n])
            group = (sheet.groups[n],) if sheet.groups else ()
            rows.append((place, Entry(file, label, split, group)))
    if len(bad) > max(_FEW_BAD_ROWS, len(sheet.files) // 10) or (bad and not rows):
        shown = "; ".join(f"line {line} {bad[line]}" for line in list(bad)[:_SHOWN])
        more = f"; and {len(bad) - _SHOWN} more" if len(bad) > _SHOWN else ""
        raise InputError(printable(f"{sheet.path}: {len(bad)} rows are bad: {shown}{more}."))
    splits = dict(zip((row.line for row in sheet.table.rows), sheet.splits or (), strict=False))
    for line, cause in bad.items():
        contents.skip([f"{sheet.path}, line {line}"], cause, splits.get(line))
    return rows


def _files(sheet: Sheet, row: int) -> list[str]:
    """What a search finds for a row. Nothing if paths are taken as they stand."""
    if not sheet.locator.searches:
        return []
    files, own = sheet.locator.matches(sheet.files[row]), split_in(sheet.path.stem)
    if own and own.split == "train" and not sheet.split_cells and "/" not in sheet.files[row]:
        # If train/5.jpg is lost, test/5.jpg must not be given its label.
        files = [file for file in files if sheet.locator.splits_of(file) != {"test"}]
    split = sheet.splits[row] if sheet.splits else own and own.split
    return sheet.locator.likeliest(files, sheet.labels[row], split or None)


def _is_footer(sheet: Sheet, row: int, counts: collections.Counter[str]) -> bool:
    """A row such as `Total,15` names no file, and has a label that no other row has."""
    cell = sheet.files[row]
    is_alone = counts[sheet.labels[row]] == 1
    return is_alone and not named_as_image(cell) and not sheet.locator.matches(cell)


def _read_folders(contents: Contents, options: ReadOptions, as_groups: bool) -> None:
    """The folders in the paths may give the split, and the groups if no column does."""
    entries = contents.entries
    folders = [os.path.dirname(entry.path) for entry in entries]
    start = len(os.path.commonpath(set(folders)))
    paths = [tuple(filter(None, folder[start:].split(os.sep))) for folder in folders]
    pairs = {(folder, entry.label) for folder, entry in zip(folders, entries, strict=True)}
    if as_groups and len(pairs) > len({label for _, label in pairs}):
        contents.entries = [
            entry._replace(
                groups=tuple(
                    x for x in path if x.casefold() != entry.label.casefold() and not split_in(x)
                )
            )
            for entry, path in zip(entries, paths, strict=True)
        ]
    contents.find_splits_in(paths, options)


def _once_each(rows: list[tuple[str, Entry]], contents: Contents) -> list[Entry]:
    """Drops repeated rows, and skips an image that is listed with two classes."""
    classes = labels.class_of(entry.label for _, entry in rows)
    seen: dict[str, tuple[str, Entry]] = {}
    disputed = {}
    for place, entry in rows:
        first_place, first = seen.setdefault(entry.path, (place, entry))
        if classes[first.label] != classes[entry.label]:
            disputed[entry.path] = (
                f"listed with two labels, {first.label!r} ({os.path.basename(first_place)}) and "
                f"{entry.label!r} ({os.path.basename(place)})"
            )
    if len(disputed) > max(_FEW_BAD_ROWS, len(seen) // 10):
        contents.notes.append(
            f"The labels look multiple: {len(disputed)} of {len(seen)} images are listed with more "
            "than one, and are skipped. Each image needs one class."
        )
    for path, cause in disputed.items():
        contents.skip([path], cause, seen[path][1].split)
    kept = {(e.path, e.split): e for _, e in reversed(rows) if e.path not in disputed}
    return list(reversed(kept.values()))
