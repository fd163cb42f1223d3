"""Randomness inside a model: shaking, and dropping whole branches."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.batch_norm import Features


class Noise(nnx.Module):
    """Uniform draws for all of a model's blocks at once, or `None` in evaluation."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.stream = rngs["dropout"].fork()
        self.deterministic = False

    def __call__(self, *shape: int) -> Float[Array, "..."] | None:
        if self.deterministic:
            return None
        return jax.random.uniform(self.stream(), (math.prod(shape),)).reshape(shape)


def scaled(x: Features, forward: Float[Array, " B"], backward: Float[Array, " B"]) -> Features:
    """Each image times `forward`, whose gradient flows back times `backward`."""
    forward, backward = (k.astype(x.dtype)[:, None, None, None] for k in (forward, backward))
    fixed = jax.lax.stop_gradient(x)
    return forward * fixed + backward * (x - fixed)


def shake_shake(first: Features, second: Features, draws: Float[Array, "2 B"] | None) -> Features:
    """Mixes two branches by one draw forward and by another backward, or evenly in evaluation."""
    return (first + second) / 2 if draws is None else second + scaled(first - second, *draws)


def shake_drop(x: Features, keep: Float[Array, ""], draws: Float[Array, "3 B"] | None) -> Features:
    """Keeps the batch's branch with chance `keep`, or else shakes it. Evaluation takes the mean.

    A shaken image is scaled by U(−1, 1) forward, and by U(0, 1) backward.
    """
    if draws is None:
        return x * jnp.asarray(keep, x.dtype)
    kept = draws[0, 0] < keep
    return scaled(x, *jnp.where(kept, 1, jnp.stack([2 * draws[1] - 1, draws[2]])))
