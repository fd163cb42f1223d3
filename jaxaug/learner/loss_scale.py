"""Keeps derivatives within float16's range, which ends at 6e-8 and at 65,504.

What is differentiated is multiplied by a power of two, and the result is divided by it in float32
(Micikevicius et al., arXiv 1710.03740).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxaug import trees

T = TypeVar("T")

# The first gradients may be in the hundreds, and a short run cannot spare its first steps. So the
# factor starts low, and rises quickly until the first overflow.
FIRST_FACTOR, MOST_FACTOR = 2.0**6, 2.0**24
FIRST_PATIENCE, PATIENCE = 8, 500
_RETREAT, _TRIES = 16, 4


class LossScale(NamedTuple):
    """The factor of a replica's loss. An overflow halves it; `patience` calm steps double it."""

    factor: Float[Array, ""]
    calm: Int[Array, ""]
    """The steps since the factor changed."""
    patience: Int[Array, ""]
    loss: Float[Array, ""]
    """The last step's, which stands in for one that overflows."""

    @classmethod
    def first(cls) -> "LossScale":
        factor, patience = jnp.float32(FIRST_FACTOR), jnp.int32(FIRST_PATIENCE)
        return cls(factor, jnp.int32(0), patience, jnp.float32(jnp.inf))

    def after(
        self, loss: Float[Array, ""], results: Any
    ) -> tuple["LossScale", Bool[Array, ""], Float[Array, ""]]:
        """The next scale, whether to skip the step that gave these, and the loss to report.

        No factor helps if two losses in a row are not finite, or the gradient itself is out of
        range. That step is not skipped, so the replica diverges as it would in float32.
        """
        fits = trees.all_finite((loss, results))
        reported = jnp.where(jnp.isfinite(loss), loss, self.loss)
        skips = ~fits & jnp.isfinite(reported) & (self.factor > 1)
        grows = self.calm + 1 >= self.patience
        factor = jnp.clip(self.factor * jnp.where(fits, 1 + grows, 0.5), 1, MOST_FACTOR)
        calm = jnp.where(fits & ~grows, self.calm + 1, 0)
        patience = jnp.where(fits, self.patience, PATIENCE)
        return LossScale(factor, calm, patience, loss.astype(jnp.float32)), skips, reported


def unscaled(tree: T, factor: Float[Array, ""]) -> T:
    return jax.tree.map(lambda x: (x / factor).astype(x.dtype), tree)


def within_range(linear: Callable[[Array], T], like: T, factor: Array | float) -> T:
    """`linear(1)`, for a derivative that has no next step in which to make up for an overflow.

    It is worked out as `linear(factor) / factor`, and again with smaller factors while that
    overflows. If they all do, the result is zeros, shaped as `like`.
    """

    def overflowed(carry: tuple[Array, Array, T]) -> Array:
        return ~carry[1] & (carry[0] < _TRIES)

    def attempt(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        own = jnp.float32(factor) / _RETREAT ** carry[0]
        result = unscaled(linear(own), own)
        return carry[0] + 1, trees.all_finite(result), result

    zeros = jax.tree.map(jnp.zeros_like, like)
    _, fits, result = jax.lax.while_loop(overflowed, attempt, (jnp.int32(0), jnp.bool(0), zeros))
    return optax.tree.where(fits, result, zeros)


def overflows_as_mistakes(
    logits: Float[Array, "B classes"], labels: Int[Array, " B"], sound: Bool[Array, ""]
) -> Float[Array, "B classes"]:
    """Running statistics that lag can take `sound` weights out of range in evaluation.

    Float32 would give such an image a huge loss, and not end the replica, and so does this.
    """
    wrong = jax.nn.one_hot(labels, logits.shape[-1]) * float(jnp.finfo(jnp.float16).min)
    return jnp.where(sound & ~jnp.isfinite(logits).all(-1, keepdims=True), wrong, logits)
