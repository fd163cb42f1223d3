"""The only SGD loop, written for one replica. It is handed plans, and knows no policy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxaug import trees
from jaxaug._xla import with_fast_convolutions
from jaxaug.data.feed import Chunk, spaced_sample
from jaxaug.data.shares import gather
from jaxaug.devices.replicas import augmenting, by_batch
from jaxaug.learner import credit, remat
from jaxaug.learner.loss_scale import LossScale, overflows_as_mistakes, unscaled
from jaxaug.learner.mixing import Mixing
from jaxaug.learner.optimizer import Optimization
from jaxaug.learner.preprocess import Batch, Preprocess
from jaxaug.learner.scores import Outputs, Scores
from jaxaug.models import Model, Weights
from jaxaug.ops.executor import Plan
from jaxaug.ops.sharded import execute_by_shard
from jaxaug.trees import static
from jaxaug.usercode import Pinned

Planner = Callable[[Any, Int[Array, ""]], tuple[Any, Plan]]
"""Maps (tally, step) to (tally, plan). The tally is the caller's own record of what it drew."""


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    step: Int[Array, ""]
    average: Weights | None = None
    scale: LossScale | None = None
    """Only a model that computes in float16 has one."""

    @property
    def scored(self) -> Weights:
        """The weights that are evaluated and exported."""
        return self.average or self.weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Learner:
    preprocess: Preprocess
    optimization: Optimization
    model: Model = static()
    mixing: Mixing | None = None
    loss: Pinned | None = static(None)
    """A function of (logits, targets), whose mean takes the place of the cross-entropy's."""

    validation_gradient = credit.validation_gradient
    alignment = credit.alignment

    def init(self, key: PRNGKeyArray, images: Any = None) -> TrainState:
        """`images` are the training images, for a model whose first weights depend on them."""
        fitted = {}
        if images is not None and self.model.from_images:
            mean, std = jax.device_get((self.preprocess.mean, self.preprocess.std))
            fitted = self.model.from_images((spaced_sample(images) - mean) / std)
        return self._init(key, fitted | self.model.pretrained)

    @jax.jit
    def _init(self, key: PRNGKeyArray, pretrained: dict[str, Array]) -> TrainState:
        weights, step = self.model.init(key), jnp.int32(0)
        weights = trees.from_paths(trees.by_path(weights) | pretrained, weights)
        optimizer = self.optimization.optimizer(step).init(weights.params)
        average = weights if self.optimization.average_decay else None
        scale = LossScale.first() if self.model.in_float16 else None
        return TrainState(weights, optimizer, step, average, scale)

    def train(
        self, state: TrainState, key: PRNGKeyArray, chunk: Chunk, planner: Planner, tally: Any
    ) -> tuple[TrainState, Any, Float[Array, ""]]:
        """Takes a step for each batch of the chunk. Returns the state, tally and summed loss.

        Crops, flips, Cutout and dropout follow from `key` and the step alone.
        """
        batches = jnp.asarray(chunk.batches)

        def step(number: Int[Array, ""], carry: Any) -> Any:
            (state, tally, total), indices = carry, by_batch(batches[number])
            tally, plan = planner(tally, state.step)
            image_key, model_key = jax.random.split(jax.random.fold_in(key, state.step))
            images = gather(chunk.images, indices)
            inputs = self.preprocess.for_training(image_key, images, plan, state.step)
            state, loss = self.update(state, model_key, inputs, gather(chunk.labels, indices))
            return state, tally, total + loss

        return jax.lax.fori_loop(0, chunk.steps, step, (state, tally, jnp.float32(0)))

    def update(
        self,
        state: TrainState,
        key: PRNGKeyArray,
        inputs: Float[Array, "B H W C"],
        labels: Int[Array, " B"],
    ) -> tuple[TrainState, Float[Array, ""]]:
        """One step of SGD on a batch that is ready for the model. An overflow skips it."""
        optimization, (params, stats) = self.optimization, state.weights
        targets = jax.nn.one_hot(labels, self.model.num_classes)
        targets = optax.smooth_labels(targets, optimization.label_smoothing)
        if self.mixing:
            mixing_key, key = jax.random.split(key)
            inputs, targets = self.mixing.apply(mixing_key, inputs, targets)
        gradient = self._gradient if optimization.parts == 1 else self._gradient_in_parts
        (loss, stats), grads = gradient(state.weights, state.scale, key, inputs, targets)
        updates, optimizer = optimization.optimizer(state.step).update(
            grads, state.optimizer, params, value=loss
        )
        weights = Weights(self._unless_frozen(optax.apply_updates(params, updates), params), stats)
        average = state.average and optimization.averaged(state.average, weights, state.step)
        after = TrainState(weights, optimizer, state.step + 1, average)
        if state.scale is None:
            return after, loss
        scale, skips, loss = state.scale.after(loss, (grads, stats))
        before = state._replace(step=after.step, scale=None)
        return optax.tree.where(skips, before, after)._replace(scale=scale), loss

    def _unless_frozen(self, params: Any, frozen: Any) -> Any:
        """`params`, but with `frozen`'s in the place of those that are not trained."""
        if not self.model.trained:
            return params
        new, old = (trees.by_path(Weights(own, {})) for own in (params, frozen))
        kept = old | {path: new[path] for path in self.model.trained & new.keys()}
        return trees.from_paths(kept, Weights(params, {})).params

    def _gradient(
        self, weights: Weights, scale: LossScale | None, key: PRNGKeyArray, *batch: Array
    ) -> Any:
        """((loss, new statistics), gradient) for a batch's inputs and targets."""
        inputs, targets = batch

        def objective(params: Any) -> tuple[Array, Any]:
            # A frozen backbone runs as in evaluation, so its batch statistics stay as they are.
            own = weights._replace(params=self._unless_frozen(params, weights.params))
            logits, stats = self.model.apply(own, inputs, None if self.model.trained else key)
            loss = self.loss.code if self.loss else optax.softmax_cross_entropy
            mean = jnp.mean(loss(logits, targets))
            return mean * scale.factor if scale else mean, stats

        if self.optimization.remat:
            objective = functools.partial(remat.in_segments, objective)
        both = jax.value_and_grad(objective, has_aux=True)
        (loss, stats), grads = with_fast_convolutions(both, weights.params)
        if scale:
            loss, grads = unscaled((loss, grads), scale.factor)
        return (loss, stats), grads

    def _gradient_in_parts(
        self, weights: Weights, scale: LossScale | None, key: PRNGKeyArray, *batch: Array
    ) -> Any:
        """Each part is normalised by its own statistics, as each device of the papers' was."""
        parts = self.optimization.parts

        def add(carry: Any, own: tuple[Array, ...]) -> tuple[Any, Array]:
            (stats, total), (key, *part) = carry, own
            now = weights._replace(stats=stats)
            (loss, stats), grads = self._gradient(now, scale, key, *map(by_batch, part))
            return (stats, optax.tree.add_scale(total, 1 / parts, grads)), loss

        # A part is every so-manyth image, so that it is spread over devices as the batch is.
        split = [x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1) for x in batch]
        start = (weights.stats, optax.tree.zeros_like(weights.params))
        (stats, grads), losses = jax.lax.scan(add, start, (jax.random.split(key, parts), *split))
        return (losses.mean(), stats), grads

    def logits(self, weights: Weights, images: Batch) -> Float[Array, "B classes"]:
        """In evaluation mode."""
        inputs = self.preprocess.normalize(images)
        return with_fast_convolutions(self.model.apply, weights, inputs, None)[0]

    def evaluate(
        self,
        weights: Weights,
        chunk: Chunk,
        planner: Callable[[Int[Array, ""]], Plan] | None = None,
        tries: int = 1,
        keep: bool = False,
    ) -> tuple[Scores, Outputs | None]:
        """Scores a chunk, whose index -1 pads it at the end, and may `keep` each image's logits.

        `planner(number)` gives the plan of each batch that is scored. With several `tries`, each
        image is augmented that many times: it has its least loss, and is right if any try is.
        """
        sound = trees.all_finite(weights) if self.model.in_float16 else None

        def attempt(rows: Int[Array, " B"], number: Int[Array, ""]) -> tuple[Array, ...]:
            images, labels = gather(chunk.images, rows), chunk.labels[rows]
            if planner:
                images = augmenting(execute_by_shard, images, planner(number))
            logits = self.logits(weights, images)
            if sound is not None:
                logits = overflows_as_mistakes(logits, labels, sound)
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return logits.argmax(-1) == labels, loss, logits

        def add(batch: Int[Array, ""], carry: tuple[Scores, Any]) -> tuple[Scores, Any]:
            indices, numbers = chunk.batches[batch], batch * tries + jnp.arange(tries)
            rows = by_batch(jnp.maximum(indices, 0))
            right, loss, logits = jax.lax.map(functools.partial(attempt, rows), numbers)
            each = (jnp.ones(len(rows)), right.any(0), loss.min(0))
            classes = jnp.arange(self.model.num_classes)
            member = (indices >= 0)[:, None] & (chunk.labels[rows][:, None] == classes)
            sums: Any = (jnp.where(member, x[:, None], 0).sum(0) for x in each)
            kept = carry[1].at[batch].set(logits[0]) if keep else None
            return jax.tree.map(jnp.add, carry[0], Scores(*sums)), kept

        zeros = jnp.zeros(self.model.num_classes, jnp.float32)
        kept = jnp.zeros((*chunk.batches.shape, len(zeros))) if keep else None
        used = jnp.sum(chunk.batches[:, 0] >= 0)
        scores, kept = jax.lax.fori_loop(0, used, add, (Scores(zeros, zeros, zeros), kept))
        if kept is None:
            return scores, None
        return scores, (kept.reshape(-1, len(zeros)), chunk.labels[chunk.batches.ravel()])
