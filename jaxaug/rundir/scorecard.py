"""What a model got right and wrong on labelled images, as `scorecard.json` holds it."""

import collections
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from jaxaug import files, schema
from jaxaug.errors import InputError
from jaxaug.rundir.directory import read_json
from jaxaug.schema import Record
from jaxaug.text import printable

MISTAKES_KEPT = 12
CLASSES_FOR_TOP_5 = 11
"""With fewer classes, five guesses are half of them or more, and top-5 accuracy says little."""
_Z = 1.959964  # 95% of a normal distribution lies within this many deviations.


class Mistake(Record, frozen=True):
    name: str
    label: int
    predicted: int
    confidence: float
    """The probability that the model gave to the wrong class."""
    png: bytes


class Scorecard(Record, frozen=True):
    class_names: tuple[str, ...]
    confusions: tuple[tuple[int, int, int], ...]
    """(true class, predicted class, images), for each pair that occurred."""
    right_in_five: int
    loss: float | None
    mistakes: tuple[Mistake, ...]
    """Those with the longest odds against the true class, worst first."""

    @property
    def seen(self) -> Int[np.ndarray, " classes"]:
        labels, _, counts = np.transpose(self.confusions)
        return np.bincount(labels, counts, len(self.class_names)).astype(int)

    @property
    def right(self) -> Int[np.ndarray, " classes"]:
        labels, predicted, counts = np.transpose(self.confusions)
        return np.bincount(labels, counts * (labels == predicted), len(self.class_names)).astype(
            int
        )

    @property
    def images(self) -> int:
        return int(self.seen.sum())

    @property
    def accuracy(self) -> float:
        return int(self.right.sum()) / self.images

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(int(self.right.sum()), self.images)

    @property
    def recalls(self) -> dict[int, float]:
        """Of each class that has images, the share that was recognised."""
        pairs = enumerate(zip(self.right.tolist(), self.seen.tolist(), strict=True))
        return {label: right / seen for label, (right, seen) in pairs if seen}

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(list(self.recalls.values())))

    @property
    def top5_accuracy(self) -> float | None:
        many = len(self.class_names) >= CLASSES_FOR_TOP_5
        return self.right_in_five / self.images if many else None

    def write(self, path: Path) -> None:
        with files.atomic_write(path) as file:
            file.write(msgspec.json.encode(self) + b"\n")

    @classmethod
    def read(cls, path: Path) -> "Scorecard":
        stored = read_json(path)
        try:
            return schema.parse(stored, cls)
        except InputError as error:
            raise InputError(f"{path} is damaged: {error}") from None


class Tally:
    """Builds a `Scorecard` batch by batch. Its memory does not grow with the number of images."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = tuple(class_names)
        self._confusions: collections.Counter[tuple[int, int]] = collections.Counter()
        self._right_in_five, self._loss = 0, 0.0
        self._worst: list[tuple[float, Mistake]] = []

    def __len__(self) -> int:
        return self._confusions.total()

    def add(
        self,
        log_p: Float[np.ndarray, "B classes"],
        labels: Int[np.ndarray, " B"],
        images: UInt8[np.ndarray, "B H W C"],
        name_of: Callable[[int], str],
    ) -> None:
        """Counts a batch. `name_of` gives the name of the image at a place in it."""
        predicted, own = log_p.argmax(-1), log_p[np.arange(len(labels)), labels]
        self._confusions.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        # A tie counts against the model, or one that says nothing would always be in the top five.
        in_five = ((log_p >= own[:, None]).sum(-1) <= 5) & np.isfinite(own)
        self._right_in_five += int((in_five | (predicted == labels)).sum())
        self._loss -= float(own.sum(dtype=np.float64))

        # Probabilities round to 1, so mistakes are ranked by the odds against the true class.
        margins = np.nan_to_num(log_p.max(-1) - own)
        for row in np.flatnonzero(predicted != labels).tolist():
            if len(self._worst) < MISTAKES_KEPT or margins[row] > self._worst[-1][0]:
                confidence = float(np.nan_to_num(np.exp(log_p[row].max())))
                classes = int(labels[row]), int(predicted[row])
                name = printable(name_of(row))
                mistake = Mistake(name, *classes, confidence, thumbnail(images[row]))
                self._worst.append((margins[row], mistake))
                self._worst = sorted(self._worst, key=lambda pair: -pair[0])[:MISTAKES_KEPT]

    def scorecard(self) -> Scorecard:
        return Scorecard(
            tuple(map(printable, self._class_names)),
            tuple((*pair, count) for pair, count in sorted(self._confusions.items())),
            self._right_in_five,
            self._loss / len(self) if math.isfinite(self._loss) else None,
            tuple(mistake for _, mistake in self._worst),
        )


def wilson(right: int, images: int) -> tuple[float, float]:
    """Wilson's 95% interval of an accuracy, which stays within 0 to 1 even when all are right."""
    middle = (right + _Z**2 / 2) / (images + _Z**2)
    radius = _Z * math.sqrt(right * (images - right) / images + _Z**2 / 4) / (images + _Z**2)
    return max(middle - radius, 0.0), min(middle + radius, 1.0)


def thumbnail(pixels: UInt8[np.ndarray, "H W C"]) -> bytes:
    """A PNG file of at most 128 px a side."""
    pixels = np.atleast_3d(pixels)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((128, 128))
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
