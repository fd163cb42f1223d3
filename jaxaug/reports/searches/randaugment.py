"""RandAugment's part of a report: its grid."""

import math
from typing import Any

from jaxaug.reports.page import Page
from jaxaug.reports.tables import Column, Table


def add_to(page: Page, config: Any, lines: list[dict[str, Any]], *_: Any) -> None:
    page.parts += filter(None, [_grid(lines)])


def _grid(lines: list[dict[str, Any]]) -> Table | None:
    fields = ("num_ops", "magnitudes", "rewards")
    own = (map(line.get, fields) for line in lines if "magnitudes" in line)
    cells = [cell for columns in own for cell in zip(*columns, strict=True)]
    cells.sort(key=lambda cell: math.inf if cell[2] is None else -cell[2])
    columns = [Column("Ops, N", "d"), Column("Magnitude, M", "g"), Column("Reward", ".4f")]
    note = "From the best cell, which is kept, to the worst. Of equals, the mildest is first."
    return Table("grid", "RandAugment's grid", columns, cells, note) if cells else None
