"""Lists what a folder holds, less what the system or jaxaug itself put there."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from PIL import Image

from jaxaug import files
from jaxaug.errors import InputError

SHEET_NAME = "preview.png"
SHEET_MARK = ("Software", "jaxaug")
"""The text that a PNG contact sheet carries."""

# A file that is no image is litter, unless its name says that it was meant to be one.
_SUFFIXES = """jpg jpeg jpe jfif png bmp gif webp tif tiff ppm pgm pbm pnm jp2 avif tga qoi
heic heif jxl dng cr2 cr3 nef arw dcm svg psd"""
_IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())
_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "#recycle"}
_SYSTEM_FOLDERS |= {"system volume information"}
_MANIFESTS = {"config.json": "run_format", "sweep.json": "sweep_format"}


def named_as_image(path: str) -> bool:
    return path.lower().endswith(_IMAGE_SUFFIXES)


def walk(folder: Path, above: frozenset[Path] = frozenset(), top: bool = False) -> Iterator[str]:
    """Every file that is not hidden, at any depth. Links are followed, except back up the tree."""
    real = folder.resolve()
    if real not in above:
        above |= {real, *real.parents, *(parent.resolve() for parent in folder.parents)}
        folders, found = children(folder, top)
        yield from found
        for child in folders:
            yield from walk(child, above)


def children(folder: Path, top: bool = False) -> tuple[list[Path], list[str]]:
    """The sorted folders and the files in a folder. `top` is for the one that the user named."""
    folders, found = [], []
    try:
        for entry in _visible(folder):
            if entry.is_symlink():
                # `os.path` answers False for a broken or circular link, and never raises.
                is_file = os.path.isfile(entry) or not os.path.exists(entry)
                is_folder = os.path.isdir(entry) and not _leads_up(Path(entry))
            else:
                is_file, is_folder = entry.is_file(), entry.is_dir()
            if is_file and not (entry.name == SHEET_NAME and (top or _is_sheet(entry.path))):
                found.append(entry.path)
            elif is_folder and _holdings(Path(entry)) != "ours":
                folders.append(Path(entry))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(folders), found


def refuse_a_run(folder: Path) -> None:
    if _is_run(folder):
        raise InputError(
            f"{folder} is the directory of a run or a sweep, not of images. A workdir may be "
            "inside the data's folder, but not that folder itself."
        )


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FOLDERS:
                yield entry


def _leads_up(link: Path) -> bool:
    return link.parent.resolve().is_relative_to(link.resolve())


def _is_sheet(path: str) -> bool:
    with contextlib.suppress(OSError), Image.open(path, formats=["PNG"]) as image:
        return SHEET_MARK in image.info.items()
    return False


def _is_run(folder: Path) -> bool:
    for name, key in _MANIFESTS.items():
        with contextlib.suppress(OSError, ValueError):
            stored = json.loads((folder / name).read_bytes())
            if isinstance(stored, dict) and key in stored:
                return True
    return False


def _holdings(folder: Path) -> Literal["images", "ours", "nothing"]:
    """It is "ours" if it is a run, a sweep or the cache, or holds such folders and no image."""
    cache = files.cache_dir()
    if _is_run(folder) or (folder.name == cache.name and folder.resolve() == cache.resolve()):
        return "ours"
    holds_ours = os.path.exists(folder / ".lock")  # A run makes this before its config.
    try:
        for entry in _visible(folder):
            if entry.is_dir(follow_symlinks=False):
                if (inner := _holdings(Path(entry))) == "images":
                    return inner
                holds_ours |= inner == "ours"
            elif entry.name != SHEET_NAME and (named_as_image(entry.name) or "." not in entry.name):
                return "images"
    except OSError:
        return "images"  # Listing it will say what is wrong.
    return "ours" if holds_ours else "nothing"
