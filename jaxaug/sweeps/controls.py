"""The controls of a sweep. Each is the fields that turn one of the grid's cells into it.

Every search gets the two fixed policies here, and brings any others in its `Search.controls`.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxaug import search as searches
from jaxaug.errors import InputError, lookup
from jaxaug.rundir.sweep import SEARCH
from jaxaug.search import Control
from jaxaug.training.job import Job

Overrides = Mapping[str, Any]

_FIXED = {
    name: Control(label, lambda _, own=name: {"search.name": "none", "policy.name": own})  # type: ignore[misc]
    for name, label in (("none", "no policy"), ("trivial_augment", "TrivialAugment"))
}
_EQUAL_COMPUTE = "equal compute"


class Arm(NamedTuple):
    label: str
    changes: Overrides
    follows: tuple[str, ...] = ()
    """The search's fields that it depends on, though it has no search."""


@dataclasses.dataclass(frozen=True)
class Controls:
    """Those that a sweep was asked for. `jaxaug.sweep` explains the fields."""

    named: tuple[str, ...] = ()
    with_defaults: bool = True
    equal_compute: bool = False
    baselines: Mapping[str, Overrides] = dataclasses.field(default_factory=dict)
    with_validation: bool = False

    @classmethod
    def asked(cls, names: bool | Sequence[str], shuffled_rewards: bool, **rest: Any) -> "Controls":
        listed = [] if isinstance(names, bool) else [names] if isinstance(names, str) else names
        controls = cls((*listed, *["shuffled_rewards"] * shuffled_rewards), names is True, **rest)
        known = {n: c for s in searches.names() for n, c in _offered(searches.get(s)).items()}
        for name in controls.named:
            lookup(known, name, "control")
        taken = {SEARCH, *(c.label for name, c in known.items() if controls._wants(name, c))}
        for name, changes in controls.baselines.items():
            clash = name in taken or (controls.equal_compute and name == _EQUAL_COMPUTE)
            if clash or not isinstance(changes, Mapping):
                raise InputError(
                    f"The baseline {name!r} needs a name of its own, and fields to set."
                )
        return controls

    def of(self, job: Job) -> Iterator[Arm]:
        """The controls of one cell."""
        offered = _offered(job.kind)
        for name, control in offered.items():
            if self._wants(name, control):
                arm = _arm(control, job)
                if (
                    self.with_validation
                    and not searches.get(arm.changes.get("search.name", job.name)).learns
                ):
                    arm = arm._replace(changes={**arm.changes, "train.with_validation": True})
                yield arm
        if self.equal_compute and offered:
            # For a search that has no uniform policy, it is TrivialAugment that trains for longer.
            arm, task = _arm(offered.get("uniform", offered["trivial_augment"]), job), job.task
            epochs = sum(job.images_to_train()) / (
                len(task.train) // task.batch_size * task.batch_size
            )
            yield Arm(
                _EQUAL_COMPUTE, {**arm.changes, "train.epochs": round(epochs, 3)}, arm.follows
            )
        yield from (Arm(*baseline) for baseline in self.baselines.items())

    def require_all(self, kinds: set[type[searches.Search]]) -> None:
        """Refuses a control that was named and that none of the grid's searches has."""
        for name in self.named:
            if not any(name in _offered(kind) for kind in kinds):
                raise InputError(f"The control {name!r} has no meaning for this sweep's search.")

    def _wants(self, name: str, control: Control) -> bool:
        return name in self.named or (self.with_defaults and control.by_default)


def _offered(kind: type[searches.Search]) -> dict[str, Control]:
    return {**kind.controls, **_FIXED, **kind.controls} if kind.learns else {}


def _arm(control: Control, job: Job) -> Arm:
    follows = tuple(f"search.{name}" for name in control.follows)
    sized = control.for_side(min(job.dataset.image_shape[:2])) if control.for_side else {}
    return Arm(control.label, {**control.changes(job.options), **sized}, follows)
