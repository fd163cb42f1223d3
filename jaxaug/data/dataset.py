"""A labelled set of images, and how its splits are made."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped, UInt8, UInt64

from jaxaug.data.decode import Framing
from jaxaug.data.pictures import Pictures, concatenate
from jaxaug.data.tone import Tone
from jaxaug.errors import InputError

SPLITS = ("train", "val", "test")
Rows = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Split:
    """The training, validation or test images of a data set, with their labels.

    Example:
        >>> test = jaxaug.data.load("digits").test
        >>> test.images.shape, test.labels.shape
        ((359, 8, 8, 1), (359,))
    """

    images: UInt8[np.ndarray, "N H W C"] | Pictures
    labels: Int[np.ndarray, " N"]
    digests: UInt64[np.ndarray, " N"]
    """Equal for equal images."""
    names: Shaped[np.ndarray, " N"] | None = None
    """Each image's file, or its row in the array that it came from."""
    groups: Shaped[np.ndarray, "N depth"] | None = None
    """The name of each image's group, or "". Each further column divides the groups further."""
    originals: UInt64[np.ndarray, " N"] | None = None
    """As `digests`, but also telling apart images that are equal only once they are shrunk."""
    unscaled: Any = None
    """The array that `names` index, if the images were scaled to 8 bits from it."""

    @classmethod
    def of(cls, images: UInt8[np.ndarray, "N H W C"], labels: Int[np.ndarray, " N"]) -> "Split":
        images = np.ascontiguousarray(images)
        digests = np.fromiter(map(digest, images), np.uint64, len(images))
        return cls(images, labels.astype(np.int32), digests, np.arange(len(images)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> "Split":
        fields = ("images", "labels", "digests", "names", "groups", "originals")
        taken = {name: x[rows] for name in fields if (x := getattr(self, name)) is not None}
        return dataclasses.replace(self, **taken)

    @property
    def identities(self) -> UInt64[np.ndarray, " N"]:
        """Equal for copies of one image."""
        return self.digests if self.originals is None else self.originals

    def copies_in(self, other: "Split") -> tuple[Rows, Rows]:
        """The rows that have a copy in another split, and the row of each one's copy there."""
        rows = np.flatnonzero(np.isin(self.identities, other.identities))
        order = np.argsort(other.identities, kind="stable")
        return rows, order[np.searchsorted(other.identities, self.identities[rows], sorter=order)]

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
        usual: The values of `config.data` that are usual for this data, such as its padding.
        skipped: The files and rows that were left out, each with the reason.
        notes: Sentences that tell the user what was chosen for them, or not used.
        copies_left_out: Each image that was taken out of training, and its copy in another split.
        grouped_by: What the splits' `groups` are, in the plural, such as "sub-folders".
        tone: How images that were deep or transparent became 8-bit.
        streams: Whether the images go to the device in chunks, rather than staying there.

    Example:
        >>> digits = jaxaug.data.load("digits")
        >>> digits.image_shape, len(digits.class_names)
        ((8, 8, 1), 10)
    """

    train: Split
    class_names: tuple[str, ...]
    val: Split | None = None
    test: Split | None = None
    usual: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    copies_left_out: tuple[Mapping[str, str], ...] = ()
    grouped_by: str = "groups"
    tone: Tone = Tone()
    streams: bool = False

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.images.shape[1:]

    @property
    def resized_crop(self) -> bool:
        return isinstance(self.train.images, Pictures) and self.train.images.framing.resized_crop

    @property
    def framing(self) -> Framing:
        """How to read a new image as the training images were read."""
        height, width, channels = self.image_shape
        return Framing(height, width, channels, self.resized_crop, self.tone)

    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes if any image, label or split does."""
        summary = hashlib.sha256(ascii(self.class_names).encode())
        for split in self.splits().values():
            summary.update(split.digests.tobytes() + split.labels.tobytes() + b"|")
        return summary.hexdigest()[:16]


def digest(pixels: Any) -> int:
    return int.from_bytes(hashlib.sha1(pixels, usedforsecurity=False).digest()[:8])


def count_of(size: float, total: int) -> int:
    """A size is a count, or a fraction of the total if under 1."""
    return max(1, round(size * total)) if size < 1 else int(size)


def hold_out(split: Split, size: float, seed: int, field: str) -> tuple[Split, Split]:
    """Parts a split into the rest and a stratified sample: a count, or a fraction if under 1.

    Every class keeps an image in the rest. Copies of one image stay together, so that none is
    both trained on and scored.
    """
    count = count_of(size, len(split))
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
