"""What an estimator of θ's gradient provides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

if TYPE_CHECKING:
    from jaxaug.data.feed import Chunk
    from jaxaug.ohl.core import State
    from jaxaug.ohl.distribution import Distribution, Theta
    from jaxaug.policies import Candidates, Policy
    from jaxaug.search.population import Population, Trained


class Round(NamedTuple):
    """A round of jaxaug's own trainer, once its replicas have trained."""

    population: Population
    policy: Policy
    step: Array
    """The step at which it began."""
    trained: Trained
    explored: Any
    """The second result of `Estimator.explore`."""
    samples: tuple[Iterable[Chunk], ...]
    """The validation and the training images that `Estimator.samples` asked for."""
    shuffled: Array | bool
    """Whether this is the control whose rewards go to the wrong draws."""


class Estimator:
    """Turns what happened in a round into a gradient of θ. A subclass needs only `gradient`.

    Its attributes are constants of the compiled program. In a run, an argument of its constructor
    that is named after a field of `config.search`, such as `baseline`, is given that field.

    Example:
        >>> class WinnerTakesAll(jaxaug.ohl.Estimator):
        ...     def gradient(self, distribution, state, counts, rewards):
        ...         won = (rewards == jnp.nanmax(rewards)) * 1.0
        ...         return distribution.gradient(state.theta, counts, won - won.mean())
        >>> ohl = jaxaug.ohl.rule(WinnerTakesAll(), space="ohl")
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "num_replicas": 8,
        "link": "sigmoid",
        "terms": "pair",
        "prior": "elements",
        "strength": 1.0,
        "kl_weight": 0.0,
    }
    """The values of the options that are left unset. These are the paper's."""

    rounds: ClassVar[int | None] = None
    """How many rounds a training should have, if not one an epoch."""

    compares_replicas: ClassVar[bool] = True
    """Whether `gradient` uses the replicas' rewards."""

    ranks_ops: ClassVar[bool] = False
    """Whether one run's θ is evidence enough for the report to say which ops help and harm."""

    def gradient(
        self, distribution: Distribution, state: State, evidence: Any, rewards: Float[Array, " N"]
    ) -> Theta:
        """The direction in which θ should move to raise the reward.

        Args:
            evidence: `counts[N, K]`, unless `explore` or `evidence` gives something else.
            rewards: NaN for a replica that has diverged.
        """
        raise NotImplementedError

    def explore(
        self, distribution: Distribution, theta: Theta, key: PRNGKeyArray, count: int
    ) -> tuple[Policy | Candidates, Any]:
        """What `count` replicas train under, and any evidence that is known before they do."""
        return distribution.policy(theta), None

    def check(self, replicas: int) -> None:
        """Raises `InputError` if so many replicas can give no gradient."""

    def samples(self, images: int) -> tuple[int, int] | None:
        """How many validation and training images `evidence` needs, for a round of so many."""
        return None

    def cost(self, images: int) -> int:
        """The work of `evidence` for each replica, in forward passes of one image."""
        return 0

    def evidence(self, round_: Round) -> Any:
        """What jaxaug's own trainer passes to `gradient`."""
        return round_.trained.counts if round_.explored is None else round_.explored

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))
