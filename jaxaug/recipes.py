"""Each published result as a config: a data set, a model's training, and a method, composed.

docs/recipes.md says which settings are the papers' own.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxaug.config import fields
from jaxaug.errors import InputError

__all__ = ["PUBLISHED", "recipe"]

Fields = dict[str, Any]

_METHODS = (
    "baseline",
    "autoaugment",
    "fast_autoaugment",
    "pba",
    "randaugment",
    "ohl",
    "trivialaugment",
)
_ACCURACIES = {
    ("cifar10", "wrn-28-2"): (94.9, 95.9, None, None, 95.8, None, None),
    ("cifar10", "wrn-40-2"): (94.7, 96.3, 96.4, None, None, None, 96.32),
    ("cifar10", "wrn-28-10"): (96.1, 97.4, 97.3, 97.4, 97.3, 97.39, 97.46),
    ("cifar10", "shake_shake"): (97.1, 98.0, 98.0, 98.0, 98.0, None, None),
    ("cifar10", "pyramidnet"): (97.3, 98.5, 98.3, 98.5, 98.5, None, None),
    ("reduced_cifar10", "wrn-28-10"): (81.2, 85.9, None, 87.2, None, None, None),
    ("cifar100", "wrn-28-2"): (75.4, 78.5, None, None, 78.3, None, None),
    ("cifar100", "wrn-28-10"): (81.2, 82.9, 82.7, 83.3, 83.3, None, 84.33),
    ("cifar100", "pyramidnet"): (86.0, 89.3, 88.3, None, None, None, None),
    ("svhn_core", "wrn-28-2"): (96.7, 98.0, None, None, 98.3, None, None),
    ("svhn_core", "wrn-28-10"): (96.9, 98.1, None, None, 98.3, None, None),
    ("svhn", "wrn-28-2"): (98.2, 98.7, None, None, 98.7, None, None),
    ("svhn", "wrn-28-10"): (98.5, 98.9, 98.8, 98.9, 99.0, None, None),
    ("svhn", "shake_shake"): (None, 99.0, None, None, None, None, None),
    ("imagenet", "resnet50"): (76.3, 77.6, 77.6, None, 77.6, 78.93, None),
    ("imagenet", "efficientnet-b7"): (84.0, 84.4, None, None, 85.0, None, None),
}
_TOP5 = {
    ("imagenet", "resnet50", "baseline"): 93.1,
    ("imagenet", "resnet50", "autoaugment"): 93.8,
    ("imagenet", "resnet50", "fast_autoaugment"): 93.7,
}
# The methods of OHL's paper, which trains every model its own way, and their errors.
_OHL_METHODS = ("ohl_crop_flip", "ohl_cutout", "ohl_autoaugment", "ohl")
_OHL_ERRORS = {
    "resnet18": (4.66, 3.62, 3.46, 3.29),
    "wrn-28-10": (3.87, 3.08, 2.68, 2.61),
    "dpn92": (4.55, 3.71, 3.16, 2.75),
}

PUBLISHED: dict[tuple[str, str, str], str] = {
    **{
        (*row, method): f"{accuracy}% test accuracy"
        for row, accuracies in _ACCURACIES.items()
        for method, accuracy in zip(_METHODS, accuracies, strict=True)
        if accuracy
    },
    **{
        ("cifar10", model, method): f"{100 - error:.2f}% test accuracy"
        for model, errors in _OHL_ERRORS.items()
        for method, error in zip(_OHL_METHODS, errors, strict=True)
    },
    (
        "stanford_cars",
        "resnet50",
        "baseline",
    ): "93.25% test accuracy with Inception-v4 (unconfirmed)",
    (
        "stanford_cars",
        "resnet50",
        "autoaugment",
    ): "94.81% test accuracy with Inception-v4 (unconfirmed)",
}
"""The published figure for each (data, model, method)."""
PUBLISHED |= {cell: f"{PUBLISHED[cell]}, {top5}% top-5" for cell, top5 in _TOP5.items()}
PUBLISHED["imagenet", "resnet50", "autoaugment"] += " (96.5% with a larger model that we lack)"

_RANDAUGMENT = {
    ("cifar10", "wrn-28-10"): (3, 5),
    ("cifar10", "shake_shake"): (3, 9),
    ("cifar100", "wrn-28-10"): (2, 14),
    ("cifar100", "wrn-28-2"): (1, 2),
    ("svhn_core", "wrn-28-10"): (3, 9),
    ("imagenet", "resnet50"): (2, 9),
}


def recipe(data: str, model: str, method: str) -> ConfigDict:
    """The config of one published result. `jaxaug.recipes.PUBLISHED` lists them.

    Example:
        >>> config = jaxaug.recipes.recipe("cifar10", "resnet18", "ohl")
    """
    asked, known = (data, model, method), list(PUBLISHED)
    for place, what in enumerate(("data set", "model", "method")):
        choices = dict.fromkeys(cell[place] for cell in known)
        if not (known := [cell for cell in known if cell[place] == asked[place]]):
            raise InputError(
                f"No published result has the {what} {asked[place]!r} there; choose from "
                f"{', '.join(choices)}."
            )
    training = _ohl_training(data) if method in _OHL_METHODS else _training(data, model)
    own = {"published": PUBLISHED[asked], "train.with_validation": method != "ohl"}
    overrides = training | own | _method(data, model, method)
    return fields.overridden(fields.make_config(data, model, "none"), overrides)


def _sgd(epochs: int, batch: int, rate: float, decay: float, **more: Any) -> Fields:
    train = {"epochs": epochs, "batch_size": batch, "learning_rate": rate, "weight_decay": decay}
    return {f"train.{name}": value for name, value in (train | more).items()}


def _ohl_training(data: str) -> Fields:
    if data == "imagenet":
        return _sgd(150, 2048, 0.8, 1e-4, warmup_epochs=5, clip_norm=0)
    return _sgd(300, 256, 0.2, 5e-4)


def _training(data: str, model: str) -> Fields:
    if model == "efficientnet-b7":
        decay = {"schedule": "exponential", "drop_epochs": 2.4, "drop_factor": 0.97}
        rest = {"optimizer": "rmsprop", "label_smoothing": 0.1, "average_decay": 0.9999}
        train = _sgd(350, 4096, 0.256, 1e-5, warmup_epochs=5, clip_norm=0, **decay, **rest)
        return train | {"data.image_size": 600}
    steps = {"schedule": "steps", "drop_epochs": (90, 180, 240), "warmup_epochs": 5, "clip_norm": 0}
    special: dict[str | tuple[str, str], Fields] = {
        ("cifar100", "pyramidnet"): _sgd(1800, 64, 0.025, 5e-4),
        ("svhn", "shake_shake"): _sgd(160, 128, 0.01, 1.5e-4),
        "shake_shake": _sgd(1800, 128, 0.01, 1e-3),
        "pyramidnet": _sgd(1800, 64, 0.05, 5e-5),
        "reduced_cifar10": _sgd(200, 128, 0.05, 5e-3),
        "svhn": _sgd(160, 128, 0.005, 1e-3),
        "svhn_core": _sgd(200, 128, 0.005, 5e-3),
        "imagenet": _sgd(270, 1024, 0.4, 1e-4, **steps),
        "stanford_cars": _sgd(1000, 128, 0.05, 1e-4, warmup_epochs=5) | {"data.image_size": 448},
    }
    found = (special[key] for key in ((data, model), model, data) if key in special)
    return next(found, _sgd(200, 128, 0.1, 5e-4))


def _method(data: str, model: str, method: str) -> Fields:
    large, digits = data in ("imagenet", "stanford_cars"), data.startswith("svhn")
    table = "imagenet" if large else "svhn" if digits else "cifar10"
    children: Fields = {
        "child_model": "wrn-40-2",
        "child_images": 1000 if digits else 4000,
        "child_epochs": 200,
    }
    children |= {"child_batch_size": 128, "child_learning_rate": 0.1, "child_weight_decay": 5e-4}
    if large:
        children |= {"child_model": "resnet50", "child_images": 6000, "child_epochs": 90}
    match method.removeprefix("ohl_"):
        case "baseline" | "crop_flip":
            return {"data.cutout": 0}
        case "cutout":
            return {}
        case "autoaugment":
            return {"policy.name": "auto_augment", "policy.dataset": table}
        case "trivialaugment":
            return {"policy.name": "trivial_augment"}
        case "randaugment" if (data, model) in _RANDAUGMENT:
            num_ops, magnitude = _RANDAUGMENT[data, model]
            return {
                "policy.name": "rand_augment",
                "policy.num_ops": num_ops,
                "policy.magnitude": magnitude,
            }
        case "randaugment":
            return {"search.name": method, "search.magnitudes": (5, 9, 13, 17)}
        case "ohl":
            return {"search.name": method, "search.num_replicas": 4 if large else 8}
    return {"search.name": method} | {f"search.{name}": value for name, value in children.items()}
