"""The values of the fields that a config leaves to the data and the device."""

import math
from typing import Any, TypeVar

import msgspec

from jaxaug import search as searches
from jaxaug.config import fields, init_from
from jaxaug.config.settings import Model, Settings
from jaxaug.data import Dataset
from jaxaug.devices import hardware
from jaxaug.errors import InputError
from jaxaug.learner.optimizer import RATES
from jaxaug.models import pretrained

T = TypeVar("T", bound=msgspec.Struct)


def resolve(settings: Settings, dataset: Dataset) -> Settings:
    """Fills the fields that are `None`, and checks the settings against the data."""
    size, usual = len(dataset.train), dataset.usual
    accelerated = hardware.on_accelerator()
    # Unless a data set is known, nothing is assumed to keep its labels true.
    data = _filled(
        settings.data,
        pad=usual.get("pad", 0),
        flip=usual.get("flip", False),
        cutout=usual.get("cutout", 0),
    )
    model = _filled(
        _as_pretrained(init_from.with_its_model(settings).model),
        name="resnet18" if accelerated and min(dataset.image_shape[:2]) >= 28 else "small",
        dtype="bfloat16" if hardware.has_fast_bfloat16() else "float32",
    )
    batch = settings.train.batch_size or _batch_size(size, 256 if accelerated else 128)
    if batch % (parts := settings.train.accumulate):
        raise InputError(
            f"train.accumulate is {parts}, which does not divide the batch of {batch}."
        )
    tuning = 0.1 if model.pretrained or settings.train.init_from else 1  # Smaller steps, and fewer.
    if batch > size:
        raise InputError(f"train.batch_size is {batch}, but there are {size} training images.")
    steps = size // batch
    kind = searches.get(settings.search["name"])
    own = kind.automatic(fields.search_options(settings), usual)
    search = settings.search | {k: v for k, v in own.items() if settings.search[k] is None}
    settings = msgspec.structs.replace(settings, search=search)
    epochs = settings.train.epochs or min(
        max(round((10_000 if accelerated else 1_500) * tuning**0.5 / steps), 5), 100
    )
    rounds = kind.rounds_wanted(fields.search_options(settings))
    each_round = int(epochs * steps / rounds) if rounds else steps
    by_batch = round(tuning * min(0.1 * batch / 128, 0.1 * math.sqrt(batch / 64), 0.2), 4)
    train = _filled(
        settings.train,
        batch_size=batch,
        epochs=float(epochs),
        steps_per_round=min(max(each_round, 8), 1000),
        learning_rate=RATES.get(settings.train.optimizer, RATES["adamw"]) or by_batch,
    )
    return msgspec.structs.replace(settings, data=data, model=model, train=train)


def _as_pretrained(model: Model) -> Model:
    """The weights say which model they are of."""
    if model.pretrained is None:
        return model
    name = pretrained.load(model.pretrained).model
    if model.name not in (None, name, name.removesuffix("_imagenet")) or model.width:
        raise InputError(f"model.pretrained is a {name}: leave model.name and model.width unset.")
    return msgspec.structs.replace(model, name=name)


def _batch_size(images: int, most: int) -> int:
    """A power of two that gives about 16 steps an epoch."""
    return min(max(2 ** int(math.log2(max(images // 16, 1))), 8), most, images)


def _filled(record: T, **values: Any) -> T:
    unset = {name: value for name, value in values.items() if getattr(record, name) is None}
    return msgspec.structs.replace(record, **unset)
