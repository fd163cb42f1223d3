"""Fast AutoAugment (Lim et al., arXiv 1905.00397)."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import jax
import msgspec
import numpy as np
from jaxtyping import Float

from jaxaug import policies
from jaxaug.data.dataset import stratified_order
from jaxaug.data.feed import Chunk
from jaxaug.errors import InputError
from jaxaug.learner import TrainState
from jaxaug.schema import Count
from jaxaug.search import sub_policies
from jaxaug.search.children import ChildOptions, child_task, ranked
from jaxaug.search.optimizers.tpe import Tpe
from jaxaug.search.population import Population
from jaxaug.search.protocol import (
    Metrics,
    Outcome,
    Replicas,
    Reward,
    Search,
    Trials,
    Workload,
)
from jaxaug.search.rounds import RoundRunner
from jaxaug.search.task import Task

MOST_TRIALS = 1_000_000


class FastState(NamedTuple):
    models: TrainState
    points: Float[np.ndarray, "folds repeats trials coordinates"]
    rewards: Float[np.ndarray, "folds repeats trials"]


class _Folds(RoundRunner):
    """Replica k trains on its own stratified share of the images, D_M, and is scored on D_A."""

    def __init__(self, task: Task, count: int, share: float) -> None:
        super().__init__(task, count)
        seeds = np.random.RandomState(task.seed).randint(2**31, size=count)
        orders = np.stack([stratified_order(task.train.labels, seed, spare=0) for seed in seeds])
        self.trained, self.held = np.split(orders, [int(share * len(task.train))], axis=1)
        self.scored_images = self.held.shape[1]

    def chunks(self, index: int) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        train = self.training(index, self.trained)
        return train, self.train.evaluation(self.held)


class FastAutoAugment(Search):
    """The first rounds train the K folds' models. Each later round is a trial for every fold.

    A fold's model M is trained on D_M without a policy. TPE then seeks the policy T under which
    the held-out images D_A look most like those::

        min over T of  loss(M, T(D_A))

    Example:
        >>> config = jaxaug.make_config(data="digits", search="fast_autoaugment")
        >>> config.search.folds = 4
    """

    class Options(ChildOptions, frozen=True):
        folds: Replicas = 5
        train_share: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.6
        repeats: Count = 2
        trials: Trials = 200
        keep: Count = 10
        objective: Reward = "loss"
        """Or "any_of_five", or any other reward."""

        def __post_init__(self) -> None:
            if self.folds * self.repeats * self.trials > MOST_TRIALS:
                raise InputError(f"field trials × repeats × folds is over {MOST_TRIALS:,}")

    def __init__(self, task: Task, options: Options) -> None:
        self._options, self._space = options, options.table()
        self._tries = 5 if options.objective == "any_of_five" else 1
        reward = "accuracy" if self._tries > 1 else options.objective
        child = child_task(task, options, options.train_share).rewarding(reward)
        # An epoch of a fold is short, and scoring D_A after each would cost a fifth as much again.
        steps = max(child.steps_per_round, -(-child.total_steps // 10))
        self._task = dataclasses.replace(child, val=None, steps_per_round=min(steps, 1000))
        self._folds = _Folds(self._task, options.folds, options.train_share)
        self._scorer = _scorer(self._folds)
        self._samplers = [Tpe(sizes(len(self._space.scales))) for _ in range(options.folds)]
        trials = options.repeats * options.trials
        self.rounds = self._task.rounds + trials
        scored = self._folds.held.size * (self._task.rounds + trials * self._tries)
        self.workload = Workload(self._task, options.folds, scored, retrains=True)

    def init(self) -> FastState:
        placement, options = self._folds.placement, self._options
        shape = (options.folds, options.repeats, options.trials)
        models = placement.put(placement.fork(self._folds.init()))
        return FastState(
            models, np.zeros((*shape, sub_policies.COORDINATES)), np.full(shape, np.nan)
        )

    def step(self, state: FastState, index: int) -> tuple[FastState, Metrics]:
        if index >= self._task.rounds:
            return self._trial(state, *divmod(index - self._task.rounds, self._options.trials))
        models, metrics = self._folds.run(_train_folds, index, self._no_policy, state.models)
        return state._replace(models=models), metrics

    def _trial(self, state: FastState, repeat: int, trial: int) -> tuple[FastState, Metrics]:
        """The host proposes the next candidates while the devices score these."""
        points, rewards, scorer = state.points.copy(), state.rewards.copy(), self._scorer
        if not trial:
            points[:, repeat, 0] = self._proposals(state, repeat, 0)
        stages = [sub_policies.stage(self._space, point) for point in points[:, repeat, trial]]
        candidates = policies.Candidates.of(self._space, stages)
        weights, candidates = scorer.placement.put((state.models.scored, candidates))
        held = scorer.train.evaluation(self._folds.held)
        scores = scorer.population.evaluate(weights, held, candidates, self._tries)
        if trial + 1 < self._options.trials:
            points[:, repeat, trial + 1] = self._proposals(state, repeat, trial + 1)

        scores = jax.device_get(scores)
        rewards[:, repeat, trial] = np.where(np.isfinite(scores.loss), scores.reward, np.nan)
        metrics = {"stage": "trials", "rewards": rewards[:, repeat, trial].astype(np.float32)}
        return FastState(state.models, points, rewards), metrics

    def _proposals(self, state: FastState, repeat: int, trial: int) -> list[np.ndarray]:
        seeds = np.random.RandomState([self._task.seed, repeat, trial])
        known = (slice(None), repeat, slice(max(trial - 1, 0)))
        studies = zip(self._samplers, state.points[known], state.rewards[known], strict=True)
        return [tpe.propose(x, y, seeds.randint(2**31)) for tpe, x, y in studies]

    def export(self, state: FastState) -> Outcome:
        studies = np.ndindex(state.rewards.shape[:2])
        kept = [state.points[s][ranked(state.rewards[s])[: self._options.keep]] for s in studies]
        return Outcome(sub_policies.concatenated(self._space, np.concatenate(kept)))

    def policy_so_far(
        self, state: FastState, rounds: int
    ) -> policies.Policy | policies.Schedule | None:
        """There is none while the folds' models are still training."""
        return self.export(state).policy if np.isfinite(state.rewards).any() else None

    def images_trained(self, rounds: int) -> int:
        return self._folds.images_trained(rounds)

    @functools.cached_property
    def _no_policy(self) -> policies.Policy:
        return self._folds.placement.put(policies.none())


def _scorer(folds: _Folds) -> RoundRunner:
    """Where the folds do not divide among the devices, each fold's batches do, in turn."""
    usual, whole = folds.placement, folds.task.place(1)
    if whole.split <= usual.split * usual.count / -(-usual.count // usual.groups):
        return folds
    runner = RoundRunner(folds.task, usual.count, dataclasses.replace(whole, count=usual.count))
    runner.scored_images = folds.scored_images
    return runner


def sizes(ops: int) -> tuple[int | None, ...]:
    return (ops, None, None) * (sub_policies.COORDINATES // 3)


def _train_folds(
    population: Population,
    policy: policies.Policy,
    models: TrainState,
    train: Iterable[Chunk],
    held: Iterable[Chunk],
) -> tuple[TrainState, Metrics]:
    trained = population.train(models, policy, train)
    scores = population.evaluate(trained.states.scored, held)
    fit = trained.healthy(scores)
    metrics = {
        "train_loss": trained.loss.mean(where=fit),
        "val_accuracy": scores.accuracy.mean(where=fit),
        "diverged": ~fit.any(),
    }
    metrics |= {f"val_{name}": x.mean(where=fit) for name, x in (scores.metrics or {}).items()}
    return population.placement.everywhere((trained.states, metrics))
