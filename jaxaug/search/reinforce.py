"""The distribution p_θ, and the REINFORCE gradient of the replicas' reward with respect to θ."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

Link = Literal["sigmoid", "softmax"]
Baseline = Literal["mean", "standardized", "moving", "none"]

LogPrior = Float[Array, " K"] | float

NEED_SEVERAL_REPLICAS = ("mean", "standardized")
MOVING_DECAY = 0.9
_ROUNDING = 1e-4


def log_probabilities(
    theta: Float[Array, " K"], link: Link, log_prior: LogPrior = 0.0
) -> Float[Array, " K"]:
    """log p_k, where p_k = sigmoid(θ_k) / Σ sigmoid(θ_i), or the softmax of θ, times any prior."""
    return jax.nn.log_softmax(
        log_prior + (jax.nn.log_sigmoid(theta) if link == "sigmoid" else theta)
    )


def score(
    theta: Float[Array, " K"], counts: Real[Array, "N K"], link: Link, log_prior: LogPrior = 0.0
) -> Float[Array, "N K"]:
    """Σ_j ∇ log p_θ(draw j) for each replica, from the histogram of its draws.

    It is (1 − sigmoid(θ_k)) · (c_k − Σc · p_k), without the first factor for the softmax.
    """
    surplus = counts - counts.sum(-1, keepdims=True) * jnp.exp(
        log_probabilities(theta, link, log_prior)
    )
    return surplus * jax.nn.sigmoid(-theta) if link == "sigmoid" else surplus


def gradient(
    theta: Float[Array, " K"],
    counts: Real[Array, "N K"],
    advantages: Float[Array, " N"],
    link: Link,
    log_prior: LogPrior = 0.0,
) -> Float[Array, " K"]:
    """1/N · Σ_n A_n · Σ_j ∇ log p_θ(draw j of replica n)."""
    terms = advantages[:, None] * score(theta, counts, link, log_prior)
    total = terms.mean(axis=0)
    # The terms often cancel exactly, as for a pair that no replica drew. Adam would scale what
    # rounding leaves of them up to a whole step, whose sign would depend on the placement.
    return jnp.where(jnp.abs(total) > _ROUNDING * jnp.abs(terms).mean(axis=0), total, 0)


def advantages(
    rewards: Float[Array, " N"],
    healthy: Bool[Array, " N"],
    average: Float[Array, ""],
    baseline: Baseline,
) -> Float[Array, " N"]:
    """Rewards less the baseline. A diverged replica gets 0, and is no part of the baseline."""
    if baseline == "none":
        return jnp.where(healthy, rewards, 0)
    if baseline == "moving":
        return jnp.where(healthy, rewards - average, 0)
    # Measured from the best, equal rewards give exactly 0. Adam would make a full step of the
    # rounding error in their mean.
    behind = rewards - jnp.max(rewards, where=healthy, initial=-jnp.inf)
    centred = jnp.where(healthy, behind - behind.mean(where=healthy), 0)
    if baseline == "mean":
        return centred
    return centred / (jnp.sqrt(jnp.mean(centred**2, where=healthy)) + 1e-8)
