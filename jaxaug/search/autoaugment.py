"""AutoAugment (Cubuk et al., arXiv 1805.09501). docs/methods.md lists the departures."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxaug.schema import Count, NonNegative, Positive
from jaxaug.search import sub_policies
from jaxaug.search.children import ChildOptions, Children, ranked
from jaxaug.search.optimizers.controller import Controller, ControllerState
from jaxaug.search.protocol import (
    Metrics,
    Outcome,
    Replicas,
    Reward,
    Search,
    Trials,
)
from jaxaug.search.task import Task

PROBABILITIES, LEVELS = 11, 10


class AutoAugmentState(NamedTuple):
    controller: ControllerState
    choices: Int[np.ndarray, "trials coordinates"]
    rewards: Float[np.ndarray, " trials"]
    """NaN for a child that diverged or is yet to be trained."""


class AutoAugment(Search):
    """A round samples N policies, trains a child under each, and updates the controller.

    The controller π maximises the expected validation reward R of a child, by PPO::

        max over π of  E[R(child trained under S)],   S ~ π

    Example:
        >>> config = jaxaug.make_config(data="digits", search="autoaugment")
        >>> config.search.child_epochs = 5
    """

    class Options(ChildOptions, frozen=True):
        trials: Trials = 128
        num_replicas: Replicas = 8
        keep: Count = 5
        reward: Reward = "accuracy"
        controller_rate: NonNegative = 3.5e-4
        entropy_weight: NonNegative = 1e-5
        clip: Positive = 0.2
        ppo_epochs: Count = 4

    def __init__(self, task: Task, options: Options) -> None:
        self._options, self._seed = options, task.seed
        self._count = min(options.num_replicas, options.trials)
        self.rounds = -(-options.trials // self._count)
        self._children = Children(task, options, self._count, options.reward)
        self.workload = self._children.workload(self.rounds)
        self._controller = Controller(
            options.controller_rate,
            options.entropy_weight,
            options.clip,
            sizes(len(self._children.space.scales)),
            options.ppo_epochs,
        )

    def init(self) -> AutoAugmentState:
        trials = self.rounds * self._count
        return AutoAugmentState(
            jax.device_get(self._controller.init(jax.random.key(self._seed))),
            np.zeros((trials, sub_policies.COORDINATES), np.int32),
            np.full(trials, np.nan, np.float32),
        )

    def step(self, state: AutoAugmentState, index: int) -> tuple[AutoAugmentState, Metrics]:
        key = jax.random.fold_in(jax.random.key(self._seed), index)
        choices = np.asarray(self._controller.sample(state.controller, key, self._count))
        stages = [sub_policies.stage(self._children.space, row) for row in points(choices)]
        rewards, metrics = self._children.score(stages)
        if metrics.get("diverged"):
            return state, metrics
        finite = np.nan_to_num(rewards, nan=np.nanmin(rewards))
        controller, entropy = self._controller.update(state.controller, choices, finite)

        state = AutoAugmentState(jax.device_get(controller), *map(np.copy, state[1:]))
        own = slice(index * self._count, (index + 1) * self._count)
        state.choices[own], state.rewards[own] = choices, rewards
        return state, metrics | {"entropy": entropy}

    def export(self, state: AutoAugmentState) -> Outcome:
        best_first = map(tuple, state.choices[ranked(state.rewards)].tolist())
        kept = np.array(list(dict.fromkeys(best_first))[: self._options.keep])
        return Outcome(sub_policies.concatenated(self._children.space, points(kept)))

    def images_trained(self, rounds: int) -> int:
        return self._children.images_trained(rounds * self._count)


def sizes(ops: int) -> tuple[int, ...]:
    """The number of values of each of the controller's choices."""
    return (ops, PROBABILITIES, LEVELS) * (sub_policies.COORDINATES // 3)


def points(choices: Int[np.ndarray, "N coordinates"]) -> Float[np.ndarray, "N coordinates"]:
    return choices / np.resize([1, PROBABILITIES - 1, LEVELS - 1], choices.shape[-1])
