"""Makes the splits that a data set lacks, and keeps what is scored out of what is trained on."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxaug.data import groups
from jaxaug.data.dataset import Dataset, Split, count_of, hold_out
from jaxaug.errors import InputError
from jaxaug.text import quoted

HELD_OUT = 0.15
MOST_HELD_OUT = 5000


def completed(
    dataset: Dataset, sizes: dict[str, float | None], seed: int, as_published: bool
) -> Dataset:
    """The data set with its three splits. `sizes` are `config.data`'s, by the name of the split.

    `as_published` ignores groups and leaves copies in.
    """
    parting = _Parting(dataset, seed, as_published)
    scored = {name: split for name in ("test", "val") if (split := getattr(dataset, name))}
    for name, split in scored.items():
        parting.leave_out_copies(name, split)

    # The papers' sizes give way when the files are only a sample of the real ones.
    def published(field: str, otherwise: int | None) -> int | None:
        size = dataset.usual.get(field)
        return size if size and 2 * size < len(parting.train) else otherwise

    share = min(max(1, round(HELD_OUT * len(parting.train))), MOST_HELD_OUT)
    if "test" not in scored:
        more = "val" not in scored and sizes["val"] != 0
        scored["test"] = parting.draw("test", sizes["test"] or share, more)
    val_size = published("val_size", share) if sizes["val"] is None else sizes["val"]
    if "val" not in scored and val_size:
        scored["val"] = parting.draw("val", val_size, more=False)
    train, whole = parting.train, dataset.train
    if train_size := sizes["train"] or published("train_size", None):
        train = _reduced(train, train_size, len(dataset.class_names), seed)
    notes = [] if as_published else _leaks(dataset)
    return dataclasses.replace(
        dataset,
        train=whole if len(train) == len(whole) else whole[np.asarray(train.images)],
        notes=tuple(dict.fromkeys([*dataset.notes, *parting.notes, *notes])),
        copies_left_out=(*dataset.copies_left_out, *parting.copies),
        **scored,
    )


class _Parting:
    """The training images, as others are taken from them."""

    def __init__(self, dataset: Dataset, seed: int, as_published: bool) -> None:
        self._dataset, self._seed, self._as_published = dataset, seed, as_published
        # Row numbers stand in for the images until the parts are known, so pixels are copied once.
        self.train = dataclasses.replace(dataset.train, images=np.arange(len(dataset.train)))
        self._grouping = None if as_published else groups.grouping(dataset.train)
        self.notes: list[str] = []
        self.copies: list[dict[str, str]] = []

    def draw(self, name: str, size: float, more: bool) -> Split:
        """Takes a split out of the training images. `more` is whether another will follow."""
        train = self.train
        self.train, held = hold_out(train, size, self._seed, f"data.{name}_size")
        if self._grouping and self._grouping.whole:
            units, count = (
                self._grouping.units[np.asarray(train.images)],
                count_of(size, len(train)),
            )
            chosen = groups.draw(train.labels, units, count, self._seed, spare=1 + more)
            if chosen.any():
                self.train, held = train[np.flatnonzero(~chosen)], train[np.flatnonzero(chosen)]
                self.leave_out_copies(name, held)
            self.notes += self._on_groups(name, held, by_groups=bool(chosen.any()))
        elif self._grouping:
            self.notes += self._on_groups(name, held, by_groups=False)
        return self._dataset.train[np.asarray(held.images)]

    def leave_out_copies(self, name: str, scored: Split) -> None:
        if self._as_published:
            return
        rows, twins = self.train.copies_in(scored)
        pairs = zip(rows.tolist(), twins.tolist(), strict=True)
        self.copies += [{"train": self.train.name(a), name: scored.name(b)} for a, b in pairs]
        before, self.train = self.train, self.train[np.delete(np.arange(len(self.train)), rows)]
        if len(emptied := np.setdiff1d(before.labels, self.train.labels)):
            at = int(np.argmax(before.labels[rows] == emptied[0]))
            raise InputError(
                f"Every training image of {self._classes(emptied)} is also in the {name} split, as "
                f"{before.name(rows[at])!r} is {scored.name(twins[at])!r}. Copies are not trained "
                f"on, so none would be left; give the {name} split images of its own, or remove it."
            )

    def _on_groups(self, name: str, held: Split, by_groups: bool) -> Iterator[str]:
        assert self._grouping
        what, thin = self._dataset.grouped_by, self._grouping.thin
        risk = "images that belong together may be on both sides, which flatters the scores"
        if not by_groups:
            yield (
                f"The split was drawn image by image, as the {what} are too few or too uneven to "
                f"split by: a class needs {groups.FEWEST}. So {risk}."
            )
            return
        yield (
            f"The split was drawn by groups: each of {self._grouping.whole} {what} stays on one "
            "side. To draw single images, set data.group_column to 'none'."
        )
        if thin:
            yield f"In {self._classes(thin)} the {what} are too few or too uneven, so there {risk}."
        if len(absent := np.setdiff1d(self.train.labels, held.labels)):
            yield f"The {name} split has no image of {self._classes(absent)}, for lack of groups."

    def _classes(self, numbers: np.ndarray | list[int]) -> str:
        return quoted(self._dataset.class_names[number] for number in numbers)


def _leaks(dataset: Dataset) -> Iterator[str]:
    """What is amiss in the data as the user gave it, and is not ours to mend."""
    train = dataset.train
    order = np.argsort(train.identities, kind="stable")
    same = np.diff(train.identities[order]) == 0
    if len(twins := np.flatnonzero(same & (np.diff(train.labels[order]) != 0))):
        one, other = (train.name(row) for row in order[twins[0] :][:2])
        yield f"{len(twins)} image(s) have a copy in another class, as {one} and {other} do."
    counts = np.bincount(train.labels)
    if len(lone := np.flatnonzero(counts == 1)) and np.median(counts) >= 4:
        names = quoted(dataset.class_names[number] for number in lone)
        yield f"Only one image has the class {names}; check its spelling."
    own = set() if train.groups is None else set(train.groups[:, 0]) - {""}
    for name, split in dataset.splits().items():
        if name == "train" or split.groups is None or len(own) < groups.FEWEST:
            continue
        if shared := sorted(own & set(split.groups[:, 0])):
            yield (
                f"Your {name} split is kept, but it shares {len(shared)} {dataset.grouped_by} with "
                f"training ({quoted(shared, 3)}), which may flatter its score."
            )


def _reduced(train: Split, size: float, classes: int, seed: int) -> Split:
    count = round(size * len(train)) if size < 1 else int(size)
    if not classes <= count <= len(train):
        raise InputError(
            f"data.train_size={size:g} must keep from {classes} images, one a class, to the "
            f"{len(train)} that there are."
        )
    return train.sample(count, seed)
