"""Keeps arrays that took long to work out from a user's files."""

import contextlib
import hashlib
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug import files
from jaxaug.data.dataset import digest

_LAYOUT = 2  # Raise this when decoding changes, and every cache is rebuilt.
_WRITER = ThreadPoolExecutor(1)


def stamp(path: files.PathLike) -> int:
    """Changes when the file does, even if its size and modification time are put back."""
    try:
        info = os.stat(path)
    except OSError:
        return 0
    times = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return digest(b"%d %d %d %b" % (*times, os.fsencode(path)))


def load(key: object) -> dict[str, np.ndarray]:
    """What was saved under `key`, or nothing if that is absent or damaged."""
    _WRITER.submit(int).result()  # Waits for the writes before it.
    try:
        with np.load(_path(key), allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return {}


def save(key: object, **arrays: Any) -> None:
    """Writes in the background; the arrays must not change. Python waits for it before it exits."""

    def write(path: Path) -> None:
        with contextlib.suppress(OSError), files.atomic_write(path, durable=False) as file:
            np.savez(file, **arrays)  # A cache that cannot be written only costs time.

    _WRITER.submit(write, _path(key))


def _path(key: object) -> Path:
    name = hashlib.sha256(ascii((_LAYOUT, key)).encode()).hexdigest()[:32]
    return files.cache_dir() / "decoded" / f"{name}.npz"
