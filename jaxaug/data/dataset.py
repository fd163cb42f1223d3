"""A labelled set of images, and how its splits are made."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8, UInt64

from jaxaug.errors import InputError

SPLITS = ("train", "val", "test")
Rows = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Split:
    images: UInt8[np.ndarray, "N H W C"]
    labels: Int[np.ndarray, " N"]
    digests: UInt64[np.ndarray, " N"]
    """Equal for equal images."""

    @classmethod
    def of(cls, images: UInt8[np.ndarray, "N H W C"], labels: Int[np.ndarray, " N"]) -> "Split":
        images = np.ascontiguousarray(images)
        digests = np.fromiter(map(digest, images), np.uint64, len(images))
        return cls(images, labels.astype(np.int32), digests)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> "Split":
        return Split(self.images[rows], self.labels[rows], self.digests[rows])


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a source provides. Labels index `class_names`.

    Attributes:
        customs: The values of `config.data` that are usual for this data, such as its padding.
    """

    train: Split
    class_names: tuple[str, ...]
    val: Split | None = None
    test: Split | None = None
    customs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.images.shape[1:]

    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes if any image, label or split does."""
        summary = hashlib.sha256(repr(self.class_names).encode())
        for split in self.splits().values():
            summary.update(split.digests.tobytes() + split.labels.tobytes() + b"|")
        return summary.hexdigest()[:16]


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
    """Shuffled rows whose every prefix has the classes in proportion, less `spare` of each class."""
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # The same in any NumPy.
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = shuffled[np.argsort(((rank + 0.5) / sizes[labels])[shuffled], kind="stable")]
    return order[(rank < sizes[labels] - spare)[order]]
