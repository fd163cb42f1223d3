"""OHL as a search: the options of `config.search`, its data, its controls and its report.

The algorithm is in `jaxaug/ohl/`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
import optax

from jaxaug import ohl, usercode
from jaxaug.errors import InputError, lookup
from jaxaug.ohl.factories import ESTIMATORS, RuleOptions, Share
from jaxaug.ohl.paper import Baseline, Shared, ohl_round
from jaxaug.schema import NonNegative, Positive
from jaxaug.search.protocol import Control, Outcome, Replicas, Reward
from jaxaug.search.rounds import CompiledSearch, SamplingRunner
from jaxaug.search.task import Task
from jaxaug.usercode.optimizers import with_plain_state

# η_θ scales their steps. Adam's moments are of the reward's gradient, as checkpoints hold them.
_OPTIMIZERS = {
    "adam": optax.chain(optax.scale(-1.0), optax.scale_by_adam(0.5, 0.999)),
    "sgd": optax.sgd(1.0),
}
_FOR_THE_ESTIMATOR = ("baseline", "probe_share", "sigma")


class OhlOptions(RuleOptions, frozen=True):
    """One that is `None` follows from the estimator. docs/ohl.md explains them."""

    estimator: str | None = None
    eta_theta: NonNegative = 0.05
    num_replicas: Replicas | None = None
    optimizer: str = "adam"
    reward: Reward | None = None
    space: str | None = None
    exclude: str | tuple[str, ...] = ()
    baseline: Baseline = "mean"
    probe_share: Share = 0.25
    sigma: Positive = 0.5
    shuffle_rewards: bool = False


def _uniform(options: OhlOptions) -> dict[str, Any]:
    """The policy that the search starts from, with nothing learned and no replica chosen."""
    own = {"space": options.space, "exclude": options.exclude or None}
    own |= {"probability": options.strength} if options.strength != 1 else {}  # type: ignore[dict-item]
    own |= {"prior": options.prior} if options.prior != "elements" else {}
    return {"search.name": "none", "policy.name": "uniform"} | {
        f"policy.{k}": v for k, v in own.items()
    }


class Ohl(CompiledSearch):
    """OHL-Auto-Aug, which learns θ while the model trains. `jaxaug.ohl.Reinforce` has the equation.

    A subclass that is registered under another name is the same method, with its controls.

    Example:
        >>> config = jaxaug.make_config(data="digits", search="ohl")
        >>> config.search.num_replicas = 4
    """

    Options = OhlOptions
    when_named: ClassVar[Mapping[str, Any]] = {"estimator": "reinforce"}
    values = ("eta_theta", "kl_weight", "shuffle_rewards", "strength", "prior")
    controls: ClassVar[Mapping[str, Control]] = {
        "eta_zero": Control("η_θ = 0", lambda _: {"search.eta_theta": 0.0}),
        "uniform": Control(
            "uniform policy", _uniform, follows=("space", "exclude", "strength", "prior")
        ),
        "shuffled_rewards": Control(
            "shuffled rewards", lambda _: {"search.shuffle_rewards": True}, by_default=False
        ),
    }

    def __init__(self, task: Task, options: Any) -> None:
        task.require_validation()
        estimator, (optimizer, scale) = _estimator(options), _optimizer(options)
        shared = {name: getattr(options, name) for name in RuleOptions.__struct_fields__}
        rule = ohl.rule(estimator, options.space, optimizer, exclude=options.exclude, **shared)
        version = usercode.Pinned.of(type(estimator))
        self._settings = (
            dataclasses.replace(rule, scale=scale, version=version),
            options.shuffle_rewards,
        )
        count, images = options.num_replicas, task.images_per_round
        samples = estimator.samples(images) or ()
        thins = bool(samples) and count == 1 and not estimator.compares_replicas
        task = task.rewarding(options.reward)
        super().__init__(SamplingRunner(task, count, samples, estimator.cost(images), thins))

    @functools.cached_property
    def settings(self) -> tuple[ohl.Rule, Any]:
        """The rule, and whether rewards are shuffled, on the devices."""
        return self.runner.placement.put(self._settings)

    def init(self) -> Shared:
        state = Shared(self.runner.init(), self._settings[0].init())
        return self.runner.placement.put(state)

    def round(self) -> tuple[Any, Any]:
        return ohl_round, self.settings

    def export(self, state: Shared) -> Outcome:
        return Outcome(self.settings[0].policy(state.ohl), state.shared.scored)

    @classmethod
    def automatic(cls, options: Any, usual: Mapping[str, Any]) -> Mapping[str, Any]:
        own = {"estimator": options.estimator or "per_image", "reward": "accuracy"}
        own |= {"space": usual.get("space", "ohl_extended")}
        return own | {**ohl.Estimator.defaults, **_estimator(options).defaults}

    @classmethod
    def check(cls, options: Any) -> None:
        _optimizer(options)
        if options.eta_theta:
            _estimator(options).check(
                options.num_replicas or cls.automatic(options, {})["num_replicas"]
            )

    @classmethod
    def rounds_wanted(cls, options: Any) -> int | None:
        return _estimator(options).rounds

    @classmethod
    def idle(cls, options: Any) -> Mapping[str, str]:
        unread = set(_FOR_THE_ESTIMATOR) - _arguments(_found(options))
        idle = dict.fromkeys(unread, f"the estimator {options.estimator!r} does not use it")
        if options.num_replicas == 1 and not _estimator(options).compares_replicas:
            idle["reward"] = (
                "it ranks replicas, and there is one. Raise search.num_replicas or, for unbalanced "
                "classes, set train.balanced"
            )
        if options.eta_theta and (code := _optimizer_code(options)) and not callable(code):
            idle["eta_theta"] = "search.optimizer has its own rate. Give a function of the rate"
        usual = msgspec.structs.replace(OhlOptions(), reward="accuracy")
        return {
            name: why
            for name, why in idle.items()
            if getattr(options, name) != getattr(usual, name)
        }

    @classmethod
    def report(cls, options: Any) -> Mapping[str, Any]:
        return {"parts": "ohl", "ranks_ops": _estimator(options).ranks_ops}


def _found(options: OhlOptions) -> Any:
    name = options.estimator or "per_image"
    if not usercode.is_reference(name):
        return lookup(ESTIMATORS, name, "search.estimator")
    found = usercode.find(name, "estimator")
    if not issubclass(found if isinstance(found, type) else type(found), ohl.Estimator):
        raise InputError(f"search.estimator: {name!r} is no jaxaug.ohl.Estimator.")
    return found


def _arguments(estimator: Any) -> set[str]:
    return set(inspect.signature(estimator).parameters) if isinstance(estimator, type) else set()


def _estimator(options: OhlOptions) -> ohl.Estimator:
    if isinstance(found := _found(options), ohl.Estimator):
        return found
    return found(
        **{name: getattr(options, name) for name in _arguments(found) if hasattr(options, name)}
    )


def _optimizer_code(options: OhlOptions) -> Any:
    name = options.optimizer
    return usercode.find(name, "optimiser") if usercode.is_reference(name) else None


def _optimizer(options: OhlOptions) -> tuple[Any, float]:
    """θ's optimiser, and the factor of its steps. One with its own rate is only on or off."""
    if (code := _optimizer_code(options)) is None:
        return lookup(_OPTIMIZERS, options.optimizer, "search.optimizer"), options.eta_theta
    scale = options.eta_theta if callable(code) else float(options.eta_theta > 0)
    return _at_rate_one(usercode.Pinned.of(code)), scale


@functools.cache
def _at_rate_one(optimizer: usercode.Pinned) -> Any:
    return with_plain_state(optimizer.code(1.0) if callable(optimizer.code) else optimizer.code)
