"""Whether the search beat each control. docs/sweeps.md explains the rule."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxaug.reports.cells import Cell
from jaxaug.reports.group import Choice, Group
from jaxaug.reports.statistics import MOST_SEEDS, Difference, Gain, claimed


class Verdict(NamedTuple):
    """The search's test accuracy less a control's, each tuned on validation data."""

    search: Cell
    control: Cell
    gain: Gain
    seeds: int
    """How many have a run on both sides."""
    luck: float
    """What was taken off `gain` for the luck of choosing the two cells."""

    @property
    def finding(self) -> str:
        """One of "better", "worse" and "undecided"."""
        return self.gain.finding

    def __str__(self) -> str:
        where, control = f"{self.search.group}: " if self.search.group else "", self.control.arm
        if math.isinf(self.gain.radius):
            return f"{where}One seed is too few to compare with {control} ({self.gain})."
        if self.finding != "undecided":
            verb = "beat" if self.finding == "better" else "did worse than"
            return f"{where}The search {verb} {control}: {self.gain}."
        needed = self.gain.seeds_needed
        return (
            f"{where}{self.seeds} seeds cannot tell the search from {control}: {self.gain}. "
            f"A true difference of that size would take "
            f"{f'about {needed}' if needed else f'over {max(MOST_SEEDS, self.seeds)}'} seeds."
        )


def verdicts(groups: Sequence[Group]) -> list[Verdict]:
    """One for each group and control. The chance that any of them is a false claim is 5%."""
    found = [each for group in groups for each in _comparisons(group)]
    gains = claimed([difference for _, _, difference, _ in found])
    return [
        Verdict(search, control, gain, difference.seeds, luck)
        for (search, control, difference, luck), gain in zip(found, gains, strict=True)
    ]


def control_of(group: Group, cell: Cell, arm: str) -> Choice | None:
    """The best of a control's cells that have `cell`'s search fields, such as its N.

    If they have no validation accuracy to choose by, it is the one with all of `cell`'s fields.
    """
    own = [c for c in group.controls if c.arm == arm and _agree(c, cell, "search.")]
    return group.chosen(own) or group.chosen([c for c in own if _agree(c, cell, "")])


def _comparisons(group: Group) -> Iterator[tuple[Cell, Cell, Difference, float]]:
    if not (best := group.best):
        return
    for arm in dict.fromkeys(cell.arm for cell in group.controls):
        control = control_of(group, best.cell, arm)
        if control and (difference := group.difference([(best.cell, control.cell)])):
            luck = best.luck - control.luck if difference.error else 0.0
            yield best.cell, control.cell, difference._replace(mean=difference.mean - luck), luck


def _agree(control: Cell, cell: Cell, prefix: str) -> bool:
    shared = (axis for axis in control.values if axis.startswith(prefix) and axis in cell.values)
    return all(control.values[axis] == cell.values[axis] for axis in shared)
