"""The optimiser of the weights."""

import dataclasses
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxaug.trees import static

T = TypeVar("T")
OptimizerName = Literal["sgd", "rmsprop"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recipe:
    """SGD with momentum or RMSProp, a linear warm-up, and a decay along a cosine or in steps.

    Weight decay is PyTorch's: added to the gradient of every parameter, after clipping.

    Attributes:
        drops: The fractions of training at which the rate is multiplied by `drop_factor`. With
            none, it follows a cosine to 0.
        average_decay: Of the moving average of the weights, which is what is scored. 0 keeps none.
        parts: A batch goes through the model in this many parts, whose gradients are averaged.
        remat: Whether the gradient computes activations again in place of keeping them.
    """

    learning_rate: float
    weight_decay: float
    momentum: float
    label_smoothing: float
    warmup_steps: float
    total_steps: int
    clip_norm: float = static()
    nesterov: bool = static()
    name: OptimizerName = static("sgd")
    drops: tuple[float, ...] = static(())
    drop_factor: float = 0.1
    average_decay: float = static(0.0)
    parts: int = static(1)
    remat: bool = static(False)

    def rate(self, step: Int[Array, ""]) -> Float[Array, ""]:
        warm = self.learning_rate * jnp.minimum((step + 1) / jnp.maximum(self.warmup_steps, 1), 1)
        if self.drops:
            passed = jnp.sum(step >= jnp.round(jnp.array(self.drops) * self.total_steps))
            return warm * self.drop_factor**passed
        span = jnp.maximum(self.total_steps - self.warmup_steps, 1)
        cooled = jnp.clip((step - self.warmup_steps) / span, 0, 1)
        return warm * 0.5 * (1 + jnp.cos(jnp.pi * cooled))

    def optimizer(self, step: Int[Array, ""]) -> optax.GradientTransformation:
        descend = optax.scale(-self.rate(step))
        if self.name == "sgd":
            rest = [optax.trace(self.momentum, self.nesterov), descend]
        else:  # As TensorFlow's, with EfficientNet's settings.
            rest = [
                optax.scale_by_rms(0.9, 1e-3, initial_scale=1),
                descend,
                optax.trace(self.momentum),
            ]
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, optax.add_decayed_weights(self.weight_decay), *rest)

    def averaged(self, average: T, weights: T, step: Int[Array, ""]) -> T:
        """The decay starts low, so that a short run's average forgets its first weights."""
        share = 1 - jnp.minimum(self.average_decay, (1 + step) / (10 + step))

        def move(old: Array, new: Array) -> Array:
            floating = jnp.issubdtype(new.dtype, jnp.floating)
            return (old + share * (new - old)).astype(new.dtype) if floating else new

        return jax.tree.map(move, average, weights)
