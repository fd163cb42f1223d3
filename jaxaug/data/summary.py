"""What a user should know of their data before training on it."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxaug.data.dataset import Dataset
from jaxaug.text import printable

SMALL_VALIDATION = 1000
_SHOWN, _CLASSES_SHOWN = 10, 40


def summarize(dataset: Dataset) -> dict[str, Any]:
    """The content of `data.json`: class counts, what was left out or chosen, and copies."""
    splits, classes = dataset.splits(), len(dataset.class_names)
    shared = []
    for (one, first), (other, second) in itertools.combinations(splits.items(), 2):
        rows, twins = second.copies_in(first)
        pairs = zip(twins.tolist(), rows.tolist(), strict=True)
        shared += [{one: first.name(a), other: second.name(b)} for a, b in pairs]
    return {
        "class_names": list(dataset.class_names),
        "image_shape": list(dataset.image_shape),
        "counts": {n: np.bincount(s.labels, minlength=classes).tolist() for n, s in splits.items()},
        "skipped": dict(sorted(dataset.skipped.items())),
        "in_two_splits": shared,
        "copies_left_out": [dict(pair) for pair in dataset.copies_left_out],
        "notes": list(dataset.notes),
    }


def count_table(summary: dict[str, Any]) -> Iterator[str]:
    counts, names = summary["counts"], summary["class_names"]
    yield f"{len(names)} classes of {'×'.join(map(str, summary['image_shape']))} images"
    rows = list(zip(*counts.values(), names, strict=True))
    total = (*map(sum, counts.values()), "(all)")
    for *numbers, name in [(*counts, "class"), *rows[:_CLASSES_SHOWN], total]:
        yield "".join(f"{number:>9}" for number in numbers) + f"  {printable(name)}"
    if len(rows) > _CLASSES_SHOWN:
        yield f"The other {len(rows) - _CLASSES_SHOWN} classes are in data.json."


def warnings(summary: dict[str, Any], searches: bool) -> Iterator[str]:
    yield from map(printable, summary.get("notes", []))
    skipped = [f"{name}: {cause}" for name, cause in summary["skipped"].items()]
    yield from _listed(f"Skipped {len(skipped)} file(s), folder(s) or row(s):", skipped)
    copies, shared = _pairs(summary.get("copies_left_out", [])), _pairs(summary["in_two_splits"])
    yield from _listed(
        f"Left {len(copies)} image(s) out of training, as copies of test or validation images:",
        copies,
    )
    yield from _listed(
        f"{len(shared)} image(s) are in two splits, which flatters the scores:", shared
    )

    counts = summary["counts"]
    if searches and (size := sum(counts.get("val", [SMALL_VALIDATION]))) < SMALL_VALIDATION:
        yield (
            f"The validation set is too small to tell policies apart: on {size} images, accuracy "
            f"is uncertain by up to ±{min(98 / math.sqrt(size), 50):.0f} points. Expect what "
            "is chosen by that accuracy to stay close to a random choice."
        )


def _pairs(pairs: list[dict[str, str]]) -> list[str]:
    return [" = ".join(f"{name} ({split})" for split, name in pair.items()) for pair in pairs]


def _listed(heading: str, items: list[str]) -> Iterator[str]:
    if items:
        yield heading
        yield from (f"  {printable(item)}" for item in items[:_SHOWN])
    if len(items) > _SHOWN:
        yield f"  and {len(items) - _SHOWN} more, listed in data.json"
