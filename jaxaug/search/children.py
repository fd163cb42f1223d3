"""The child models on which a search tries its candidates before the final model is trained."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxaug import spaces
from jaxaug.data.feed import Chunk
from jaxaug.errors import InputError
from jaxaug.learner import Scores, TrainState
from jaxaug.models import FOR_MUON_SGD
from jaxaug.policies import Candidates
from jaxaug.schema import Count, NonNegative, Positive, Record
from jaxaug.search.population import Population
from jaxaug.search.protocol import Metrics, Reward, Workload
from jaxaug.search.rounds import RoundRunner
from jaxaug.search.task import Task
from jaxaug.spec.policy import Stage

Results = tuple[Bool[Array, " N"], Float[Array, " N"], Scores]
"""Whether each child is healthy, its training loss, and its validation scores."""


class ChildOptions(Record, frozen=True):
    """A `child_` field that is `None` is as for the final model."""

    space: str = "autoaugment_search"
    exclude: str | tuple[str, ...] = ()
    child_model: str | None = None
    child_width: Count | None = None
    child_images: Count | None = 4000
    child_epochs: Positive | None = None
    child_batch_size: Count | None = None
    child_learning_rate: Positive | None = None
    child_weight_decay: NonNegative | None = None

    def table(self) -> spaces.Space:
        return spaces.get(self.space).without(self.exclude)


def child_task(task: Task, options: ChildOptions, share: float = 1) -> Task:
    """The task of a child that trains on `share` of the child images. A round is an epoch."""
    classes, optimization, train = (
        task.learner.model.num_classes,
        task.learner.optimization,
        task.train,
    )
    if options.child_images and options.child_images < len(train):
        if options.child_images < classes:
            raise InputError(f"search.child_images must be at least {classes}, one for each class.")
        train = train.sample(options.child_images, task.split_seed)
    size = int(share * len(train))
    batch = options.child_batch_size or min(task.batch_size, max(size, 1))
    if batch > size:
        raise InputError(f"search.child_batch_size is {batch}, but a child has {size} images.")
    epochs = options.child_epochs or task.total_steps / (len(task.train) // task.batch_size)
    steps = max(1, round(epochs * (size // batch)))
    decay = options.child_weight_decay
    if optimization.name == "muon_sgd" and options.child_model not in (None, *FOR_MUON_SGD):
        optimization = optimization.as_plain_sgd(batch)  # That one suits no other model.
    optimization = dataclasses.replace(
        optimization,
        learning_rate=options.child_learning_rate or optimization.learning_rate,
        weight_decay=optimization.weight_decay if decay is None else decay,
        warmup_steps=optimization.warmup_steps * steps / task.total_steps,
        total_steps=steps,
        batch=batch,
        parts=math.gcd(optimization.parts, batch),
    )
    child = dataclasses.replace(
        task.architecture, width=options.child_width or task.architecture.width
    )
    if options.child_model:
        child = dataclasses.replace(
            child,
            name=options.child_model,
            width=options.child_width,
            pretrained=None,
            freeze=False,
        )
    model = child.build(classes, train.images.shape[1:])
    preprocess = task.learner.preprocess
    if preprocess.flip_period:
        preprocess = dataclasses.replace(preprocess, flip_period=size // batch)
    return dataclasses.replace(
        task,
        learner=dataclasses.replace(
            task.learner, preprocess=preprocess, optimization=optimization, model=model
        ),
        architecture=child,
        train=train,
        batch_size=batch,
        total_steps=steps,
        steps_per_round=size // batch,
    )


class Children:
    """Trains `count` children at once, from the same first weights and on the same batches."""

    def __init__(self, task: Task, options: ChildOptions, count: int, reward: Reward) -> None:
        task.require_validation()
        child = child_task(task, options).rewarding(reward)
        whole = dataclasses.replace(child, steps_per_round=child.total_steps)
        self.runner, self.space = RoundRunner(whole, count), options.table()

    def score(self, stages: Sequence[Stage], max_draws: int = 1) -> tuple[np.ndarray, Metrics]:
        """Trains a child under each stage, and returns them `judged`."""
        runner = self.runner
        spare = [stages[-1]] * (runner.placement.count - len(stages))
        candidates = runner.placement.put(Candidates.of(self.space, [*stages, *spare], max_draws))
        results = runner.run(_train_children, 0, candidates, self._fresh)
        return judged(jax.tree.map(lambda x: np.asarray(x)[: len(stages)], results))

    @functools.cached_property
    def _fresh(self) -> TrainState:
        return self.runner.init()

    def workload(self, rounds: int) -> Workload:
        once = self.runner.workload
        return once._replace(images_scored=rounds * once.images_scored, retrains=True)

    def images_trained(self, children: int) -> int:
        return children * self.runner.task.total_steps * self.runner.task.batch_size


def _train_children(
    population: Population, candidates: Candidates, fresh: TrainState, *data: Iterable[Chunk]
) -> Results:
    return train_and_score(population, candidates, population.placement.fork(fresh), *data)[1]


def train_and_score(
    population: Population,
    candidates: Candidates,
    states: TrainState,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
) -> tuple[TrainState, Results]:
    trained = population.train(states, candidates, train)
    scores = population.evaluate(trained.states.scored, val)
    results = (trained.healthy(scores), trained.loss, scores)
    return population.placement.everywhere((trained.states, results))


def judged(results: Results) -> tuple[np.ndarray, Metrics]:
    """Each child's reward, NaN if it diverged, and a log line."""
    fit, loss, scores = jax.device_get(results)
    rewards = np.where(fit, scores.reward, np.nan).astype(np.float32)
    return rewards, summary(rewards, loss, scores)


def ranked(rewards: Float[np.ndarray, " N"]) -> np.ndarray:
    """From the best to the worst, the earlier of equals first, without those that diverged."""
    return np.argsort(-rewards, kind="stable")[: np.isfinite(rewards).sum()]


def summary(rewards: np.ndarray, loss: np.ndarray, scores: Scores) -> Metrics:
    """Every child's reward, and the best child's figures."""
    if not len(order := ranked(rewards)):
        return {"diverged": True}
    best = order[0]
    figures = {"train_loss": loss[best], "val_accuracy": scores.accuracy[best]}
    figures |= {f"val_{name}": each[best] for name, each in (scores.metrics or {}).items()}
    return figures | {"rewards": rewards, "best_replica": best}
