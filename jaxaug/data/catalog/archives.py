"""Reads publishers' archives. No name inside one ever becomes a path to write to."""

import contextlib
import io
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxaug import files
from jaxaug.errors import InputError


class Member(NamedTuple):
    where: str
    data: bytes


@contextlib.contextmanager
def reading(where: object) -> Iterator[None]:
    """Names the file when what is inside it is not what its format promises."""
    try:
        yield
    except InputError:
        raise
    except (
        tarfile.TarError,
        EOFError,
        OSError,
        zlib.error,
        ValueError,
        KeyError,
        IndexError,
    ) as error:
        raise InputError(
            f"{where} is truncated or damaged ({error}); delete it and fetch it again."
        ) from error


def files_in(archive: Path) -> Iterator[tuple[str, bytes]]:
    """The last part of each regular file's name, and its bytes."""
    with reading(archive), tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name.replace("\\", "/").rpartition("/")[2], file.read()


def members(archive: Path, names: Sequence[str]) -> list[Member]:
    found = {name: data for name, data in files_in(archive) if name in names}
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{archive} lacks {missing[0]}, so it is not the publisher's archive.")
    return [Member(f"{name} in {archive}", found[name]) for name in names]


def loose(folders: Sequence[Path], names: Sequence[str]) -> list[Member] | None:
    """The same files, if the user has unpacked them into one of these folders."""
    for folder in folders:
        if all((folder / name).is_file() for name in names):
            return [Member(str(folder / name), (folder / name).read_bytes()) for name in names]
    return None


def keep(folder: Path, names: Sequence[str], found: Sequence[Member]) -> None:
    """Stores members for `loose` to find, if there is room."""
    with contextlib.suppress(OSError):
        for name, member in zip(names, found, strict=True):
            with files.atomic_write(folder / name) as file:
                file.write(member.data)


def matlab(member: Member, *names: str) -> list[Any]:
    from scipy.io import loadmat, matlab

    with reading(member.where):
        try:
            variables = loadmat(io.BytesIO(member.data), squeeze_me=True)
        except matlab.MatReadError as error:
            raise ValueError(error) from error
        return [variables[name] for name in names]
