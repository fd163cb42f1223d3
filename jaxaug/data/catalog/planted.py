"""Tasks made from CIFAR-10's images, in which known ops destroy the label.

Each class is a kind (animal or vehicle) and a planted property. docs/data.md describes them.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxaug.data.catalog import small
from jaxaug.data.dataset import Dataset, Split
from jaxaug.data.options import ReadOptions

_ANIMALS = range(2, 8)
MOST_IMAGES = 10_000  # Of each split.
USUAL = {"train_size": 2000, "val_size": 1000}


@dataclasses.dataclass(frozen=True)
class Planted:
    properties: tuple[str, ...]
    plant: Callable[[np.ndarray, int], np.ndarray]
    """Gives uint8[N, 32, 32, 3] images the property of that number."""
    harmful: tuple[str, ...]
    """The ops that, at their usual strengths, turn one property into another or erase it."""

    def __call__(self, options: ReadOptions) -> Dataset:
        source = small.cifar10(options)
        assert source.test is not None
        names = tuple(f"{kind}, {p}" for kind in ("vehicle", "animal") for p in self.properties)
        return Dataset(self._of(source.train), names, test=self._of(source.test), usual=USUAL)

    def _of(self, split: Split) -> Split:
        split, count = split.sample(MOST_IMAGES, 0), len(self.properties)
        which = np.random.RandomState(0).randint(count, size=len(split))
        images = np.array(split.images)
        for number in range(count):
            images[which == number] = self.plant(images[which == number], number)
        return Split.of(images, np.isin(split.labels, _ANIMALS) * count + which)


def _expose(images: np.ndarray, number: int) -> np.ndarray:
    return (images * (0.3, 0.55, 1)[number]).astype(np.uint8)


def _tint(images: np.ndarray, number: int) -> np.ndarray:
    """A cast over a photograph that keeps a third of its own colour."""
    faded = images / 3 + images.mean(-1, keepdims=True) * 2 / 3
    cast = ((1, 0.85, 0.7), (0.85, 0.85, 0.85), (0.7, 0.85, 1))[number]
    return (faded * cast).astype(np.uint8)


def _place(images: np.ndarray, number: int) -> np.ndarray:
    """The photograph at half size, in one quarter of a grey picture."""
    halved = images.reshape(-1, 16, 2, 16, 2, 3).mean((2, 4)).astype(np.uint8)
    canvas, (top, left) = np.full_like(images, 128), 16 * np.array(divmod(number, 2))
    canvas[:, top : top + 16, left : left + 16] = halved
    return canvas


TASKS = {
    "planted_exposure": Planted(
        ("dark", "dim", "bright"), _expose, ("autocontrast", "brightness", "equalize", "invert")
    ),
    "planted_color": Planted(
        ("warm", "neutral", "cool"), _tint, ("autocontrast", "equalize", "invert")
    ),
    "planted_position": Planted(
        ("top left", "top right", "bottom left", "bottom right"),
        _place,
        ("flip_left_right", "flip_up_down"),
    ),
}
