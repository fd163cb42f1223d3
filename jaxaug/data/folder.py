"""A folder of class folders, with or without a level of splits above them."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from jaxaug.data import listing
from jaxaug.data.dataset import Dataset, split_named
from jaxaug.data.options import ReadOptions
from jaxaug.errors import InputError

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "#recycle"}
_SYSTEM_FOLDERS |= {"system volume information"}


def read_folder(root: Path, options: ReadOptions) -> Dataset:
    root = Path(os.path.abspath(root))
    splits, ignored = _split_folders(root)
    skipped = {str(path): "beside the splits, so in none of them" for path in ignored}
    entries, declared = [], set()
    for split, folder in splits.items():
        classes, loose = _children(folder)
        skipped |= {path: "in no class folder" for path in loose if listing.named_as_image(path)}
        for path in classes:
            label = listing.canonical(path.name)
            declared |= {label} if split == "train" else set()
            entries += [listing.Entry(file, label, split) for file in walk(path)]
    if not declared:
        raise InputError(
            f"{splits['train']} has no class folders; give each class a folder of its own."
        )
    found = listing.list_files(str(root), entries, declared)
    found = dataclasses.replace(found, skipped=skipped, has_litter=True)
    return listing.assemble(found, options, declared)


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Every file that is not hidden, at any depth. Links are followed, except back up the tree."""
    real = folder.resolve()
    if real not in above:
        above |= {real, *real.parents, *(parent.resolve() for parent in folder.parents)}
        folders, files = _children(folder)
        yield from files
        for child in folders:
            yield from walk(child, above)


def _children(folder: Path) -> tuple[list[Path], list[str]]:
    folders, files = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FOLDERS:
                    continue
                if entry.is_symlink():
                    # `os.path` answers False for a broken or circular link, and never raises.
                    is_file = os.path.isfile(entry) or not os.path.exists(entry)
                    is_folder = os.path.isdir(entry) and not _leads_up(Path(entry))
                else:
                    is_file, is_folder = entry.is_file(), entry.is_dir()
                if is_file:
                    files.append(entry.path)
                elif is_folder:
                    folders.append(Path(entry))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(folders), files


def _leads_up(link: Path) -> bool:
    return link.parent.resolve().is_relative_to(link.resolve())


def _unwrapped(folder: Path) -> Path:
    """Steps into the lone folder that unpacking an archive leaves: `photos/photos/`."""
    folders = _children(folder)[0]
    if len(folders) != 1:
        return folder
    holds_splits = any(split_named(child.name) for child in _children(folders[0])[0])
    return _unwrapped(folders[0]) if folders[0].name == folder.name or holds_splits else folder


def _split_folders(root: Path) -> tuple[dict[str, Path], list[Path]]:
    """Each split's folder of classes, and the folders that belong to no split.

    A class may be called "train" too, so a split must itself be made of folders.
    """
    root = _unwrapped(root)
    folders = _children(root)[0]
    named = [(split, path) for path in folders if (split := split_named(path.name))]
    others = [path for path in folders if not split_named(path.name)]
    nested = [(split, path) for split, path in named if _holds_classes(path)]
    one_of_each = 0 < len(named) == len(dict(named))
    if not nested and (others or not one_of_each):
        return {"train": root}, []
    if len(named) == 1 and any(any(map(listing.named_as_image, walk(path))) for path in others):
        raise InputError(
            f"{named[0][1]} could be a split or a class, as {others[0].name!r} lies beside it. If "
            "it is a split, give it as the data; if it is a class, put its images directly in it."
        )
    splits: dict[str, Path] = {}
    for split, path in named:
        if splits.setdefault(split, path) != path:
            raise InputError(
                f"Both {splits[split]} and {path} could be the {split} split; rename one."
            )
    if "train" not in splits:
        raise InputError(f"{root} has {named[0][1].name}/ but no train/ folder.")
    return {split: _unwrapped(path) for split, path in splits.items()}, others


def _holds_classes(folder: Path) -> bool:
    folders, files = _children(folder)
    loose = sum(map(listing.named_as_image, files))
    return bool(folders) and (not loose or loose < sum(1 for f in folders for _ in walk(f)))
