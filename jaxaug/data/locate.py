"""Finds the file that a cell of a table names."""

import collections
import functools
import os
from pathlib import Path

from jaxaug.data.labels import canonical
from jaxaug.data.split_names import split_in
from jaxaug.data.walking import named_as_image, walk


class Locator:
    """Takes a cell as a path from `base`, or with `searches` as the name of an image under it.

    A name may lack its folders, its extension or its leading zeros, and be in any case.
    """

    def __init__(self, base: Path) -> None:
        self.base, self.searches = base, False

    def path(self, cell: str) -> str:
        return os.path.normpath(
            os.path.join(self.base, os.path.expanduser(cell.replace("\\", "/")))
        )

    def matches(self, cell: str) -> list[str]:
        """The files that fit a cell best."""
        if not cell or "\0" in cell:
            return []
        if os.path.isfile(path := self.path(cell)):
            return [path]
        if not self.searches:
            return []
        *folders, name = _parts(cell.replace("\\", "/")) or [""]
        if named_as_image(name):
            keys = [name, _stem(name)]
        else:
            keys = [name, f"#{name.removesuffix('.0').lstrip('0')}"]
        for key in keys:
            # A path from another machine has more folders, and a bare name has fewer.
            if found := [file for file, own in self._index.get(key, ()) if _agree(own, folders)]:
                return found
        return []

    def likeliest(self, files: list[str], label: str, split: str | None) -> list[str]:
        """Of files with one name, those in a folder of the row's split, and then of its class."""
        if len(files) > 1:
            files = [file for file in files if (split or "train") in self.splits_of(file)] or files
            files = [file for file in files if label.casefold() in self._folders(file)] or files
        return files

    def splits_of(self, file: str) -> set[str]:
        """The splits that the folders on the way to a file are named for."""
        return {named.split for name in self._folders(file) if (named := split_in(name))}

    def _folders(self, file: str) -> list[str]:
        return _parts(file.removeprefix(str(self.base)))[:-1]

    @functools.cached_property
    def _index(self) -> dict[str, list[tuple[str, list[str]]]]:
        """Each image and its folders, by its name, its stem, and "#" and its number."""
        index = collections.defaultdict(list)
        for file in sorted(filter(named_as_image, walk(self.base, top=True))):
            *folders, name = _parts(file.removeprefix(str(self.base)))
            stem = _stem(name)
            for key in (name, stem, *([f"#{stem.lstrip('0')}"] if stem.isdecimal() else [])):
                index[key].append((file, folders))
        return index


def _parts(path: str) -> list[str]:
    return [part for part in canonical(path).casefold().split("/") if part not in ("", ".", "..")]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _agree(first: list[str], second: list[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))
