"""Where jaxaug keeps its cache, and how it writes a file without ever leaving half of one."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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
        file.write(text.encode())
