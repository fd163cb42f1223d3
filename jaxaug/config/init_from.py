"""`train.init_from`: the weights of another run, as the first weights of this one."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from jaxaug import models, usercode
from jaxaug.config.settings import Settings
from jaxaug.data import Dataset
from jaxaug.errors import InputError
from jaxaug.rundir import weights
from jaxaug.rundir.directory import RunDirectory


class Source(NamedTuple):
    arrays: dict[str, np.ndarray]
    description: weights.Description
    digest: str


def source_of(settings: Settings) -> Source | None:
    if settings.train.init_from is None:
        return None
    if settings.model.pretrained:
        raise InputError("train.init_from and model.pretrained both give first weights; set one.")
    path = weights.located(settings.train.init_from).absolute()
    return _read(path, path.stat().st_mtime_ns if path.exists() else 0)


@functools.lru_cache(2)
def _read(path: Path, modified: int) -> Source:
    try:
        arrays, description = weights.read(path)
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from None
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return Source(arrays, description, digest.hexdigest()[:16])


def with_its_model(settings: Settings) -> Settings:
    """Unless a model is named, it is the other run's."""
    if not (source := source_of(settings)):
        return settings
    model, theirs = settings.model, source.description
    if model.name is None and usercode.needs_import(theirs.model):  # A file never runs code.
        raise InputError(f"train.init_from is of your own model {theirs.model!r}: set model.name.")
    if model.name in (None, theirs.model):
        model = msgspec.structs.replace(model, name=theirs.model, width=model.width or theirs.width)
    return msgspec.structs.replace(settings, model=model)


def start_for(source: Source, dataset: Dataset) -> models.Start:
    if (theirs := source.description.image_shape[2]) != dataset.image_shape[2]:
        raise InputError(
            f"train.init_from was trained on images of {theirs} channel(s), and these have "
            f"{dataset.image_shape[2]}."
        )
    same = tuple(source.description.class_names) == dataset.class_names
    return models.Start(source.arrays, source.digest, keeps_head=same)


def test_images_seen(settings: Settings, dataset: Dataset) -> int:
    """How many of this run's test images the other run trained or chose on."""
    if settings.train.init_from is None or dataset.test is None:
        return 0
    known = RunDirectory(weights.located(settings.train.init_from).parent).read_digests()
    return 0 if known is None else int(np.isin(dataset.test.digests, known).sum())
