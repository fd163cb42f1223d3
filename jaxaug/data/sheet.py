"""One table, as columns of the things that a data set needs from it."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

from jaxaug.data import cells, columns, split_names
from jaxaug.data.columns import Columns
from jaxaug.data.locate import Locator
from jaxaug.data.options import ReadOptions
from jaxaug.errors import InputError
from jaxaug.text import printable, quoted


@dataclasses.dataclass
class Sheet:
    """Each list but `label_columns` and `notes` has an item for each of `table.rows`."""

    path: Path
    table: cells.Table
    locator: Locator
    files: list[str]
    labels: list[str]
    label_columns: list[str]
    splits: list[str | None] | None
    split_cells: list[str]
    groups: list[str] | None
    grouped_by: str
    notes: list[str]


def read_sheet(path: Path, options: ReadOptions, classes: Collection[str] = ()) -> Sheet:
    """`classes`, if a model's are known, help to find the column of labels."""
    try:
        return _sheet(path, options, classes)
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None


def _sheet(path: Path, options: ReadOptions, classes: Collection[str]) -> Sheet:
    locator = Locator(Path(os.path.abspath(Path(options.dir or path.parent).expanduser())))
    table = cells.read(path, locator)
    every = table.columns()
    files = columns.path_column(every, options.path_column, locator)
    split = _split(_without(every, [files]), options)
    free = _without(every, [files, *split.used])
    group = _group(every, free, options)
    label = columns.label_columns(_without(free, [group]), options.label_column, every, classes)
    notes = list(split.notes)
    if unused := _without(free, [group, *label]):
        notes.append(
            f"the images are in {files!r} and the labels in {quoted(label)}. Not used: "
            f"{quoted(unused)}."
        )
    return Sheet(
        path=path,
        table=table,
        locator=locator,
        files=every[files],
        labels=columns.labels_in(every, label),
        label_columns=label,
        splits=split.splits,
        split_cells=every[split.used[0]] if split.splits else [],
        groups=every[group] if group else None,
        grouped_by=f"values of {group!r}" if group else "sub-folders",
        notes=[f"{path.name}: {note}" for note in notes],
    )


def _without(found: Columns, names: Collection[str | None]) -> Columns:
    return {name: values for name, values in found.items() if name not in names}


def _split(free: Columns, options: ReadOptions) -> split_names.SplitColumns:
    """A column of labels is no split, and one that the user turned off is no label."""
    if options.split_column and not options.is_off("split_column"):
        return split_names.in_columns(free, options.split_column)
    taken = [*(options.label_column or "").split(","), options.group_column, *columns.headed(free)]
    if len(free) < 2 or columns.are_classes(free):
        taken += columns.binary(free) if len(free) > 1 else free
    if options.is_off("split_column"):
        return split_names.SplitColumns(None, split_names.candidates(_without(free, taken)), [])
    return split_names.in_columns(_without(free, taken), None)


def _group(every: Columns, free: Columns, options: ReadOptions) -> str | None:
    if options.is_off("group_column") or (len(free) < 2 and not options.group_column):
        return None
    if options.group_column:
        return columns.group_column(every, options.group_column)
    # While the label is in doubt, a column such as `subject` or `group` may be it.
    known = options.label_column or columns.headed(free)
    doubtful = (
        [] if known else [x for x in free if x.lower() in ("subject", "group", "case", "lesion")]
    )
    return columns.group_column(_without(free, [options.label_column, *doubtful]), None)
