"""Draws a split that keeps each group, such as a patient's images, on one side."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxaug.data.dataset import Split

FEWEST = 3
"""The groups that a class needs: one for each split."""
_LARGEST_SHARE = 0.85  # A group with more of its class leaves too little to score on.


class Grouping(NamedTuple):
    units: Int[np.ndarray, " N"]
    """For each image, the number of the group, or of the lone image, that it moves with."""
    whole: int
    """How many groups stay whole."""
    thin: list[int]
    """The classes whose groups are too few or too uneven, and whose images are drawn singly."""


def grouping(split: Split) -> Grouping | None:
    """The widest groups that leave the fewest classes thin. None if no two images share a group."""
    if split.groups is None:
        return None
    found = [one for names in split.groups.T if (one := _grouping(split, names))]
    return min(found, key=lambda one: len(one.thin), default=None)


def _grouping(split: Split, names: np.ndarray) -> Grouping | None:
    distinct, group, sizes = np.unique(names.astype(str), return_inverse=True, return_counts=True)
    loose = (distinct == "")[group] | (sizes[group] == 1)
    if loose.all():
        return None
    alone = len(distinct) + np.unique(split.digests, return_inverse=True)[1]
    units = np.where(loose, alone, group)
    (_, classes), counts = np.unique([units, split.labels], axis=1, return_counts=True)
    totals = np.bincount(split.labels)
    largest = np.zeros_like(totals)
    np.maximum.at(largest, classes, counts)
    thin = (np.bincount(classes) < FEWEST) | (largest > _LARGEST_SHARE * totals)
    # A group that is also in another class stays whole for that one's sake.
    whole = ~loose & np.isin(group, group[~thin[split.labels]])
    parted = np.unique(split.labels[~loose & ~whole]).tolist()
    return Grouping(np.where(whole, group, alone), len(np.unique(group[whole])), parted)


def draw(
    labels: Int[np.ndarray, " N"], units: Int[np.ndarray, " N"], count: int, seed: int, spare: int
) -> Bool[np.ndarray, " N"]:
    """Marks whole units that hold about `count` images, with each class near its share.

    Each class keeps `spare` units if it can, and one in any case.
    """
    _, units = np.unique(units, return_inverse=True)
    (unit_of, class_of), sizes = np.unique([units, labels], axis=1, return_counts=True)
    starts = np.searchsorted(unit_of, np.arange(units.max() + 2))
    totals, left = np.bincount(labels), np.bincount(class_of)
    wanted, held = totals * count / len(labels), np.zeros(len(totals))
    fewest, most = np.clip(left - 1, 1, spare), np.maximum(0.6 * totals, 1.2 * wanted)
    taken = np.zeros(units.max() + 1, bool)
    shuffled = np.random.RandomState(seed).permutation(len(taken))
    smallest_first = shuffled[np.argsort(np.bincount(units)[shuffled], kind="stable")]
    # First the units that bring the counts closer; then, for a class still short, the smallest.
    for order, topping_up in ((shuffled, False), (smallest_first, True)):
        for unit in order[~taken[order]].tolist():
            classes, size = (x[starts[unit] : starts[unit + 1]] for x in (class_of, sizes))
            short = wanted[classes] - held[classes]
            if topping_up:
                helps = (short > 0.7 * wanted[classes]).any()
            else:
                helps = np.abs(short - size).sum() < np.abs(short).sum()
            if (
                helps
                and (
                    (left[classes] > fewest[classes]) & (held[classes] + size <= most[classes])
                ).all()
            ):
                taken[unit] = True
                held[classes] += size
                left[classes] -= 1
    return taken[units]
