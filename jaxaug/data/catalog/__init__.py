"""The named data sets. docs/data.md lists their files and preprocessing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxaug.data.catalog import large, planted, small
from jaxaug.data.dataset import Dataset
from jaxaug.data.options import ReadOptions

Reader = Callable[[ReadOptions], Dataset]


def _variant(reader: Reader, **usual: Any) -> Reader:
    def read(options: ReadOptions) -> Dataset:
        dataset = reader(options)
        return dataclasses.replace(dataset, usual={**dataset.usual, **usual})

    return read


CATALOG: dict[str, Reader] = {
    "digits": small.digits,
    "cifar10": small.cifar10,
    "cifar100": small.cifar100,
    "svhn_core": small.svhn,
    "svhn": functools.partial(small.svhn, extra=True),
    "fashion_mnist": small.fashion_mnist,
    "imagenet": large.imagenet,
    "stanford_cars": large.stanford_cars,
    "reduced_cifar10": _variant(small.cifar10, **small.REDUCED_CIFAR),
    "reduced_svhn": _variant(small.svhn, **small.REDUCED_SVHN),
    "reduced_imagenet": large.reduced_imagenet,
    **planted.TASKS,
}

KNOWN_FILES = {
    "cifar-10-binary.tar.gz": "cifar10",
    "cifar-10-batches-bin": "cifar10",
    "cifar-100-binary.tar.gz": "cifar100",
    "cifar-100-binary": "cifar100",
}
"""A path with one of these names stands for that data set."""
