"""Finds the fields that have been set and would have no effect, so that they can be refused."""

from collections.abc import Mapping

from jaxaug import search as searches
from jaxaug import usercode
from jaxaug.config import fields
from jaxaug.config.settings import Settings, Train
from jaxaug.errors import InputError
from jaxaug.learner.optimizer import takes_decay


def fields_of(asked: Settings, resolved: Settings) -> dict[str, str]:
    """Each such field's dotted path, with the reason."""
    search = searches.get(resolved.search["name"]).idle(fields.search_options(resolved))
    idle = {f"search.{name}": why for name, why in search.items()}
    for name, why in _unread(resolved.train).items():
        if getattr(asked.train, name) != getattr(Train(), name):
            idle[f"train.{name}"] = why
    if asked.data.border != "black" and not resolved.data.pad:
        idle["data.border"] = "data.pad is 0"
    if asked.data.alternate_flips and not resolved.data.flip:
        idle["data.alternate_flips"] = "data.flip is off"
    return idle


def refuse(idle: Mapping[str, str]) -> None:
    for path, why in idle.items():
        raise InputError(f"{path} has no effect here: {why}.")


def _unread(train: Train) -> dict[str, str]:
    unread = (
        {"drop_factor": f"the {train.schedule} schedule has no drops"}
        if not train.drop_epochs
        else {}
    )
    if train.optimizer != "sgd":
        unread["nesterov"] = "it is an option of the optimiser sgd"
    if train.optimizer == "muon_sgd":
        unread["clip_norm"] = "the steps of muon_sgd have a fixed size"
    if usercode.is_reference(train.optimizer):
        code = usercode.find(str(train.optimizer), "optimiser")
        names = ["momentum"] + ["weight_decay"] * (not callable(code) or not takes_decay(code))
        names += [] if callable(code) else ["learning_rate", "warmup_epochs", "schedule"]
        unread |= dict.fromkeys(names, "train.optimizer is your own, and is not given it")
    return unread
