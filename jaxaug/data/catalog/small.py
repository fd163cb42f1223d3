"""The named data sets of small images, from the files that their publishers distribute."""

import dataclasses
import gzip
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug.data.arrays import from_arrays
from jaxaug.data.catalog import archives
from jaxaug.data.catalog.archives import Member
from jaxaug.data.catalog.download import Remote, fetch
from jaxaug.data.dataset import Dataset, hold_out
from jaxaug.data.options import ReadOptions
from jaxaug.errors import InputError

_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_STANFORD = "http://ufldl.stanford.edu/housenumbers/"
_ZALANDO = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
REMOTES = {
    remote.name: remote
    for remote in (
        Remote(
            _TORONTO + "cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
        Remote(
            _TORONTO + "cifar-100-binary.tar.gz",
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
        Remote(
            _ZALANDO + "t10k-images-idx3-ubyte.gz",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        ),
        Remote(
            _ZALANDO + "t10k-labels-idx1-ubyte.gz",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        Remote(
            _ZALANDO + "train-images-idx3-ubyte.gz",
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        ),
        Remote(
            _ZALANDO + "train-labels-idx1-ubyte.gz",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        ),
        Remote(
            _STANFORD + "extra_32x32.mat",
            "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
        ),
        Remote(
            _STANFORD + "test_32x32.mat",
            "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        ),
        Remote(
            _STANFORD + "train_32x32.mat",
            "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        ),
    )
}
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_PAPERS = {"val_size": 5000, "space": "ohl"}
CIFAR = _PAPERS | {"pad": 4, "flip": True, "cutout": 16}
SVHN = _PAPERS | {"cutout": 20}
FASHION = _PAPERS | {"pad": 4, "flip": True}
REDUCED_CIFAR = {"train_size": 4000}
REDUCED_SVHN = {"train_size": 1000, "cutout": 0}


def digits(options: ReadOptions) -> Dataset:
    """scikit-learn's 1,797 handwritten digits, 8×8. A fixed fifth of them is the test split."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    whole = from_arrays(bunch.images / 16, bunch.target)
    train, test = hold_out(whole.train, 0.2, 0, "test")
    return dataclasses.replace(whole, train=train, test=test, usual={"space": "ohl"})


def cifar10(options: ReadOptions) -> Dataset:
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"]
    return _cifar(options, "cifar10", "cifar-10-binary", "cifar-10-batches-bin", names, 1)


def cifar100(options: ReadOptions) -> Dataset:
    names = ["train.bin", "test.bin", "fine_label_names.txt"]
    return _cifar(options, "cifar100", "cifar-100-binary", "cifar-100-binary", names, 2)


def svhn(options: ReadOptions, extra: bool = False) -> Dataset:
    folder = options.folder("svhn")

    def read(*splits: str) -> list[np.ndarray]:
        paths = [fetch(REMOTES[f"{split}_32x32.mat"], folder) for split in splits]
        parts = [archives.matlab(Member(str(p), p.read_bytes()), "X", "y") for p in paths]
        # X is [H, W, C, N], and the digit 0 has the label 10.
        images = np.concatenate([np.moveaxis(x, -1, 0) for x, _ in parts])
        return [images, np.concatenate([y for _, y in parts]) % 10]

    train = read("train", "extra") if extra else read("train")
    return _dataset(folder, train, read("test"), None, SVHN)


def fashion_mnist(options: ReadOptions) -> Dataset:
    folder = options.folder("fashion_mnist")

    def read(split: str) -> list[np.ndarray]:
        names = (f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz")
        return [_idx(fetch(REMOTES[name], folder)) for name in names]

    return _dataset(folder, read("train"), read("t10k"), _FASHION_CLASSES, FASHION)


def _dataset(folder: Path, train: Any, test: Any, names: Any, usual: dict) -> Dataset:
    try:
        dataset = from_arrays(*train, x_test=test[0], y_test=test[1], class_names=names)  # type: ignore[misc]
    except InputError as error:
        raise InputError(f"The files in {folder} are not the publisher's: {error}") from None
    return dataclasses.replace(dataset, usual=usual)


def _cifar(
    options: ReadOptions, name: str, archive: str, unpacked: str, names: list[str], label_bytes: int
) -> Dataset:
    folder = options.folder(name)
    if not (found := archives.loose([folder / unpacked, folder], names)):
        found = archives.members(fetch(REMOTES[f"{archive}.tar.gz"], folder), names)
        if options.dir is None:  # The folder is our own, and unpacking takes seconds.
            archives.keep(folder / unpacked, names, found)
    *train, test, classes = found
    parts = (_cifar_records(files, label_bytes) for files in (train, [test]))
    return _dataset(folder, *parts, classes.data.decode(errors="replace").split(), CIFAR)  # type: ignore[call-arg, arg-type]


def _cifar_records(files: list[Member], label_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each record is its label bytes, the last being the class, then three 32×32 planes."""
    size = label_bytes + 3 * 32 * 32
    for where, data in files:
        if not data or len(data) % size:
            raise InputError(f"{where} is truncated: it is not whole records of {size} bytes.")
    parts = [np.frombuffer(data, np.uint8).reshape(-1, size) for _, data in files]
    images = np.empty((sum(map(len, parts)), 32 * 32, 3), np.uint8)
    for channel, start in enumerate(range(label_bytes, size, 32 * 32)):
        np.concatenate([part[:, start:][:, : 32 * 32] for part in parts], out=images[..., channel])
    return images.reshape(-1, 32, 32, 3), np.concatenate(
        [part[:, label_bytes - 1] for part in parts]
    )


def _idx(path: Path) -> np.ndarray:
    """Two zero bytes, 8 for uint8, the number of axes, each as a big-endian int32, the data."""
    with archives.reading(path):
        data = gzip.decompress(path.read_bytes())
        if data[:3] != b"\0\0\x08":
            raise ValueError("it has no IDX header")
        shape = np.frombuffer(data, ">i4", data[3], 4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
