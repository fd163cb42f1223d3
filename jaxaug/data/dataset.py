"""A labelled set of images, and how its splits are made."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped, UInt8, UInt64

from jaxaug.data.pictures import Pictures, concatenate
from jaxaug.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
Rows = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Split:
    images: UInt8[np.ndarray, "N H W C"] | Pictures
    labels: Int[np.ndarray, " N"]
    digests: UInt64[np.ndarray, " N"]
    """Equal for equal images."""
    names: Shaped[np.ndarray, " N"] | None = None
    """Each image's file, or its row in the array that it came from."""

    @classmethod
    def of(cls, images: UInt8[np.ndarray, "N H W C"], labels: Int[np.ndarray, " N"]) -> "Split":
        images = np.ascontiguousarray(images)
        digests = np.fromiter(map(digest, images), np.uint64, len(images))
        return cls(images, labels.astype(np.int32), digests, np.arange(len(images)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> "Split":
        names = None if self.names is None else self.names[rows]
        return Split(self.images[rows], self.labels[rows], self.digests[rows], names)

    def __add__(self, other: "Split") -> "Split":
        labels = np.concatenate([self.labels, other.labels])
        digests = np.concatenate([self.digests, other.digests])
        return Split(concatenate(self.images, other.images), labels, digests)

    def sample(self, count: int, seed: int) -> "Split":
        """A stratified sample of the images, in their order."""
        return self[np.sort(stratified_order(self.labels, seed, spare=0)[:count])]

    def name(self, row: int) -> str:
        name = row if self.names is None else self.names[row]
        return name if isinstance(name, str) else f"image {name}"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a source provides. Labels index `class_names`.

    Attributes:
        customs: The values of `config.data` that are usual for this data, such as its padding.
        skipped: The files that were left out, each with the reason.
    """

    train: Split
    class_names: tuple[str, ...]
    val: Split | None = None
    test: Split | None = None
    customs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.images.shape[1:]

    @property
    def resized_crop(self) -> bool:
        return isinstance(self.train.images, Pictures) and self.train.images.framing.resized_crop

    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes if any image, label or split does."""
        summary = hashlib.sha256(ascii(self.class_names).encode())
        for split in self.splits().values():
            summary.update(split.digests.tobytes() + split.labels.tobytes() + b"|")
        return summary.hexdigest()[:16]


def split_named(name: str) -> str | None:
    """The split that a name such as "Validation", "train_set" or "seg_test" stands for, if any."""
    for split, words in SPLIT_SPELLINGS.items():
        if re.fullmatch(
            rf"(\w+[ _-])?({'|'.join(words)})[ _-]?(set|data|images|imgs)?\d*", name.lower()
        ):
            return split
    return None


def digest(pixels: Any) -> int:
    return int.from_bytes(hashlib.sha1(pixels, usedforsecurity=False).digest()[:8])


def hold_out(split: Split, size: float, seed: int, field: str) -> tuple[Split, Split]:
    """Parts a split into the rest and a stratified sample: a count, or a fraction if under 1.

    Every class keeps an image in the rest. Copies of one image stay together, so that none is
    both trained on and scored.
    """
    count = max(1, round(size * len(split))) if size < 1 else int(size)
    if count > len(split) - len(np.unique(split.labels)):
        raise InputError(
            f"{field}={size:g} leaves too few of the {len(split)} images to keep one of each class."
        )
    originals = np.sort(np.unique(split.digests, return_index=True)[1])
    wanted = max(1, round(count * len(originals) / len(split)))
    chosen = originals[stratified_order(split.labels[originals], seed)[:wanted]]
    held = np.isin(split.digests, split.digests[chosen])
    if not len(chosen) or len(np.unique(split.labels[~held])) < len(np.unique(split.labels)):
        raise InputError(f"{field}: too few of the {len(split)} images differ to hold any out.")
    return split[np.flatnonzero(~held)], split[np.flatnonzero(held)]


def stratified_order(labels: Int[np.ndarray, " N"], seed: int, spare: int = 1) -> Rows:
    """Shuffled rows, less `spare` of each class, whose every prefix is stratified."""
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # The same in any NumPy.
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = shuffled[np.argsort(((rank + 0.5) / sizes[labels])[shuffled], kind="stable")]
    return order[(rank < sizes[labels] - spare)[order]]
