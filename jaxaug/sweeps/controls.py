"""The controls of a search: each is the fields that turn one of the grid's cells into it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxaug.config.job import Job
from jaxaug.errors import InputError, lookup
from jaxaug.rundir.sweep import SEARCH

Overrides = Mapping[str, Any]
Control = Callable[[Job], Overrides | None]
"""Gives `None` for a cell whose search the control has no meaning for."""


def _within_ohl(overrides: Overrides, job: Job) -> Overrides | None:
    return overrides if job.settings.search["name"] == "ohl" else None


def _fixed(policy: str, job: Job) -> Overrides | None:
    learns = job.settings.search["name"] != "none"
    return {"search.name": "none", "policy.name": policy} if learns else None


def _uniform(job: Job) -> Overrides | None:
    """OHL's space with nothing learned and no replica chosen."""
    search = job.settings.search
    if search["name"] != "ohl":
        return None
    own = {"policy.space": search["space"], "policy.exclude": search["exclude"] or None}
    return {"search.name": "none", "policy.name": "uniform"} | own


def _equal_compute(job: Job) -> Overrides | None:
    """For a search that has no uniform pairs, it is TrivialAugment that trains for longer."""
    policy, train = _uniform(job) or _fixed("trivial_augment", job), job.task
    if policy is None:
        return None
    each_epoch = len(train.train) // train.batch_size * train.batch_size
    return {**policy, "train.epochs": round(sum(job.images_to_train()) / each_epoch, 3)}


BUILT_IN: dict[str, tuple[str, Control]] = {
    "eta_zero": ("η_θ = 0", functools.partial(_within_ohl, {"search.eta_theta": 0.0})),
    "uniform": ("uniform policy", _uniform),
    "none": ("no policy", functools.partial(_fixed, "none")),
    "trivial_augment": ("TrivialAugment", functools.partial(_fixed, "trivial_augment")),
}


def chosen(
    names: bool | Sequence[str],
    shuffled_rewards: bool,
    equal_compute: bool,
    baselines: Mapping[str, Overrides] | None,
    with_validation: bool,
) -> dict[str, Control]:
    """The controls, by the name that the report gives them."""
    if isinstance(names, bool):
        names = list(BUILT_IN) * names
    arms = dict(
        lookup(BUILT_IN, name, "control") for name in ([names] if isinstance(names, str) else names)
    )
    if with_validation:
        arms = {name: functools.partial(_with_validation, arm) for name, arm in arms.items()}
    if shuffled_rewards:
        arms["shuffled rewards"] = functools.partial(_within_ohl, {"search.shuffle_rewards": True})
    if equal_compute:
        arms["equal compute"] = _equal_compute
    for name, overrides in (baselines or {}).items():
        if name in (SEARCH, *arms) or not isinstance(overrides, Mapping):
            raise InputError(f"The baseline {name!r} needs a name of its own, and fields to set.")
        arms[name] = lambda _, own=overrides: own  # type: ignore[misc]
    return arms


def _with_validation(control: Control, job: Job) -> Overrides | None:
    overrides = control(job)
    searches = overrides is None or overrides.get("search.name") != "none"
    return overrides if searches else {**overrides, "train.with_validation": True}  # type: ignore[dict-item]
