"""Parts a table's text into a header and rows, losing none to a stray quotation mark."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxaug.data.locate import Locator
from jaxaug.data.split_names import plain
from jaxaug.data.walking import named_as_image
from jaxaug.errors import InputError
from jaxaug.text import quoted

PATH_HEADING = re.compile(
    r"(image|img|file)?(path|filename|filepath)s?|(image|img|file)(name|file)?s?"
)
LABEL_HEADING = re.compile(r"(label|class|category|target)(name|s|es)?")
_DELIMITERS = ",;\t| "
_SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    headings: list[str]
    """Without a header, these are "1", "2" and so on."""
    rows: list[Row]

    def columns(self) -> dict[str, list[str]]:
        return {
            heading: [cells[at] if at < len(cells) else "" for _, cells in self.rows]
            for at, heading in enumerate(self.headings)
        }


def sampled(items: list) -> list:
    """Some from all through a list, for deciding how to read it."""
    return items[: _SAMPLE // 4] + items[_SAMPLE // 4 :: 1 + len(items) // _SAMPLE]


def read(path: Path, locator: Locator) -> Table:
    """The delimiter is the one that leaves cells that name files. Sets `locator.searches`."""
    try:
        lines = [line + "\n" for line in path.read_text("utf-8-sig").split("\n")]
    except UnicodeDecodeError:
        raise InputError('it is not UTF-8 text; save it as "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    some = sampled(lines)
    readings = {d: [_alone(line, d) for line in some if d in line.strip()] for d in _DELIMITERS}
    for locator.searches in (False, True):
        named = {
            delimiter: sum(any(map(locator.matches, cells)) for cells in rows)
            for delimiter, rows in readings.items()
        }
        delimiter = max(named, key=lambda d: named[d] * (1 if d == " " else 2))
        if 2 * named[delimiter] >= len(readings[delimiter]) > 0 and _is_sure(named, readings):
            break
    if not named[delimiter]:
        raise InputError(_no_files(readings, locator))
    return _below_header(list(_rows(lines, delimiter, locator)), locator)


def _is_sure(named: dict[str, int], readings: dict[str, list[list[str]]]) -> bool:
    """Whether nearly every line names a file as it stands, so that no search is needed."""
    return max(named.values()) >= 0.9 * max(map(len, readings.values())) - 3


def _no_files(readings: dict[str, list[list[str]]], locator: Locator) -> str:
    rows = max((readings[d] for d in _DELIMITERS[:-1]), key=len)
    if len(rows) < 2:
        return "it needs rows with an image's path and its label, such as cats/1.jpg,cat."
    return (
        f"no column names image files in or under {locator.base}. Its first rows are "
        f"{quoted(rows[0], 20)} and then {quoted(rows[1], 20)}. Set data.dir to the folder of the "
        "images; data.path_column chooses among the columns that name them."
    )


def _rows(lines: list[str], delimiter: str, locator: Locator) -> Iterator[Row]:
    """A quoted cell may go on over several lines, unless one of those is a row of its own."""
    start = 0
    while start < len(lines):
        rest = (lines[number] for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, length = next(reader), reader.line_num
        except csv.Error:
            cells, length = [], 0
        swallowed = (_alone(line, delimiter) for line in lines[start + 1 : start + length])
        if not length or any(map(locator.matches, itertools.chain.from_iterable(swallowed))):
            cells, length = _alone(lines[start], delimiter), 1
        if any(cells := [cell.strip() for cell in cells]):
            yield Row(start + 1, cells)
        start += length


def _alone(line: str, delimiter: str) -> list[str]:
    """The cells of one line. If its quotation marks do not pair up, they mean nothing."""
    line = line.rstrip("\n")
    try:
        cells = next(
            csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True), []
        )
    except csv.Error:
        cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
    return [cell.strip() for cell in cells]


def _below_header(rows: list[Row], locator: Locator) -> Table:
    """The header is the fullest row above the first that names a file, if it looks like no data."""

    def known(cells: list[str]) -> int:
        return sum(
            bool(h.fullmatch(plain(c))) for c in cells for h in (PATH_HEADING, LABEL_HEADING)
        )

    def names_a_file(cells: list[str]) -> bool:
        is_header = known(cells) and not any(map(named_as_image, cells))
        return not is_header and any(map(locator.matches, cells))

    first = next((n for n, row in enumerate(rows) if names_a_file(row.cells)), 0)
    below = {cell for row in sampled(rows[first:]) for cell in row.cells}

    def is_data(cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        return any(named_as_image(c) or c in below for c in filled) and not known(filled)

    above = [row for row in rows[:first] if sum(map(bool, row.cells)) > 1]
    if titles := [row for row in above if not is_data(row.cells)]:
        header = max(titles, key=lambda row: (known(row.cells), sum(map(bool, row.cells))))
        body = [row for row in rows if row.line > header.line and row.cells != header.cells]
        names = header.cells
    else:
        body = above + rows[first:]
        widths = sorted(len(row.cells) for row in body)
        names = [""] * widths[len(widths) // 2]
    unique = [
        name if name and name not in names[:at] else f"{name} {at + 1}".strip()
        for at, name in enumerate(names)
    ]
    return Table(unique, body)
