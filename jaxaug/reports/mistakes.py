"""The part of a report that shows what the model gets wrong. It stays short for any classes."""

from pathlib import PurePath

import numpy as np

from jaxaug.reports.page import Gallery, Page, Sample
from jaxaug.reports.tables import Column, Table
from jaxaug.rundir.scorecard import Scorecard

MOST_CLASSES = 20
"""With more, the page shows those with the most mistakes, and folds the rest away."""
_LONGEST_HEADING = 6


def add_to(page: Page, card: Scorecard) -> None:
    recalls = _recalls(card)
    if len(recalls.rows) > MOST_CLASSES:
        page.details.append(recalls)
        recalls = recalls._replace(
            name="lowest_recall",
            title=f"The {MOST_CLASSES} classes with the lowest recall",
            rows=recalls.rows[:MOST_CLASSES],
        )
    page.parts += [recalls, _matrix(card), *([_worst(card)] if card.mistakes else [])]


def _recalls(card: Scorecard) -> Table:
    names, seen, recalls = card.class_names, card.seen.tolist(), card.recalls
    confused = {
        label: f"{names[other]} ({count:,})"
        for label, other, count in sorted(card.confusions, key=lambda cell: cell[2])
        if label != other
    }
    rows = [
        (names[label], recalls[label], seen[label], confused.get(label))
        for label in sorted(recalls, key=lambda label: (recalls[label], -seen[label]))
    ]
    columns = [Column("Class"), Column("Recall", ".1%"), Column("Images", ",")]
    note = "Recall is the share of a class's images that the model recognised. The worst is first."
    return Table(
        "recall", "Each class's recall", [*columns, Column("Most often taken for")], rows, note
    )


def _matrix(card: Scorecard) -> Table:
    shown, seen = _most_confused(card), card.seen
    place = {label: number for number, label in enumerate(shown)}
    counts = np.zeros((len(shown), len(shown) + 1), int)
    for label, predicted, count in card.confusions:
        if label in place:
            counts[place[label], place.get(predicted, -1)] += count
    names = headings = [card.class_names[label] for label in shown]
    note = "A row is the true class, and a column what the model said."
    if max(map(len, names)) > _LONGEST_HEADING and sum(map(len, names)) > 70:
        headings = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{number}. {name}" for number, name in zip(headings, names, strict=True)]
    if len(shown) < len(seen):
        headings = [*headings, "other"]
        note += f" Of the {len(seen):,} classes, these are the most often confused."
    counts = counts[:, : len(headings)]
    return Table(
        "confusion",
        "Confusion matrix",
        [Column("True class"), *(Column(heading, ",") for heading in headings)],
        [[name, *row] for name, row in zip(names, counts.tolist(), strict=True)],
        note,
        shares=(counts / seen[shown, None].clip(min=1)).tolist(),
    )


def _most_confused(card: Scorecard) -> list[int]:
    """All the classes if they fit, and otherwise those of the commonest mistakes, pair by pair."""
    if len(card.class_names) <= MOST_CLASSES:
        return list(range(len(card.class_names)))
    cells = sorted(card.confusions, key=lambda cell: (cell[0] == cell[1], -cell[2]))
    return list(dict.fromkeys(label for cell in cells for label in cell[:2]))[:MOST_CLASSES]


def _worst(card: Scorecard) -> Gallery:
    names = card.class_names
    samples = [
        Sample(
            mistake.png,
            f"is {names[mistake.label]}\n"
            f"said {names[mistake.predicted]}, {mistake.confidence:.0%}\n"
            + "/".join(PurePath(mistake.name).parts[-2:]),
        )
        for mistake in card.mistakes
    ]
    note = "The images whose true class the model thought least of. Look here for wrong labels."
    return Gallery("The worst mistakes", [samples[:6], samples[6:]], note)
