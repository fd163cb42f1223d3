"""A table as CSV, Markdown and LaTeX. Text stays text in each: none is a formula or markup."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "η_θ": r"$\eta_\theta$",
    "θ": r"$\theta$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
}


class Column(NamedTuple):
    title: str
    format: str = ""
    """For its numbers, everywhere but in CSV, which keeps all their digits."""


class Table(NamedTuple):
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    shares: Sequence[Sequence[float]] = ()
    """On a page, how deeply to shade each cell after a row's first, from 0 to 1."""

    def text(self) -> list[list[str]]:
        """The titles, then the rows."""
        body = [[_shown(x, c) for x, c in zip(row, self.columns, strict=True)] for row in self.rows]
        return [[column.title for column in self.columns], *body]

    def dicts(self) -> list[dict[str, Any]]:
        """A dict for each row, which `pandas.DataFrame` takes as it is."""
        return [{c.title: x for c, x in zip(self.columns, row, strict=True)} for row in self.rows]

    def csv(self) -> str:
        return "".join(map(csv_line, ([column.title for column in self.columns], *self.rows)))

    def markdown(self) -> str:
        head, *body = ([_markdown(cell) for cell in row] for row in self.text())
        rule = ["--:" if column.format else "---" for column in self.columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))

    def latex(self) -> str:
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in self.text())
        layout = "".join("r" if column.format else "l" for column in self.columns)
        lines = [rf"\begin{{tabular}}{{{layout}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])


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


def _latex(text: str) -> str:
    return re.sub(
        "|".join(map(re.escape, sorted(_LATEX, key=len, reverse=True))),
        lambda m: _LATEX[m[0]],
        text,
    )
