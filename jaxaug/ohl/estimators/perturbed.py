"""An estimator whose replicas train under different θ."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.flatten_util
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxaug import policies
from jaxaug.errors import InputError
from jaxaug.ohl.core import State
from jaxaug.ohl.distribution import Distribution, Theta
from jaxaug.ohl.paper import Baseline, Reinforce


class Perturbed(Reinforce):
    """Replicas n and n + N/2 train under θ + σε_n and θ − σε_n, with normal ε_n::

        ∇θ E[R] ≈ 1/(Nσ) · Σ_n (R_n − b) · (±ε_n)

    Their policies then differ by more than the luck of their draws. The evidence is each one's ±ε.

    Example:
        >>> ohl = jaxaug.ohl.rule(jaxaug.ohl.Perturbed(sigma=0.3))
    """

    defaults: ClassVar[Mapping[str, Any]] = {"link": "softmax", "terms": "op+element"}

    def __init__(self, baseline: Baseline = "mean", sigma: float = 0.5) -> None:
        super().__init__(baseline)
        self.sigma = sigma

    def explore(
        self, distribution: Distribution, theta: Theta, key: PRNGKeyArray, count: int
    ) -> tuple[policies.Candidates, Theta]:
        self.check(count)
        flat, unravel = jax.flatten_util.ravel_pytree(theta)
        half = jax.random.normal(key, (count // 2 * len(flat),))
        noise = jnp.concatenate([half, -half]).reshape(-1, len(flat))
        each = jax.vmap(lambda own: distribution.policy(unravel(flat + self.sigma * own)))(noise)
        return policies.Candidates(each), jax.vmap(unravel)(noise)

    def gradient(
        self, distribution: Distribution, state: State, noise: Any, rewards: Array
    ) -> Theta:
        weights = self.advantages(rewards, state.average_reward) / (self.sigma * len(rewards))
        return jax.tree.map(lambda own: jnp.tensordot(weights, own, 1), noise)

    def check(self, replicas: int) -> None:
        if replicas % 2:
            raise InputError("num_replicas must be even: the perturbed estimator pairs them.")
