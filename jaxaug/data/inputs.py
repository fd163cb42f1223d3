"""Streams images for a trained model to classify, read as its training images were."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxaug import files
from jaxaug.data import arrays, labels, npz, reading, sources, stacks, walking
from jaxaug.data.dataset import SPLITS, Dataset
from jaxaug.data.decode import Framing
from jaxaug.data.folder import list_folder
from jaxaug.data.listing import Contents
from jaxaug.data.options import COLUMN_FIELDS, ReadOptions
from jaxaug.data.reading import Input, Job
from jaxaug.data.table import list_table
from jaxaug.errors import InputError
from jaxaug.text import printable, quoted

__all__ = ["Input", "is_one", "labelled", "unlabelled"]


def is_one(images: Any, framing: Framing | None = None) -> bool:
    """Whether this is a single image: the path of a file, a PIL image, an array or a tensor.

    `[3, H, W]` is one colour image, unless `framing` is grey and H × W: then it is three,
    if they differ. A grey picture that was loaded as RGB has three equal planes.
    """
    if isinstance(images, str | os.PathLike):
        path = Path(images).expanduser()
        return not path.is_dir() and path.suffix.lower() != ".npz"
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) != 3:
        return isinstance(images, Image.Image) or len(shape) == 2
    if framing and (*shape[1:], 1) == (framing.height, framing.width, framing.channels):
        return shape[0] == 1 or (shape[0] == 3 and bool((images == images[0]).all()))
    return shape[2] <= 4 or shape[0] in (1, 3, 4)


def unlabelled(images: Any, framing: Framing) -> Iterator[Input]:
    """Reads one image, a batch, a folder at any depth, an `.npz`, or any iterable of these."""
    _check(images)
    return reading.in_order(_jobs(images, framing, "image"))


def labelled(
    source: files.PathLike | Dataset,
    framing: Framing,
    class_names: Sequence[str],
    *,
    split: str | None = None,
    dir: files.PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
) -> tuple[str, Iterator[Input]]:
    """Reads one split of a data set, with each label spelt as in `class_names`.

    Returns:
        The name of the split, and its images. Without `split`, that is the source's own test
        split, or else its validation split, or else "all". No split is drawn.
    """
    columns = {
        "path_column": path_column,
        "label_column": label_column,
        "split_column": split_column,
    }
    options = ReadOptions(dir=dir, memory=0, **columns)  # type: ignore[arg-type]
    kind = "registered" if isinstance(source, Dataset) else sources.kind_of(str(source))
    if kind in ("folder", "table", "npz"):
        path, wanted = Path(str(source)).expanduser(), _Wanted(str(source), split, class_names)
        if kind == "npz":
            jobs = _npz_jobs(path, options, framing, wanted)
        elif kind == "table":
            jobs = _file_jobs(list_table(path, options, class_names), framing, wanted)
        else:
            jobs = _file_jobs(list_folder(path, options), framing, wanted)
    else:
        wanted = _Wanted(
            "The data" if isinstance(source, Dataset) else str(source), split, class_names
        )
        options.refuse(COLUMN_FIELDS, "this data has no columns")
        dataset = source if isinstance(source, Dataset) else sources.read(str(source), options)
        jobs = _dataset_jobs(dataset, framing, wanted)
    return str(wanted.split), reading.in_order(jobs)


@dataclasses.dataclass
class _Wanted:
    """What is asked of a source. `splits` settles `split`."""

    source: str
    split: str | None
    class_names: Sequence[str]

    def splits(self, present: Collection[str]) -> list[str]:
        self.split = self.split or next((s for s in ("test", "val") if s in present), "all")
        if self.split != "all" and self.split not in present:
            choices = quoted([*(name for name in SPLITS if name in present), "all"])
            raise InputError(f"{self.source} has no split {self.split!r}; choose from {choices}.")
        return [name for name in SPLITS if name in present and self.split in (name, "all")]

    def spellings(self, found: Iterable[str]) -> dict[str, str]:
        """The model's name for each label."""
        found, known = set(found), set(self.class_names)
        classes = labels.class_of(known, found) | {name: name for name in known}
        if unknown := sorted(label for label in found if classes[label] not in known):
            raise InputError(
                f"{self.source} has the class(es) {quoted(unknown)}, which the model lacks; it "
                f"knows {quoted(self.class_names)}."
            )
        return classes


def _check(images: Any) -> None:
    """Refuses a missing path now, and not after the images before it, if it can be seen."""
    if isinstance(images, str | os.PathLike):
        if not (path := Path(images).expanduser()).exists() or images == "":
            raise InputError(printable(f"There is no file or folder {os.fspath(images)!r}."))
        walking.refuse_a_run(path)
    elif isinstance(images, list | tuple | set):
        for item in images:
            _check(item)


def _jobs(images: Any, framing: Framing, name: str) -> Iterator[Job]:
    """`name` is for an image that has none of its own."""
    is_array = hasattr(images, "shape") and len(images.shape) > 1
    if isinstance(images, str | os.PathLike):
        _check(images)
        yield from _path_jobs(Path(images).expanduser(), framing)
    elif isinstance(images, Image.Image):
        yield reading.of_image(images, name, framing)
    elif is_array and is_one(images, framing):
        stack = stacks.as_array(images, name)[None]  # type: ignore[index]
        yield from reading.of_stack(stack, lambda row: (name, None), framing)
    elif is_array:
        yield from _stack_jobs(stacks.as_array(images, name), name, framing)
    elif isinstance(images, Iterable) and not isinstance(images, bytes):
        for number, item in enumerate(images):
            yield from _jobs(item, framing, f"{name} {number}")
    else:
        raise InputError(
            f"An image is a path, a PIL image or an array; got {type(images).__name__}."
        )


def _path_jobs(path: Path, framing: Framing) -> Iterator[Job]:
    if path.is_dir():
        for file in sorted(walking.walk(path, top=True), key=lambda file: file.split(os.sep)):
            yield reading.of_file(file, None, framing, may_be_litter=True)
    elif path.suffix.lower() == ".npz":
        with npz.explained(path):
            found = {key: x for key, x in npz.arrays_in(path).items() if len(x.shape) > 2}
            if not found:
                raise InputError("it has no array of images, [N, H, W] or [N, H, W, C].")
            for key, images in found.items():
                yield from _stack_jobs(images, f"{path}: {key}", framing)
    else:
        yield reading.of_file(str(path), None, framing)


def _stack_jobs(images: Any, name: str, framing: Framing) -> Iterator[Job]:
    return reading.of_stack(images, lambda row: (f"{name} {row}", None), framing)


def _file_jobs(contents: Contents, framing: Framing, wanted: _Wanted) -> Iterator[Job]:
    def meant(path: str) -> bool:
        return not contents.has_litter or walking.named_as_image(path) or "." not in Path(path).name

    splits = wanted.splits({e.split or "train" for e in contents.entries if meant(e.path)})
    entries = [entry for entry in contents.entries if (entry.split or "train") in splits]
    classes = wanted.spellings(entry.label for entry in entries if meant(entry.path))
    skipped = {
        name: cause
        for name, cause in contents.skipped.items()
        if contents.skipped_from.get(name) in (None, *splits)
    }
    if contents.has_litter:
        entries.sort(key=lambda entry: entry.path.split(os.sep))

    def jobs() -> Iterator[Job]:
        for path, label, *_ in entries:
            if label in classes:
                yield reading.of_file(path, classes[label], framing, contents.has_litter)
        yield from reading.of_skipped(skipped)

    return jobs()


def _npz_jobs(path: Path, options: ReadOptions, framing: Framing, wanted: _Wanted) -> Iterator[Job]:
    skipped: dict[str, str] = {}
    with npz.explained(path):
        archive = npz.list_npz(path, options)
    splits = wanted.splits(archive.parts)
    with npz.explained(path):
        parts = {
            name: arrays.labelled(archive.parts[name], name, skipped, wanted.class_names)
            for name in splits
        }
        found = {
            n: arrays.names_of(p.labels[p.rows], archive.class_names) for n, p in parts.items()
        }
    classes = wanted.spellings(label for names in found.values() for label in names)

    def jobs() -> Iterator[Job]:
        with npz.explained(path):
            for name, part in parts.items():
                pairs = zip(part.rows.tolist(), found[name], strict=True)
                rows = {row: (f"image {row}", classes[label]) for row, label in pairs}
                yield from reading.of_stack(part.images, rows.get, framing)
        yield from reading.of_skipped(skipped)

    return jobs()


def _dataset_jobs(dataset: Dataset, framing: Framing, wanted: _Wanted) -> Iterator[Job]:
    splits = [dataset.splits()[name] for name in wanted.splits(dataset.splits())]
    names = dataset.class_names
    classes = wanted.spellings(names[n] for split in splits for n in np.unique(split.labels))
    spelt = [classes.get(name, name) for name in names]
    return (job for split in splits for job in reading.of_split(split, spelt, framing))
