"""Reading and counting by index, as matrix products. A TPU gathers and scatters slowly.

An index is split into two digits, so each one-hot row is about the square root of the range long.

The results are exact at any precision. A device's default rounds the operands of a product, at
worst to bfloat16, and sums in float32. Every operand here is a whole number from 0 to 255, which
bfloat16 holds, and no sum passes 2**24, up to which float32 holds every whole number.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped, UInt8

_MOST_TERMS = 1 << 24
_product = functools.partial(
    jnp.einsum, precision=jax.lax.Precision.DEFAULT, preferred_element_type=jnp.float32
)


def gather(rows: Shaped[Array, "R C"], index: Int[Array, "*at"]) -> Shaped[Array, "*at C"]:
    """`rows[index]`, for indices in range. It takes R multiplications for each byte that it reads.

    Numbers wider than a byte, such as a mask's labels, are read a byte at a time.
    """
    bytes_ = jax.lax.bitcast_convert_type(rows, jnp.uint8)
    flat = bytes_.reshape(len(rows), -1)
    base = 1 << max(0, round(math.log2(len(rows) / flat.shape[1]) / 2))
    grid = jnp.pad(flat, ((0, -len(rows) % base), (0, 0))).reshape(-1, base, flat.shape[1])
    high, low = _digits(index.ravel(), len(grid), base)
    lines = _product("hlc,hp->clp", grid.astype(jnp.float32), high.astype(jnp.float32))
    read = jnp.where(low, lines, 0).sum(axis=1).astype(jnp.uint8).T
    return jax.lax.bitcast_convert_type(read.reshape(*index.shape, *bytes_.shape[1:]), rows.dtype)


def histogram(levels: UInt8[Array, " P"]) -> Int[Array, " 256"]:
    """How often each level occurs."""
    counts = jnp.zeros(256, jnp.int32)
    for start in range(0, len(levels), _MOST_TERMS):
        digits = _digits(levels[start : start + _MOST_TERMS], 16, 16)
        pairs = _product("hp,lp->hl", *(digit.astype(jnp.float32) for digit in digits))
        counts += pairs.astype(jnp.int32).ravel()
    return counts


def _digits(
    index: Int[Array, " P"], highs: int, base: int
) -> tuple[Bool[Array, "highs P"], Bool[Array, "base P"]]:
    """`divmod(index, base)` for a power of two, one-hot. P is last, where a TPU is widest."""
    index = index.astype(jnp.int32)
    high, low = index >> (base.bit_length() - 1), index & (base - 1)
    return high == jnp.arange(highs)[:, None], low == jnp.arange(base)[:, None]
