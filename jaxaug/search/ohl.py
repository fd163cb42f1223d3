"""OHL-Auto-Aug (Lin et al., arXiv 1905.07373). docs/ohl.md maps its equations to functions."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxaug import policies
from jaxaug.data.feed import Chunk
from jaxaug.errors import InputError
from jaxaug.learner import Scores, TrainState
from jaxaug.replicas import take
from jaxaug.schema import NonNegative, Record
from jaxaug.search import reinforce
from jaxaug.search.base import Metrics, Outcome, Replicas, RoundRunner, Task
from jaxaug.search.population import (
    Population,
    Reward,
    Trained,
    healthy,
    rewards_of,
    validation_metrics,
)
from jaxaug.trees import static

MOST_HISTORY = 1 << 22
"""The weights that a schedule may hold. A longer or wider search keeps only every few rounds'."""
ThetaOptimizer = Literal["adam", "sgd"]


class OhlState(NamedTuple):
    shared: TrainState
    theta: Float[Array, "E E"]
    """Entry (i, j) is for element i followed by element j."""
    optimizer: optax.OptState
    average_reward: Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """How θ becomes a policy, and how rewards move it."""

    pairs: policies.Policy
    eta_theta: float
    link: reinforce.Link = static()
    baseline: reinforce.Baseline = static()
    optimizer: ThetaOptimizer = static()
    reward: Reward = static()

    def policy(self, theta: Float[Array, "E E"]) -> policies.Policy:
        return self.pairs.with_weights(
            jnp.exp(reinforce.log_probabilities(theta.ravel(), self.link))
        )

    def direction(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(0.5, 0.999) if self.optimizer == "adam" else optax.identity()


class Ohl:
    class Options(Record, frozen=True):
        eta_theta: NonNegative = 0.05
        num_replicas: Replicas = 8
        estimator: Literal["reinforce"] = "reinforce"
        baseline: reinforce.Baseline = "mean"
        optimizer: ThetaOptimizer = "adam"
        link: reinforce.Link = "sigmoid"
        reward: Reward = "accuracy"
        space: str | None = None
        exclude: str | tuple[str, ...] = ()

        def __post_init__(self) -> None:
            alone = self.num_replicas == 1 and self.baseline in reinforce.NEED_SEVERAL_REPLICAS
            if alone and self.eta_theta:
                raise InputError(
                    f"field num_replicas is 1, but the {self.estimator} estimator compares "
                    "replicas: use 2 or more, or set eta_theta to 0 for a uniform policy"
                )

    def __init__(self, task: Task, options: Options) -> None:
        task.require_validation()
        self.rounds = task.rounds
        pairs = policies.ordered_pairs(options.space or "ohl", exclude=options.exclude)
        self.runner = RoundRunner(task, options.num_replicas)
        self.workload = self.runner.workload
        self._rule = Rule(
            pairs,
            float(options.eta_theta),
            options.link,
            options.baseline,
            options.optimizer,
            options.reward,
        )

    @functools.cached_property
    def rule(self) -> Rule:
        return self.runner.placement.put(self._rule)

    def init(self) -> OhlState:
        theta = jnp.zeros((math.isqrt(len(self.rule.pairs.weights)),) * 2)
        optimizer = self.rule.direction().init(theta)
        state = OhlState(self.runner.population.init(), theta, optimizer, jnp.float32(jnp.nan))
        return self.runner.placement.put(state)

    def step(self, state: OhlState, index: int) -> tuple[OhlState, Metrics]:
        state, metrics = self.runner.run(ohl_round, index, self.rule, state)
        task, weights = self.runner.task, metrics.pop("weights")
        if index % math.ceil(self.rounds * len(weights) / MOST_HISTORY) == 0:
            metrics["history"] = (task.steps_before(index) / task.total_steps, weights)
        return state, metrics

    def export(self, state: OhlState) -> Outcome:
        return Outcome(self.rule.policy(state.theta), state.shared.weights)

    def images_trained(self, rounds: int) -> int:
        return self.runner.images_trained(rounds)


def ohl_round(
    population: Population,
    rule: Rule,
    state: OhlState,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
) -> tuple[OhlState, Metrics]:
    """N inner loops from the shared weights, their rewards, θ's step, and the broadcast."""
    forks = population.placement.fork(state.shared)
    trained = population.train(forks, rule.policy(state.theta), train)
    scores = population.evaluate(trained.states.weights, val)
    return population.placement.everywhere(conclude(rule, state, trained, scores))


@jax.jit
def conclude(
    rule: Rule, state: OhlState, trained: Trained, scores: Scores
) -> tuple[OhlState, Metrics]:
    """Moves θ up the REINFORCE gradient, and keeps the best replica that has not diverged."""
    fit = healthy(trained, scores)
    rewards = rewards_of(scores, rule.reward)
    best = jnp.argmax(jnp.where(fit, rewards, -jnp.inf))

    mean = rewards.mean(where=fit)
    average = jnp.where(jnp.isnan(state.average_reward), mean, state.average_reward)
    advantages = reinforce.advantages(rewards, fit, average, rule.baseline)
    gradient = reinforce.gradient(state.theta.ravel(), trained.counts, advantages, rule.link)
    step, optimizer = rule.direction().update(gradient.reshape(state.theta.shape), state.optimizer)
    theta = state.theta + rule.eta_theta * step
    average += (1 - reinforce.MOVING_DECAY) * (mean - average)

    p = rule.policy(theta).weights.reshape(theta.shape)
    metrics = take({"train_loss": trained.loss} | validation_metrics(scores), best) | {
        "rewards": jnp.where(fit, rewards, jnp.nan),
        "best_replica": best,
        "entropy": jax.scipy.special.entr(p).sum(),
        "marginals": p.sum(axis=1),
        "weights": rule.policy(state.theta).weights,
        "diverged": ~fit.any(),
    }
    return OhlState(take(trained.states, best), theta, optimizer, average), metrics
