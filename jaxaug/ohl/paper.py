"""OHL-Auto-Aug (Lin et al., ICCV 2019, arXiv 1905.07373), from top to bottom.

The policy is a distribution p_θ over K ordered pairs of elements, an element being an op at one
magnitude. In each round, N replicas train from the same weights, each drawing a pair for every
image. θ moves toward the draws of the replicas that did well, and the best replica is kept.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxaug.devices.replicas import broadcast, pick
from jaxaug.errors import InputError, lookup
from jaxaug.ohl.estimators.base import Estimator, Round

if TYPE_CHECKING:
    from jaxaug.data.feed import Chunk
    from jaxaug.learner import Scores, TrainState
    from jaxaug.ohl.core import Rule, State
    from jaxaug.ohl.distribution import Distribution, Theta
    from jaxaug.search.population import Population, Trained

Link = Literal["sigmoid", "softmax"]
Baseline = Literal["mean", "standardized", "moving", "none"]


def log_probabilities(theta: Float[Array, " K"], link: Link, log_prior: Any = 0.0) -> Array:
    """log p_k, where p_k = σ(θ_k) / Σ_i σ(θ_i), or the softmax of θ, times any prior."""
    mass = jax.nn.log_sigmoid(theta) if link == "sigmoid" else theta
    return jax.nn.log_softmax(log_prior + mass)


def score_gradient(
    theta: Float[Array, " K"],
    counts: Real[Array, "N K"],
    advantages: Array,
    link: Link,
    log_prior: Any = 0.0,
) -> Float[Array, " K"]:
    """1/N · Σ_n A_n · Σ_j ∇ log p_θ(draw j of replica n), from the counts c_nk of the draws.

    The sum over j is (1 − σ(θ_k)) · (c_nk − Σ_i c_ni · p_k); the softmax has no first factor.
    """
    p = jnp.exp(log_probabilities(theta, link, log_prior))
    surplus = counts - counts.sum(-1, keepdims=True) * p
    terms = advantages[:, None] * (
        surplus * jax.nn.sigmoid(-theta) if link == "sigmoid" else surplus
    )
    # The terms often cancel exactly, as for a pair that no replica drew. Adam would scale what
    # rounding leaves of them up to a whole step, whose sign would depend on the placement.
    total = terms.mean(axis=0)
    return jnp.where(jnp.abs(total) > 1e-4 * jnp.abs(terms).mean(axis=0), total, 0)


class Reinforce(Estimator):
    """The paper's estimator: one reward R_n for each replica, credited to all of its draws::

        ∇θ E[R] ≈ 1/N · Σ_n (R_n − b) · Σ_j ∇ log p_θ(pair_nj)

    Args:
        baseline: b is the "mean" of the rewards, a "moving" average of earlier rounds' means, or
            0 for "none". "standardized" also divides by the rewards' deviation.

    Example:
        >>> ohl = jaxaug.ohl.rule(jaxaug.ohl.Reinforce(baseline="moving"))
    """

    def __init__(self, baseline: Baseline = "mean") -> None:
        self.baseline = lookup({name: name for name in get_args(Baseline)}, baseline, "baseline")

    def gradient(
        self, distribution: Distribution, state: State, counts: Any, rewards: Array
    ) -> Theta:
        advantages = self.advantages(rewards, state.average_reward)
        return distribution.gradient(state.theta, counts, advantages)

    def advantages(self, rewards: Float[Array, " N"], average: Array) -> Float[Array, " N"]:
        """R_n − b. A replica whose reward is NaN has diverged: it gets 0, and is no part of b."""
        fit = jnp.isfinite(rewards)
        if self.baseline in ("none", "moving"):
            return jnp.where(fit, rewards - (average if self.baseline == "moving" else 0), 0)
        # Measured from the best, equal rewards give exactly 0, and no rounding error for Adam.
        behind = rewards - jnp.max(rewards, where=fit, initial=-jnp.inf)
        centred = jnp.where(fit, behind - behind.mean(where=fit), 0)
        if self.baseline == "mean":
            return centred
        return centred / (jnp.sqrt(jnp.mean(centred**2, where=fit)) + 1e-8)

    def check(self, replicas: int) -> None:
        if replicas == 1 and self.baseline in ("mean", "standardized"):
            raise InputError(
                "num_replicas is 1, but this estimator compares replicas: use 2 or more, or the "
                "per-image estimator. For a uniform policy, set eta_theta to 0."
            )


class Shared(NamedTuple):
    """All that passes from one round to the next."""

    shared: TrainState
    ohl: State


def ohl_round(
    population: Population,
    settings: tuple[Rule, Array],
    state: Shared,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
    *samples: Iterable[Chunk],
) -> tuple[Shared, dict[str, Any]]:
    """One round, as one pure function. `settings` is the rule, and whether to shuffle rewards."""
    (rule, shuffled), step, count = settings, state.shared.step, population.placement.count
    policy, key = rule.policy(state.ohl), jax.random.fold_in(population.stream("probes"), step)
    drawn_from, explored = rule.explore(state.ohl, key, count)

    # 1. N replicas start from the shared weights. Each takes I steps, drawing from p_θ.
    trained = population.train(population.placement.fork(state.shared), drawn_from, train)
    # 2. Each one's reward is its score on the validation images.
    scores = population.evaluate(trained.states.scored, val)
    round_ = Round(population, policy, step, trained, explored, samples, shuffled)

    state, metrics = conclude(
        population, settings, state, trained, scores, rule.estimator.evidence(round_)
    )
    metrics["history"] = (step / population.learner.optimization.total_steps, policy.weights)
    return population.placement.everywhere((state, metrics))


@jax.jit
def conclude(
    population: Population,
    settings: tuple[Rule, Array],
    state: Shared,
    trained: Trained,
    scores: Scores,
    evidence: Any,
) -> tuple[Shared, dict[str, Any]]:
    (rule, shuffled), fit = settings, trained.healthy(scores)
    rewards = jnp.where(fit, scores.reward, jnp.nan)

    # 3. θ ascends the estimated gradient. A control gives it the rewards in the wrong order.
    key = jax.random.fold_in(population.stream("shuffle"), state.shared.step)
    mixed = shuffled & rule.estimator.compares_replicas
    ohl = rule.update(
        state.ohl, evidence, jnp.where(mixed, jax.random.permutation(key, rewards), rewards)
    )
    # 4. The best replica's weights, statistics and momentum become everyone's.
    best = jnp.argmax(jnp.where(fit, rewards, -jnp.inf))
    shared = broadcast(trained.states, best)

    metrics = pick({"train_loss": trained.loss} | scores.logged(), best) | rule.describe(ohl)
    metrics |= {"rewards": rewards, "best_replica": best, "diverged": ~fit.any()}
    return Shared(shared, ohl), metrics
