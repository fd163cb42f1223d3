"""The named data sets, read from the files that their publishers distribute."""

import dataclasses
import tarfile
import zlib
from pathlib import Path

import numpy as np

from jaxaug.data.arrays import from_arrays
from jaxaug.data.dataset import Dataset, hold_out
from jaxaug.data.download import Remote, fetch
from jaxaug.errors import InputError

CIFAR10 = Remote(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_CIFAR_CUSTOMS = {"pad": 4, "flip": True, "cutout": 16, "val_size": 5000, "space": "ohl"}


def digits(folder: Path) -> Dataset:
    """scikit-learn's 1,797 handwritten digits, 8×8. A fixed fifth of them is the test split."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    whole = from_arrays(bunch.images / 16, bunch.target)
    train, test = hold_out(whole.train, 0.2, 0, "test")
    return dataclasses.replace(whole, train=train, test=test, customs={"space": "ohl"})


def cifar10(folder: Path) -> Dataset:
    train = [f"data_batch_{number}.bin" for number in range(1, 6)]
    wanted = [*train, "test_batch.bin", "batches.meta.txt"]
    members = _members(CIFAR10, folder, "cifar-10-batches-bin", wanted)
    x_train, y_train = _cifar_records([members[name] for name in train], label_bytes=1)
    x_test, y_test = _cifar_records([members["test_batch.bin"]], label_bytes=1)
    names = members["batches.meta.txt"][1].decode().split()
    dataset = from_arrays(x_train, y_train, x_test=x_test, y_test=y_test, class_names=names)
    return dataclasses.replace(dataset, customs=_CIFAR_CUSTOMS)


def _members(
    remote: Remote, folder: Path, unpacked: str, names: list[str]
) -> dict[str, tuple[str, bytes]]:
    """Where each named file is, and its bytes. The archive is read in memory, never extracted."""
    for place in (folder / unpacked, folder):
        if all((place / name).is_file() for name in names):
            return {name: (str(place / name), (place / name).read_bytes()) for name in names}
    archive, found = fetch(remote, folder), {}
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                name = member.name.rpartition("/")[2]
                if name in names and member.isfile() and (file := tar.extractfile(member)):
                    found[name] = (f"{name} in {archive}", file.read())
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise InputError(
            f"{archive} is truncated or damaged ({error}). Delete it, and it is downloaded again."
        ) from None
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{archive} lacks {missing[0]}; it should be {remote.url}.")
    return found


def _cifar_records(files: list[tuple[str, bytes]], label_bytes: int) -> tuple[np.ndarray, ...]:
    """Each record is its label bytes, the last being the class, then three 32×32 planes."""
    size = label_bytes + 3 * 32 * 32
    for where, data in files:
        if not data or len(data) % size:
            raise InputError(f"{where} is truncated: it is not whole records of {size} bytes.")
    records = np.concatenate([np.frombuffer(data, np.uint8).reshape(-1, size) for _, data in files])
    planes = records[:, label_bytes:].reshape(-1, 3, 32, 32)
    return np.stack([planes[:, channel] for channel in range(3)], -1), records[:, label_bytes - 1]


CATALOG = {"digits": digits, "cifar10": cifar10}
