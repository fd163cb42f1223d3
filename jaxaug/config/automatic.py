"""The values of the fields that a config leaves to the data and the device."""

import math
from typing import Any, NamedTuple, TypeVar

import msgspec

from jaxaug import search as searches
from jaxaug.config import fields, init_from
from jaxaug.config.settings import Model, Settings, Train
from jaxaug.data import Dataset
from jaxaug.devices import hardware
from jaxaug.errors import InputError
from jaxaug.models import FOR_MUON_SGD, pretrained

T = TypeVar("T", bound=msgspec.Struct)

FOR_SGD = {
    "optimizer": "sgd",
    "schedule": "cosine",
    "warmup_epochs": 0.0,
    "weight_decay": 5e-4,
    "momentum": 0.9,
    "label_smoothing": 0.0,
}
"""Before 0.3.0 these were constants, whatever the model."""
_BY_OPTIMIZER: dict[str, dict[str, Any]] = {
    "adamw": {"weight_decay": 0.01},
    "muon": {"weight_decay": 0.01},
    "muon_sgd": {
        "schedule": "linear",
        "weight_decay": 8e-6,
        "momentum": 0.85,
        "label_smoothing": 0.2,
    },
}
_TRANSFORMERS = ("vit_", "dinov2_")


class _ForMuon(NamedTuple):
    """How a model is sized on a CPU, and how long it keeps Muon's full rate on any device."""

    width: int
    images: int
    """Those that it trains on in all."""
    steps_at_full_rate: int
    """A longer run takes smaller steps."""


_FOR_MUON = {"lean": _ForMuon(32, 400_000, 150), "fast": _ForMuon(24, 200_000, 300)}


def resolve(
    settings: Settings,
    dataset: Dataset,
    earlier_rules: bool = False,
    usual_model: str | None = None,
) -> Settings:
    """Fills the fields that are `None`, and checks the settings against the data.

    Args:
        earlier_rules: The model and the optimiser are those that 0.2.0 chose.
        usual_model: The model where none is named, if the device is not to choose it.
    """
    # Unless a data set is known, nothing is assumed to keep its labels true.
    usual = {"pad": 0, "flip": False, "cutout": 0}
    kind = searches.get(settings.search["name"])
    known = {} if kind.finds_crops else dataset.usual
    data = _filled(settings.data, **{name: known.get(name, x) for name, x in usual.items()})
    own = kind.automatic(fields.search_options(settings), dataset.usual)
    search = settings.search | {k: v for k, v in own.items() if settings.search[k] is None}
    model = _model(settings, dataset, earlier_rules, usual_model)
    settings = msgspec.structs.replace(settings, data=data, model=model, search=search)
    rounds = kind.rounds_wanted(fields.search_options(settings))
    train = _train(settings.train, model, len(dataset.train), rounds, earlier_rules)
    return msgspec.structs.replace(settings, train=train)


def _model(settings: Settings, dataset: Dataset, earlier_rules: bool, usual: str | None) -> Model:
    accelerated = hardware.on_accelerator()
    name = usual or ("fast" if accelerated else "lean")
    if earlier_rules:
        name = "resnet18" if accelerated and min(dataset.image_shape[:2]) >= 28 else "small"
    model = _filled(
        _as_pretrained(init_from.with_its_model(settings).model),
        name=name,
        dtype=hardware.fastest_dtype(),
    )
    own = _FOR_MUON.get(str(model.name))
    return _filled(model, width=64 if accelerated else own.width) if own else model


def _as_pretrained(model: Model) -> Model:
    """The weights say which model they are of."""
    if model.pretrained is None:
        return model
    name = pretrained.load(model.pretrained).model
    if model.name not in (None, name, name.removesuffix("_imagenet")) or model.width:
        raise InputError(f"model.pretrained is a {name}: leave model.name and model.width unset.")
    return msgspec.structs.replace(model, name=name)


def _train(
    train: Train, model: Model, images: int, rounds: int | None, earlier_rules: bool
) -> Train:
    """The optimiser follows from the model, and the rest from the optimiser and the data."""
    is_tuned = bool(model.pretrained or train.init_from)
    if train.freeze_backbone and not is_tuned:
        raise InputError("train.freeze_backbone needs model.pretrained or train.init_from.")
    is_transformer = str(model.name).startswith(_TRANSFORMERS)
    wants_adamw = (model.pretrained and not earlier_rules) or is_transformer
    suits_muon = model.name in FOR_MUON_SGD
    train = _filled(
        train, optimizer="muon_sgd" if suits_muon else "adamw" if wants_adamw else "sgd"
    )
    if train.optimizer == "muon_sgd" and not suits_muon:
        raise InputError("The optimiser muon_sgd is for lean and fast; for other models, use muon.")

    muon = _FOR_MUON[str(model.name)] if train.optimizer == "muon_sgd" else None
    batch, epochs = _batch_and_epochs(train, images, is_tuned, muon)
    steps = images // batch
    own = FOR_SGD | _BY_OPTIMIZER.get(str(train.optimizer), {})
    own |= (
        {"warmup_epochs": round(epochs / 10, 3)}
        if wants_adamw and train.optimizer == "adamw"
        else {}
    )
    return _filled(
        train,
        **own,
        batch_size=batch,
        epochs=float(epochs),
        steps_per_round=min(max(int(epochs * steps / rounds) if rounds else steps, 8), 1000),
        learning_rate=_rate(train, batch, epochs * steps, is_tuned, is_transformer, muon),
    )


def _batch_and_epochs(
    train: Train, images: int, is_tuned: bool, muon: _ForMuon | None
) -> tuple[int, float]:
    accelerated = hardware.on_accelerator()
    most = (1024 if accelerated else 256) if muon else (256 if accelerated else 128)
    # A power of two that gives about 16 steps an epoch, or 8 of Muon's larger ones.
    suited = 2 ** int(math.log2(max(images // (8 if muon else 16), 1)))
    batch = train.batch_size or min(max(suited, 8), most, images)
    if batch % train.accumulate:
        raise InputError(
            f"train.accumulate is {train.accumulate}, which does not divide the batch of {batch}."
        )
    if batch > images:
        raise InputError(f"train.batch_size is {batch}, but there are {images} training images.")
    share = 0.1**0.5 if is_tuned else 1
    if muon:
        epochs = min(
            max(round(share * (2e6 if accelerated else muon.images) / images), 2),
            200 if accelerated else 50,
        )
    else:
        epochs = min(
            max(round(share * (10_000 if accelerated else 1_500) / (images // batch)), 5), 100
        )
    return batch, train.epochs or epochs


def _rate(
    train: Train,
    batch: int,
    steps: float,
    is_tuned: bool,
    is_transformer: bool,
    muon: _ForMuon | None,
) -> float:
    share = 0.1 if is_tuned and not train.freeze_backbone else 1
    if train.optimizer in ("sgd", "rmsprop"):
        return round(share * min(0.1 * batch / 128, 0.1 * math.sqrt(batch / 64), 0.2), 4)
    if muon:
        return round(share**0.5 * 0.24 * min(1, math.sqrt(muon.steps_at_full_rate / steps)), 4)
    if train.freeze_backbone or train.optimizer == "muon":
        return 5e-3
    return 2e-5 if is_transformer and is_tuned else 1e-3


def _filled(record: T, **values: Any) -> T:
    unset = {name: value for name, value in values.items() if getattr(record, name) is None}
    return msgspec.structs.replace(record, **unset)
