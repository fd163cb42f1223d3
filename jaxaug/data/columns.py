"""Works out which column of a table is which, where only one reading fits."""

import re
from collections.abc import Collection, Mapping, Sequence

from jaxaug.data.cells import LABEL_HEADING, PATH_HEADING, sampled
from jaxaug.data.locate import Locator
from jaxaug.data.split_names import plain, split_in
from jaxaug.errors import InputError
from jaxaug.text import quoted

Columns = Mapping[str, Sequence[str]]

_IMAGE_ID = re.compile(r"(image|img|file|photo|picture)?(id|uid)(code)?")
_ID = re.compile(r"(?i:(.*[\W_])?(id|uid|idx|index))|.*[a-z]I[dD]|Unnamed.*")
_NO_LABEL = re.compile(r"width|height|size|notes?|comments?|description|date|time(stamp)?|url")
# From the widest group to the narrowest: a patient has several studies or lesions.
_GROUPS = [
    re.compile(f"{word}(id|uid|no|number|name)?")
    for word in ("patient", "subject", "participant", "group", "case", "study", "lesion", "slide")
]
_ONE, _ZERO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}


def asked_for(columns: Collection[str], field: str, name: str) -> str:
    """The column that a field names, in any case."""
    alike = [name] if name in columns else [x for x in columns if plain(x) == plain(name)]
    if len(alike) != 1:
        raise InputError(f"data.{field} is {name!r}, but the columns are {quoted(columns, 20)}.")
    return alike[0]


def path_column(columns: Columns, asked: str | None, locator: Locator) -> str:
    """The column whose values name the most files. Headings only settle a tie."""
    names = [asked_for(columns, "path_column", asked)] if asked else list(columns)
    locator.searches |= bool(asked) and _files_named(columns[names[0]], locator) == []
    files = {name: _files_named(columns[name], locator) for name in names}
    counts = {name: len(set(found)) for name, found in files.items()}
    if not (most := max(counts.values())):
        raise InputError(
            f"no file in or under {locator.base} is named by {quoted(names, 20)}; set data.dir or "
            "data.path_column."
        )
    fitting = [name for name in names if counts[name] >= 0.8 * most]
    for heading in (re.compile("path"), PATH_HEADING, _IMAGE_ID, re.compile(r".*\D.*")):
        fitting = [name for name in fitting if heading.fullmatch(plain(name))] or fitting
    if len({tuple(files[name]) for name in fitting}) > 1:
        raise InputError(f"each of {quoted(fitting)} names files; set data.path_column.")
    return fitting[0]


def group_column(columns: Columns, asked: str | None) -> str | None:
    """The column that was asked for, or one headed like `patient_id` whose values repeat."""
    if asked:
        return asked_for(columns, "group_column", asked)
    found = (name for pattern in _GROUPS for name in columns if pattern.fullmatch(plain(name)))
    return next((name for name in found if _repeats(columns[name])), None)


def label_columns(
    columns: Columns, asked: str | None, every: Collection[str], classes: Collection[str]
) -> list[str]:
    """The column of labels, or the columns of a one-hot label. `columns` are those still free."""
    if asked:
        parts = [asked] if asked in every else asked.split(",")
        return [asked_for(every, "label_column", part.strip()) for part in parts]
    fitting = [name for name in headed(columns) if plain(name) == "label"] or headed(columns)
    known = {name.casefold() for name in classes}
    fitting = fitting or [
        name for name in columns if known and set() < _values(columns[name]) - {""} <= known
    ]
    if not fitting and len(columns) == 1 and _repeats(*columns.values()):
        fitting = list(columns)
    if not fitting:
        fitting = [name for name in columns if _could_be_classes(name, columns[name])]
        fitting = [name for name in fitting if not _ID.fullmatch(name)] or fitting
        hot = binary(columns)
        if _one_hot_share(columns) > 0.7 and set(fitting) <= set(hot):
            return hot
    # A number and a name for each class are one reading, and the name says more.
    if fitting and all(_go_together(columns[fitting[0]], columns[name]) for name in fitting):
        return [min(fitting, key=lambda name: columns[name][0].isdecimal())]
    cause = f"each of {quoted(fitting)} could be" if fitting else "no column looks like"
    raise InputError(
        f"{cause} the label. The columns are {quoted(every, 20)}; set data.label_column to one, or "
        "to several one-hot columns with commas between."
    )


def headed(columns: Columns) -> list[str]:
    """The columns whose headings say that they are labels."""
    return [name for name in columns if LABEL_HEADING.fullmatch(plain(name))]


def binary(columns: Columns) -> list[str]:
    return [name for name in columns if _values(columns[name]) <= _ONE | _ZERO]


def are_classes(columns: Columns) -> bool:
    """Whether the columns of 0 and 1 are one label, so that one headed `train` is no split."""
    return not all(map(split_in, binary(columns))) and _one_hot_share(columns) == 1


def labels_in(columns: Columns, names: Sequence[str]) -> list[str]:
    """Each row's label. Of one-hot columns it is the heading, or the headings joined by "|"."""
    if len(names) == 1:
        return [re.sub(r"^(-?\d+)\.0+$", r"\1", value) for value in columns[names[0]]]
    if wrong := [name for name in names if not _values(columns[name]) <= _ONE | _ZERO]:
        raise InputError(
            f"data.label_column names several columns, but {wrong[0]!r} is not 0 or 1."
        )
    rows = zip(*(columns[name] for name in names), strict=True)
    return [
        "|".join(n for n, x in zip(names, row, strict=True) if x.lower() in _ONE) for row in rows
    ]


def _files_named(values: Sequence[str], locator: Locator) -> list[str]:
    return [found[0] for value in sampled(list(values)) if (found := locator.matches(value))]


def _values(values: Sequence[str]) -> set[str]:
    return {value.lower() for value in set(values)}


def _repeats(values: Sequence[str]) -> bool:
    return len(set(values)) < len(values)


def _could_be_classes(heading: str, values: Sequence[str]) -> bool:
    filled = [value for value in values if value]
    if _NO_LABEL.fullmatch(plain(heading)) or 4 * len(filled) < len(values):
        return False
    return 1 < len(set(filled)) <= max(2, 0.7 * len(filled))


def _one_hot_share(columns: Columns) -> float:
    """The share of rows in which exactly one of the columns of 0 and 1 is set."""
    if len(names := binary(columns)) < 2:
        return 0
    labels = labels_in(columns, names)
    return sum(label in names for label in labels) / len(labels)


def _go_together(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
