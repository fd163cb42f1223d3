"""The named data sets by their published sizes alone, for a dry run that must download nothing."""

from typing import Any, NamedTuple

import numpy as np

from jaxaug.data.catalog import large, planted, small
from jaxaug.data.dataset import Dataset, Split
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import InMemory, Pictures


class Outline(NamedTuple):
    train: int
    test: int
    classes: int
    shape: tuple[int, int, int]
    usual: dict[str, Any]

    def blank(self, options: ReadOptions) -> Dataset:
        """Black images that take no memory."""
        framing = options.framing(*self.shape, crops=self.shape == _LARGE)

        def split(size: int, first: int) -> Split:
            store = InMemory(np.broadcast_to(np.uint8(0), (size, *self.shape)))
            labels = np.arange(size, dtype=np.int32) % self.classes
            return Split(
                Pictures.of(store, framing), labels, np.arange(size, dtype=np.uint64) + first
            )

        names = tuple(map(str, range(self.classes)))
        test = split(self.test, self.train)
        return Dataset(split(self.train, 0), names, test=test, usual=self.usual)


_SMALL, _LARGE = (32, 32, 3), (large.SIDE, large.SIDE, 3)

OUTLINES = {
    "cifar10": Outline(50_000, 10_000, 10, _SMALL, small.CIFAR),
    "cifar100": Outline(50_000, 10_000, 100, _SMALL, small.CIFAR),
    "svhn_core": Outline(73_257, 26_032, 10, _SMALL, small.SVHN),
    "svhn": Outline(604_388, 26_032, 10, _SMALL, small.SVHN),
    "fashion_mnist": Outline(60_000, 10_000, 10, (28, 28, 1), small.FASHION),
    "imagenet": Outline(1_281_167, 50_000, 1000, _LARGE, large.IMAGENET),
    "stanford_cars": Outline(8_144, 8_041, 196, _LARGE, large.USUAL),
    "reduced_cifar10": Outline(50_000, 10_000, 10, _SMALL, small.CIFAR | small.REDUCED_CIFAR),
    "reduced_svhn": Outline(73_257, 26_032, 10, _SMALL, small.SVHN | small.REDUCED_SVHN),
    "reduced_imagenet": Outline(153_740, 6_000, 120, _LARGE, large.REDUCED_IMAGENET),
    **{
        name: Outline(
            planted.MOST_IMAGES,
            planted.MOST_IMAGES,
            2 * len(task.properties),
            _SMALL,
            planted.USUAL,
        )
        for name, task in planted.TASKS.items()
    },
}
