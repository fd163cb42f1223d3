"""Files: where the cache is, locking a folder, and writing without losing or halving a file."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jaxaug.errors import BusyError, InputError

PathLike = str | os.PathLike[str]


def cache_dir() -> Path:
    """`$JAXAUG_CACHE`, or `~/.cache/jaxaug`."""
    return Path(os.environ.get("JAXAUG_CACHE") or "~/.cache/jaxaug").expanduser()


@contextlib.contextmanager
def atomic_write(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` once it is whole and, if `durable`, on disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def local(path: PathLike) -> Path:
    """Refuses an address such as gs://bucket/run, which `Path` would take for a folder "gs:"."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise InputError(
            f"{os.fspath(path)} is an address, and jaxaug works with local paths: mount the "
            "storage as a folder, or copy the files."
        )
    return Path(path).expanduser()


def output(path: PathLike, start: bytes) -> Path:
    """A file to write to. One that exists is replaced only if it starts as ours do."""
    path = local(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(len(start)) not in (start, b""):
            raise InputError(
                f"{path} exists and is not jaxaug's; choose another name, or delete it."
            )
    return path


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """Makes a folder and keeps other processes out. The system frees it if this one is killed."""
    import filelock

    lock = filelock.FileLock(folder / ".jaxaug.lock", timeout=-1 if wait else 0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise BusyError(f"Another run is using {folder}; choose another workdir.") from None
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or "Its file system has no locks"
        raise InputError(f"Cannot use {folder} as a workdir: {cause}; choose another.") from None
    try:
        yield
    finally:
        lock.release()
