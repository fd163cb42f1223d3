"""A table as CSV, Markdown and LaTeX. Text stays text in each: none is a formula or markup."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxaug.reports.latex import escaped


class Column(NamedTuple):
    title: str
    format: str = ""
    """For its numbers, everywhere but in CSV, which keeps all their digits."""
    centred: bool = False


class Table(NamedTuple):
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    """The last cell of a short row spans the columns that are left."""
    note: str = ""
    shares: Sequence[Sequence[float]] = ()
    """On a page, how deeply to shade each cell after a row's first, from 0 to 1."""
    rule_above: int = 0
    """A row that starts a second part, if any does."""

    def text(self) -> list[list[str]]:
        """The titles, then the rows."""
        body = [list(map(_shown, row, self.columns)) for row in self.rows]
        return [[column.title for column in self.columns], *body]

    def dicts(self) -> list[dict[str, Any]]:
        """A dict for each row, which `pandas.DataFrame` takes as it is."""
        titles = [column.title for column in self.columns]
        return [dict(zip(titles, self._filled(row, None), strict=True)) for row in self.rows]

    def csv(self) -> str:
        rows = (self._filled(row, None) for row in self.rows)
        return "".join(map(csv_line, ([column.title for column in self.columns], *rows)))

    def markdown(self) -> str:
        head, *body = ([_markdown(cell) for cell in self._filled(row, "")] for row in self.text())
        rule = ["--:" if column.format else "---" for column in self.columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))

    def latex(self) -> str:
        """A `tabular` that needs no package. Its caption is in a comment above it."""
        head, *body = map(self._latex_row, self.text())
        if 0 < self.rule_above < len(body):
            body.insert(self.rule_above, r"\hline")
        layout = "".join("c" if c.centred else "r" if c.format else "l" for c in self.columns)
        caption = escaped(" ".join(f"{self.title}. {self.note}".split()))
        lines = [rf"\begin{{tabular}}{{{layout}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        return "\n".join([f"% {caption}", *lines, r"\end{tabular}", ""])

    def _latex_row(self, row: Sequence[str]) -> str:
        *cells, last = map(escaped, row)
        if (span := len(self.columns) - len(cells)) > 1:
            last = rf"\multicolumn{{{span}}}{{c}}{{{last}}}"
        return " & ".join([*cells, last]) + r" \\"

    def _filled(self, row: Sequence[Any], blank: str | None) -> list[Any]:
        return [*row, *[blank] * (len(self.columns) - len(row))]


def csv_line(row: Sequence[Any]) -> str:
    csv.writer(out := io.StringIO()).writerow(
        [_no_formula(x) if isinstance(x, str) else x for x in row]
    )
    return out.getvalue()


def _shown(value: Any, column: Column) -> str:
    if value is None:
        return "–"
    return " ".join(value.split()) if isinstance(value, str) else format(value, column.format)


def _no_formula(text: str) -> str:
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
