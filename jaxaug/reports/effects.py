"""What each axis does to test accuracy, over all the cells of a group. Nothing is chosen here."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxaug.reports.cells import RATE, Cell, axis_name, value_text
from jaxaug.reports.group import Group
from jaxaug.reports.statistics import Gain, claimed

Pairs = list[tuple[Cell, Cell]]


class Effect(NamedTuple):
    """The gain from one value of an axis to another, between cells that are otherwise alike."""

    group: str
    axis: str
    start: str
    end: str
    within: str
    """The cells that it is limited to, if it is not over all of them."""
    gain: Gain

    @property
    def change(self) -> str:
        return f"{axis_name(self.axis)} from {self.start} to {self.end}"

    def __str__(self) -> str:
        where = f"{self.group}: " if self.group else ""
        scope = f"At {self.within}" if self.within else "Over all cells"
        verb = {"better": "helped", "worse": "hurt", "undecided": "had no clear effect"}
        return f"{where}{scope}, taking {self.change} {verb[self.gain.finding]}: {self.gain}."


def effects(groups: Sequence[Group]) -> list[Effect]:
    """Each value of each axis against its first. The chance of any false claim is 5%."""
    found = [
        ((group.name, axis, *names), difference)
        for group in groups
        for axis in group.axes
        for names, pairs in _changes(group, axis)
        if (difference := group.difference(pairs))
    ]
    gains = claimed([difference for _, difference in found])
    return [Effect(*names, gain) for (names, _), gain in zip(found, gains, strict=True)]


def _changes(group: Group, axis: str) -> Iterator[tuple[tuple[str, str, str], Pairs]]:
    lines: dict[str, dict[str, Cell]] = collections.defaultdict(dict)
    for point in group.grid:
        if axis in point.values:
            lines[point.apart_from(axis)][value_text(point.values[axis])] = point.cell
    start, *ends = group.axes[axis]
    lines = {others: line for others, line in lines.items() if start in line and len(line) > 1}
    for end in ends:
        yield (start, end, ""), [(line[end], line[start]) for line in lines.values() if end in line]
    if axis == RATE and start == "0" and len(lines) > 1:  # Does θ's learning help, at each N?
        for others, line in lines.items():
            pairs = [(cell, line[start]) for value, cell in line.items() if value != start]
            yield (start, "above 0", others), pairs
