"""The only SGD loop, written for one replica. It is handed plans, and knows no policy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxaug.backend import take
from jaxaug.convolutions import with_fast_convolutions
from jaxaug.data.feed import Chunk
from jaxaug.learner.optimizer import Recipe
from jaxaug.learner.preprocess import Preprocess
from jaxaug.models import Model, Weights
from jaxaug.ops.executor import Plan, execute
from jaxaug.trees import static

Planner = Callable[[Any, Int[Array, ""]], tuple[Any, Plan]]
"""Maps (tally, step) to (tally, plan). The tally is the caller's own record of what it drew."""


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    step: Int[Array, ""]


class Scores(NamedTuple):
    """Sums over the images of each class. A leading axis, if any, is the replica."""

    seen: Float[Array, "*N classes"]
    correct: Float[Array, "*N classes"]
    loss_sum: Float[Array, "*N classes"]

    @property
    def accuracy(self) -> Float[Array, "*N"]:
        return self.correct.sum(-1) / self.seen.sum(-1)

    @property
    def balanced_accuracy(self) -> Float[Array, "*N"]:
        """The mean recall of the classes that were seen."""
        return (self.correct / self.seen.clip(min=1)).sum(-1) / (self.seen > 0).sum(-1)

    @property
    def loss(self) -> Float[Array, "*N"]:
        return self.loss_sum.sum(-1) / self.seen.sum(-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Learner:
    preprocess: Preprocess
    recipe: Recipe
    model: Model = static()

    @jax.jit
    def init(self, key: PRNGKeyArray) -> TrainState:
        weights, step = self.model.init(key), jnp.int32(0)
        return TrainState(weights, self.recipe.optimizer(step).init(weights.params), step)

    def train(
        self, state: TrainState, key: PRNGKeyArray, chunk: Chunk, planner: Planner, tally: Any
    ) -> tuple[TrainState, Any, Float[Array, ""]]:
        """Takes a step for each batch of the chunk. Returns the state, tally and summed loss.

        Crops, flips, Cutout and dropout follow from `key` and the step alone.
        """

        def step(carry: Any, indices: Int[Array, " B"]) -> tuple[Any, None]:
            state, tally, total = carry
            tally, plan = planner(tally, state.step)
            image_key, model_key = jax.random.split(jax.random.fold_in(key, state.step))
            inputs = self.preprocess.for_training(image_key, take(chunk.images, indices), plan)
            state, loss = self.update(state, model_key, inputs, take(chunk.labels, indices))
            return (state, tally, total + loss), None

        return jax.lax.scan(step, (state, tally, jnp.float32(0)), chunk.batches)[0]

    def update(
        self,
        state: TrainState,
        key: PRNGKeyArray,
        inputs: Float[Array, "B H W C"],
        labels: Int[Array, " B"],
    ) -> tuple[TrainState, Float[Array, ""]]:
        """One step of SGD on a batch that is ready for the model."""
        params, stats = state.weights

        def objective(params: Any) -> tuple[Array, Any]:
            logits, new_stats = self.model.apply(Weights(params, stats), inputs, key)
            targets = jax.nn.one_hot(labels, logits.shape[-1])
            targets = optax.smooth_labels(targets, self.recipe.label_smoothing)
            return optax.softmax_cross_entropy(logits, targets).mean(), new_stats

        gradient = jax.value_and_grad(objective, has_aux=True)
        (loss, stats), grads = with_fast_convolutions(gradient, params)
        updates, optimizer = self.recipe.optimizer(state.step).update(
            grads, state.optimizer, params
        )
        weights = Weights(optax.apply_updates(params, updates), stats)
        return TrainState(weights, optimizer, state.step + 1), loss

    def evaluate(
        self,
        weights: Weights,
        chunk: Chunk,
        planner: Callable[[Int[Array, ""]], Plan] | None = None,
        tries: int = 1,
    ) -> Scores:
        """Scores a chunk, whose index -1 pads it at the end.

        `planner(number)` gives the plan of each batch that is scored. With several `tries`, each
        image is augmented that many times: it has its least loss, and is right if any try is.
        """

        def attempt(rows: Int[Array, " B"], number: Int[Array, ""]) -> tuple[Array, Array]:
            images, labels = take(chunk.images, rows), chunk.labels[rows]
            inputs = self.preprocess.normalize(
                execute(images, planner(number)) if planner else images
            )
            logits, _ = with_fast_convolutions(self.model.apply, weights, inputs, None)
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return logits.argmax(-1) == labels, loss

        def add(batch: Int[Array, ""], scores: Scores) -> Scores:
            indices, numbers = chunk.batches[batch], batch * tries + jnp.arange(tries)
            rows = jnp.maximum(indices, 0)
            right, loss = jax.lax.map(functools.partial(attempt, rows), numbers)
            each = Scores(jnp.ones(len(rows)), right.any(0), loss.min(0))
            classes = jnp.arange(self.model.num_classes)
            member = (indices >= 0)[:, None] & (chunk.labels[rows][:, None] == classes)
            sums = (jnp.where(member, x[:, None], 0).sum(0) for x in each)
            return jax.tree.map(jnp.add, scores, Scores(*sums))

        zeros = jnp.zeros(self.model.num_classes, jnp.float32)
        used = jnp.sum(chunk.batches[:, 0] >= 0)
        return jax.lax.fori_loop(0, used, add, Scores(zeros, zeros, zeros))
