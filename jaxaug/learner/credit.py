"""What one training image does for the validation loss, to first order.

A step on image i changes the validation loss by about −rate · ⟨∇loss_i, g⟩, where g is that loss's
gradient. One JVP along g gives this product for every image of a batch.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxaug.backend import take
from jaxaug.convolutions import with_fast_convolutions
from jaxaug.data.feed import Chunk
from jaxaug.learner.sgd import Learner
from jaxaug.models import Weights

KNOBS: dict = {}


def validation_gradient(learner: Learner, weights: Weights, chunk: Chunk) -> Any:
    """The gradient of the loss on plain images, summed over the chunk's batches."""

    def loss(params: Any, rows: Int[Array, " B"]) -> Array:
        inputs = learner.preprocess.normalize(take(chunk.images, rows))
        key = jax.random.key(0) if KNOBS.get("train_mode") else None
        logits, _ = learner.model.apply(weights._replace(params=params), inputs, key)
        if KNOBS.get("bounded"):
            p = jnp.take_along_axis(jax.nn.softmax(logits), chunk.labels[rows][:, None], 1)
            return -(p ** KNOBS["bounded"]).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, chunk.labels[rows]).mean()

    def add(total: Any, rows: Int[Array, " B"]) -> tuple[Any, None]:
        gradient = with_fast_convolutions(jax.grad(loss), weights.params, rows)
        return jax.tree.map(jnp.add, total, gradient), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights.params), chunk.batches)[0]


def alignment(
    learner: Learner,
    weights: Weights,
    direction: Any,
    inputs: Float[Array, "B H W C"],
    labels: Int[Array, " B"],
) -> Float[Array, " B"]:
    """⟨∇loss_i, direction⟩ for each image, with the model in evaluation mode."""

    def logits_of(params: Any) -> Array:
        return learner.model.apply(weights._replace(params=params), inputs, None)[0]

    logits, change = with_fast_convolutions(
        lambda *both: jax.jvp(logits_of, *both), (weights.params,), (direction,)
    )
    error = jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[-1])
    reward = (error * change).sum(-1)
    if "norm" in KNOBS:
        reward /= jnp.linalg.norm(error, axis=-1) + KNOBS["norm"]
    return reward
