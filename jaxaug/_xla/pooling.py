"""Max-pooling whose gradient reads neither its input nor its result."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from jaxaug._xla import switch
from jaxaug._xla.batch_norm import Features


def max_pool(x: Features, training: bool) -> Float[Array, "B h w C"]:
    """The maximum of each 2×2 square. An odd row or column at the end is left out.

    In `training` it has no forward-mode derivative, just as batch norm has none.
    """
    batch, height, width, channels = x.shape
    squares = x[:, : height // 2 * 2, : width // 2 * 2].reshape(
        batch, height // 2, 2, width // 2, 2, channels
    )
    if not switch.is_on():
        return squares.max(axis=(2, 4))
    return _pool(squares) if training else _forward(squares)[0]


Squares = Float[Array, "B h 2 w 2 C"]
Corners = Int8[Array, "B h w C"]


def _forward(squares: Squares) -> tuple[Features, Corners]:
    """The maxima, and the corner that each came from."""
    a, b, c, d = (squares[:, :, i, :, j] for i, j in np.ndindex(2, 2))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    corner = jnp.where(top >= bottom, (b > a).astype(jnp.int8), 2 + (d > c).astype(jnp.int8))
    return jnp.maximum(top, bottom), corner


def _backward(corner: Corners, gradient: Features) -> tuple[Squares]:
    own = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    return (jnp.where(corner[:, :, None, :, None] == own, gradient[:, :, None, :, None], 0),)


@jax.custom_vjp
def _pool(squares: Squares) -> Features:
    return _forward(squares)[0]


_pool.defvjp(_forward, _backward)
