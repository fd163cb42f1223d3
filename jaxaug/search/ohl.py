"""OHL-Auto-Aug (Lin et al., arXiv 1905.07373). docs/ohl.md maps its equations to functions."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.flatten_util
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxaug import policies, spaces
from jaxaug.data.feed import Chunk
from jaxaug.learner import Scores, TrainState
from jaxaug.replicas import broadcast, take
from jaxaug.search import per_image, reinforce
from jaxaug.search.base import CompiledSearch, Metrics, Outcome, RoundRunner, Task
from jaxaug.search.ohl_options import Estimator, OhlOptions, ThetaOptimizer
from jaxaug.search.population import (
    Population,
    Reward,
    Stream,
    Trained,
    healthy,
    rewards_of,
    validation_metrics,
)
from jaxaug.search.theta import Distribution, Theta
from jaxaug.trees import static


class OhlState(NamedTuple):
    shared: TrainState
    theta: Theta
    optimizer: optax.OptState
    average_reward: Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """How θ becomes a policy, and how rewards move it."""

    distribution: Distribution
    eta_theta: float
    kl_weight: float
    sigma: float
    shuffle_rewards: bool
    estimator: Estimator = static()
    baseline: reinforce.Baseline = static()
    optimizer: ThetaOptimizer = static()
    reward: Reward = static()

    def policy(self, theta: Theta) -> policies.Policy:
        return self.distribution.policy(theta)

    def direction(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(0.5, 0.999) if self.optimizer == "adam" else optax.identity()


class Ohl(CompiledSearch):
    Options = OhlOptions

    def __init__(self, task: Task, options: Any) -> None:
        task.require_validation()
        space = spaces.get(options.space).without(options.exclude)
        terms = tuple(options.terms.split("+"))
        distribution = Distribution.over(
            space, terms, options.link, options.prior, options.strength
        )
        given = (getattr(options, field.name) for field in dataclasses.fields(Rule)[1:])
        self._rule = Rule(distribution, *given)
        super().__init__(
            per_image.ProbingRunner(task, options.num_replicas, options.probe_share)
            if options.estimator == "per_image"
            else RoundRunner(task, options.num_replicas)
        )

    @functools.cached_property
    def rule(self) -> Rule:
        return self.runner.placement.put(self._rule)

    def init(self) -> OhlState:
        theta = self._rule.distribution.zeros()
        optimizer = self._rule.direction().init(theta)
        state = OhlState(self.runner.population.init(), theta, optimizer, jnp.float32(jnp.nan))
        return self.runner.placement.put(state)

    def round(self) -> tuple[Any, Rule]:
        return ohl_round, self.rule

    def export(self, state: OhlState) -> Outcome:
        return Outcome(jax.jit(Rule.policy)(self.rule, state.theta), state.shared.scored)


def ohl_round(
    population: Population,
    rule: Rule,
    state: OhlState,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
    *probes: Iterable[Chunk],
) -> tuple[OhlState, Metrics]:
    """N inner loops from the shared weights, their rewards, θ's step, and the broadcast."""
    policy, step = rule.policy(state.theta), state.shared.step
    drawn_from, evidence = policy, None
    if rule.estimator == "perturbed":
        drawn_from, evidence = _perturbed(population, rule, state)
    trained = population.train(population.placement.fork(state.shared), drawn_from, train)
    scores = population.evaluate(trained.states.scored, val)
    if rule.estimator == "per_image":
        weights = trained.states.weights
        evidence = per_image.gather(
            population, weights, policy, step, rule.shuffle_rewards, *probes
        )
    state, metrics = conclude(population, rule, state, trained, scores, evidence)
    metrics["history"] = (step / population.learner.recipe.total_steps, policy.weights)
    return population.placement.everywhere((state, metrics))


@jax.jit
def _perturbed(population: Population, rule: Rule, state: OhlState) -> tuple[Any, Theta]:
    """Replicas n and n + N/2 get the policies of θ + σε and θ − σε. Also returns each one's ±ε."""
    flat, unravel = jax.flatten_util.ravel_pytree(state.theta)
    key = jax.random.fold_in(population.stream(Stream.PROBES), state.shared.step)
    half = jax.random.normal(key, (population.placement.count // 2 * len(flat),))
    noise = jnp.concatenate([half, -half]).reshape(-1, len(flat))
    each = jax.vmap(lambda own: rule.policy(unravel(flat + rule.sigma * own)))(noise)
    return policies.Candidates(each), jax.vmap(unravel)(noise)


@jax.jit
def conclude(
    population: Population,
    rule: Rule,
    state: OhlState,
    trained: Trained,
    scores: Scores,
    evidence: Any = None,
) -> tuple[OhlState, Metrics]:
    """Moves θ up its estimated gradient, and keeps the best replica that has not diverged."""
    fit, rewards = healthy(trained, scores), rewards_of(scores, rule.reward)
    best = jnp.argmax(jnp.where(fit, rewards, -jnp.inf))

    mean = rewards.mean(where=fit)
    average = jnp.where(jnp.isnan(state.average_reward), mean, state.average_reward)
    advantages = reinforce.advantages(rewards, fit, average, rule.baseline)
    key = jax.random.fold_in(population.stream(Stream.SHUFFLE), state.shared.step)
    advantages = jnp.where(
        rule.shuffle_rewards, jax.random.permutation(key, advantages), advantages
    )
    gradient = _gradient(rule, state.theta, trained, fit, advantages, evidence)
    pull = jax.grad(rule.distribution.divergence)(state.theta)
    gradient = optax.tree.add_scale(gradient, -rule.kl_weight, pull)
    step, optimizer = rule.direction().update(gradient, state.optimizer)
    theta = optax.tree.add_scale(state.theta, rule.eta_theta, step)
    average += (1 - reinforce.MOVING_DECAY) * (mean - average)

    p = rule.policy(theta).weights
    metrics = take({"train_loss": trained.loss} | validation_metrics(scores), best) | {
        "rewards": jnp.where(fit, rewards, jnp.nan),
        "best_replica": best,
        "entropy": jax.scipy.special.entr(p).sum(),
        "marginals": p.reshape(len(rule.distribution.op_of), -1).sum(axis=1),
        "diverged": ~fit.any(),
    }
    return OhlState(broadcast(trained.states, best), theta, optimizer, average), metrics


def _gradient(
    rule: Rule, theta: Theta, trained: Trained, fit: Array, advantages: Array, evidence: Any
) -> Theta:
    if rule.estimator == "perturbed":
        scale = advantages / (rule.sigma * len(advantages))
        return jax.tree.map(lambda noise: jnp.tensordot(scale, noise, 1), evidence)
    if rule.estimator == "per_image":
        credit = evidence.by_choice / evidence.probes[:, None]
        credit = jnp.where((fit & jnp.isfinite(credit).all(axis=1))[:, None], credit, 0)
        return rule.distribution.gradient(theta, credit, jnp.ones(len(fit)))
    return rule.distribution.gradient(theta, trained.counts, advantages)
