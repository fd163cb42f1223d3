"""Makes a `Rule` for an estimator, with that estimator's defaults."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import optax

from jaxaug import schema, spaces
from jaxaug.ohl.core import Rule
from jaxaug.ohl.distribution import Distribution, Prior
from jaxaug.ohl.estimators.base import Estimator
from jaxaug.ohl.estimators.per_image import PerImage
from jaxaug.ohl.estimators.perturbed import Perturbed
from jaxaug.ohl.paper import Baseline, Link, Reinforce

ESTIMATORS: dict[str, type[Estimator]] = {
    "reinforce": Reinforce,
    "per_image": PerImage,
    "perturbed": Perturbed,
}
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Terms = Literal["pair", "element", "op", "op+element", "element+pair", "op+element+pair"]
Optimizer: TypeAlias = optax.GradientTransformation | None
Space = str | spaces.Space | None

_USUAL_OPTIMIZER = optax.adam(0.05, 0.5, 0.999)


class RuleOptions(schema.Record, frozen=True):
    """One that is `None` takes the estimator's default."""

    terms: Terms | None = None
    link: Link | None = None
    prior: Prior | None = None
    strength: Share | None = None
    kl_weight: schema.NonNegative | None = None


def rule(
    estimator: Estimator,
    space: Space = None,
    optimizer: Optimizer = None,
    *,
    exclude: str | Iterable[str] = (),
    **options: Any,
) -> Rule:
    """OHL with any estimator.

    Args:
        space: A space of E elements, or its name. The policy has K = E² ordered pairs. The default
            is the estimator's own, or else the paper's.
        optimizer: Any Optax transformation, as for minimising; θ ascends. The default is Adam
            at η_θ = 0.05 with β = (0.5, 0.999).
        exclude: Ops to leave out of the space.
        options: `terms`, `link`, `prior`, `strength` and `kl_weight`, as in docs/ohl.md.

    Example:
        >>> ohl = jaxaug.ohl.rule(jaxaug.ohl.Reinforce(), "ohl", optax.sgd(0.1), link="softmax")
    """
    given = msgspec.structs.asdict(schema.parse(options, RuleOptions))
    own = {"space": "ohl", **Estimator.defaults, **estimator.defaults}
    own |= {name: value for name, value in given.items() if value is not None}
    table = spaces.get(space or own["space"]).without(exclude)
    terms = tuple(own["terms"].split("+"))
    distribution = Distribution.over(table, terms, own["link"], own["prior"], own["strength"])
    return Rule(distribution, own["kl_weight"], 1.0, estimator, optimizer or _USUAL_OPTIMIZER)


def reinforce(
    space: Space = None, optimizer: Optimizer = None, *, baseline: Baseline = "mean", **options: Any
) -> Rule:
    """The paper's OHL. `Reinforce` has the equation, and `rule` the other arguments.

    Example:
        >>> ohl = jaxaug.ohl.reinforce(space="ohl", optimizer=optax.adam(0.05))
        >>> counts = jnp.eye(2, 1296)  # Each of two replicas drew one pair.
        >>> state = ohl.update(ohl.init(), counts, rewards=jnp.array([0.9, 0.8]))
        >>> bool(state.theta[0, 0] > 0 > state.theta[0, 1])
        True
    """
    return rule(Reinforce(baseline), space, optimizer, **options)


def per_image(space: Space = None, optimizer: Optimizer = None, **options: Any) -> Rule:
    """OHL with a reward for each image. `PerImage` has the equation, and `rule` the arguments.

    Example:
        >>> ohl = jaxaug.ohl.per_image(space="ohl")
        >>> policy = ohl.policy(state := ohl.init())
        >>> copies, choices = jaxaug.ohl.probe(key, images[:1], policy)
        >>> gains = copies.mean(axis=(2, 3, 4))  # In place of a real gain: the brighter the better.
        >>> state = ohl.update(state, jaxaug.ohl.credit(policy, choices, gains))
    """
    return rule(PerImage(), space, optimizer, **options)


def perturbed(
    space: Space = None,
    optimizer: Optimizer = None,
    *,
    baseline: Baseline = "mean",
    sigma: float = 0.5,
    **options: Any,
) -> Rule:
    """OHL with a θ for each replica. `Perturbed` has the equation, and `rule` the other arguments.

    Example:
        >>> ohl = jaxaug.ohl.perturbed(sigma=0.5)
        >>> policies, noise = ohl.explore(state := ohl.init(), key, 2)  # One for each replica.
        >>> state = ohl.update(state, noise, rewards=jnp.array([0.9, 0.8]))
    """
    return rule(Perturbed(baseline, sigma), space, optimizer, **options)
