"""A CSV file of image paths and labels, and perhaps splits."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxaug.data import listing
from jaxaug.data.dataset import Dataset, split_named
from jaxaug.data.options import ReadOptions
from jaxaug.errors import InputError

_HEADINGS = {
    "path": r"(image|img|file)?(path|filename|filepath)s?|(image|img|file)(name|file)?s?",
    "label": r"(label|class|category|target)(name|s|es)?",
    "split": r"split|set|subset|partition",
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20

Rows = list[tuple[int, list[str]]]


def read_table(path: Path, options: ReadOptions) -> Dataset:
    """Paths are taken from `data.dir` if it is set, and from the file's own folder if not."""
    base = Path(options.dir or path.parent).expanduser().absolute()
    try:
        entries = list(_entries(path.read_text("utf-8-sig"), base))
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8".') from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    return listing.assemble(listing.list_files(str(path.absolute()), entries), options)


def _entries(text: str, base: Path) -> Iterator[listing.Entry]:
    rows, columns, width = _table(text, base)
    first_seen: dict[str, tuple[int, listing.Entry]] = {}
    spellings: dict[object, str] = {}
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"line {line} has more cells than the header; quote those with commas."
            )
        row = {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}
        if missing := [name for name, cell in row.items() if not cell]:
            raise InputError(f"line {line} has no {missing[0]}.")
        split = split_named(row.get("split", "train"))
        if split is None:
            raise InputError(f"line {line} has the split {row['split']!r}, not train, val or test.")
        label = re.sub(r"^(\d+)\.0+$", r"\1", listing.canonical(row["label"]))
        if re.search(r"[\x00-\x1f]", label):
            raise InputError(f"line {line} has a control character in the class {label!r}.")
        if (other := spellings.setdefault(label.casefold(), label)) != label and len(label) > 1:
            raise InputError(
                f"line {line} has the class {label!r}, and another {other!r}; use one."
            )
        entry = listing.Entry(_located(row["path"], base), label, split)
        earlier_line, earlier = first_seen.setdefault(entry.path, (line, entry))
        if earlier.label != label:
            raise InputError(
                f"lines {earlier_line} and {line} give {row['path']} different classes."
            )
        if earlier is entry or earlier.split != split:
            yield entry


def _table(text: str, base: Path) -> tuple[Rows, dict[str, int], int]:
    """The rows below the header, the column of each heading, and how many columns there are."""
    readings = [_rows(text, delimiter) for delimiter in _DELIMITERS]
    for rows in readings:
        for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
            columns = _columns(cells)
            if "path" in columns and "label" in columns:
                return [row for row in rows[index + 1 :] if row[1] != cells], columns, len(cells)
    for rows in readings:
        if rows and len(rows[0][1]) == 2 and Path(_located(rows[0][1][0], base)).is_file():
            return rows, {"path": 0, "label": 1}, 2
    raise InputError("it needs a header with a path column and a label column, such as path,label.")


def _rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row[1])]


def _columns(cells: list[str]) -> dict[str, int]:
    words = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
    matches = {
        name: [at for at, word in enumerate(words) if re.fullmatch(pattern, word)]
        for name, pattern in _HEADINGS.items()
    }
    columns: dict[str, int] = {}
    for name, found in matches.items():
        exact = [at for at in found if words[at] == name] or found
        if len(exact) > 1 and matches["path"] and matches["label"]:
            one, other = (cells[at] for at in exact[:2])
            raise InputError(f"both {one!r} and {other!r} could be the {name}; call one {name!r}.")
        columns |= {name: exact[0]} if exact else {}
    return columns


def _located(cell: str, base: Path) -> str:
    return os.path.normpath(os.path.join(base, os.path.expanduser(cell.replace("\\", "/"))))
