"""A few images of a folder or a table, read as training reads them but without a scan of all."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from jaxaug.data import sizes, sources, walking
from jaxaug.data.assemble import tone_for
from jaxaug.data.flatten import Traits
from jaxaug.data.folder import check_folder, list_folder
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Files, Pictures
from jaxaug.data.table import list_table
from jaxaug.errors import InputError

_SAMPLE = 100  # Images that choose the scale and the backdrop.


def glimpse(
    source: str, count: int, rng: np.random.Generator, options: ReadOptions
) -> UInt8[np.ndarray, "count H W 3"]:
    """Up to `count` training images. A folder needs no classes, and one file will do."""
    store = Files(sorted(_training_files(source, options)))
    order = rng.permutation(len(store))
    framing = options.framing(*sizes.usual_size(store, order, options))
    readable: dict[int, Traits] = {}
    for number in order.tolist():
        with contextlib.suppress(InputError):
            Pictures.of(store, framing).read(number, traits=(traits := Traits()))
            readable[number] = traits
        unusual = any(traits != Traits() for traits in readable.values())
        if len(readable) >= (max(count, _SAMPLE) if unusual else count):
            break
    if not readable:
        raise InputError(f"{source} has no image that can be read.")
    framing = dataclasses.replace(framing, tone=tone_for(list(readable.values())))
    return np.asarray(Pictures(store, np.array(list(readable)[:count]), framing))


def _training_files(source: str, options: ReadOptions) -> list[str]:
    kind, path = sources.kind_of(source), Path(source).expanduser()
    if kind == "file":
        return [str(path)]
    if kind == "table":
        entries = list_table(path, options).entries
        return [e.path for e in entries if e.split in ("train", None)] or [e.path for e in entries]
    check_folder(path, options)
    training = []
    with contextlib.suppress(InputError):  # If it has no training split, any of its images will do.
        training = [e.path for e in list_folder(path, options).entries if e.split == "train"]
    return training or list(walking.walk(path, top=True))
