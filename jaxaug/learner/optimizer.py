"""The optimiser of the weights."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxaug.trees import static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recipe:
    """SGD with momentum, a linear warm-up and a cosine decay to 0.

    Weight decay is PyTorch's: added to the gradient of every parameter, after clipping.
    """

    learning_rate: float
    weight_decay: float
    momentum: float
    label_smoothing: float
    warmup_steps: float
    total_steps: int
    clip_norm: float = static()
    nesterov: bool = static()

    def rate(self, step: Int[Array, ""]) -> Float[Array, ""]:
        warm = jnp.minimum((step + 1) / jnp.maximum(self.warmup_steps, 1), 1)
        span = jnp.maximum(self.total_steps - self.warmup_steps, 1)
        cooled = jnp.clip((step - self.warmup_steps) / span, 0, 1)
        return self.learning_rate * warm * 0.5 * (1 + jnp.cos(jnp.pi * cooled))

    def optimizer(self, step: Int[Array, ""]) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.add_decayed_weights(self.weight_decay),
            optax.trace(self.momentum, self.nesterov),
            optax.scale(-self.rate(step)),
        )
