"""What one training image does for the validation score, to first order.

A step on image i raises that score by about rate · ⟨∇loss_i, g⟩, where −g is the score's gradient.
One JVP along g gives this product for every image of a batch.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxaug._xla import with_fast_convolutions
from jaxaug.data.feed import Chunk
from jaxaug.data.shares import gather
from jaxaug.devices.replicas import by_batch
from jaxaug.learner.loss_scale import within_range
from jaxaug.models import Weights

if TYPE_CHECKING:
    from jaxaug.learner.sgd import Learner

_ERROR_FACTOR = 2.0**12
_LENGTH = 4.0  # Of g, where it meets float16 weights. At 64, the default model's JVP overflows.


def validation_gradient(learner: Learner, weights: Weights, chunk: Chunk) -> Any:
    """g, the gradient of the expected error on plain images, summed over the chunk's batches.

    The expected error is 1 − p(label). The loss's own gradient is ruled by a few confident
    mistakes, and rewards whatever lowers the model's confidence.
    """

    def error(params: Any, rows: Int[Array, " B"], factor: Array | float) -> Array:
        inputs = learner.preprocess.normalize(gather(chunk.images, rows))
        losses = _losses(learner, weights, params, inputs, chunk.labels[rows])
        return -jnp.expm1(-losses).mean() * factor

    def add(total: Any, rows: Int[Array, " B"]) -> tuple[Any, None]:
        def gradient(factor: Array | float) -> Any:
            scaled = jax.grad(functools.partial(error, factor=factor))
            return with_fast_convolutions(scaled, weights.params, by_batch(rows))

        narrow = learner.model.in_float16
        own = within_range(gradient, total, _ERROR_FACTOR) if narrow else gradient(1.0)
        return jax.tree.map(jnp.add, total, own), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights.params), chunk.batches)[0]


def alignment(
    learner: Learner,
    weights: Weights,
    direction: Any,
    inputs: Float[Array, "B H W C"],
    labels: Int[Array, " B"],
) -> Float[Array, " B"]:
    """⟨∇loss_i, direction⟩ for each image."""

    def along(params: Any, direction: Any) -> Array:
        losses = functools.partial(_losses, learner, weights, inputs=inputs, labels=labels)
        return jax.jvp(losses, (params,), (direction,))[1]

    def stretched(factor: Array) -> Array:
        longer = jax.tree.map(lambda x: (x * factor).astype(x.dtype), direction)
        return with_fast_convolutions(along, weights.params, longer)

    if not learner.model.in_float16:
        return with_fast_convolutions(along, weights.params, direction)
    length = jnp.maximum(optax.tree.norm(direction), 1e-20)
    return within_range(stretched, jnp.zeros(len(labels), jnp.float32), _LENGTH / length)


def _losses(learner: Learner, weights: Weights, params: Any, inputs: Array, labels: Array) -> Array:
    """In evaluation mode, where no image's loss depends on another image."""
    logits, _ = learner.model.apply(weights._replace(params=params), inputs, None)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)
