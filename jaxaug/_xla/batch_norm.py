"""Batch normalisation that reads its input as few times as it can.

Differentiating the plain formula leaves float32 copies of the activations, and sums that XLA
spreads over only a few of a GPU's cores.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxaug._xla import switch

Features = Float[Array, "B H W C"]
Channels = Float[Array, " C"]

EPSILON = 1e-5


def normalize_batch(
    x: Features, scale: Channels, bias: Channels
) -> tuple[Features, tuple[Channels, Channels]]:
    """The normalised batch, and its mean and variance, through which no gradient flows."""
    if switch.is_on():
        y, statistics = _normalize(x, scale, bias)
    else:
        wide = x.astype(jnp.float32)
        statistics = mean, variance = wide.mean((0, 1, 2)), wide.var((0, 1, 2))
        y = ((wide - mean) * jax.lax.rsqrt(variance + EPSILON) * scale + bias).astype(x.dtype)
    return y, jax.lax.stop_gradient(statistics)


def _means(first: Features, second: Features) -> Float[Array, "2 C"]:
    """Means over all but the channels, by way of partial sums that can run side by side."""
    rows = first.size // first.shape[-1]
    groups = math.gcd(rows, 1 << min(9, max(0, rows.bit_length() - 8)))
    partial = [x.reshape(groups, -1, x.shape[-1]).sum(axis=1) for x in (first, second)]
    return jnp.stack(jax.lax.optimization_barrier(partial)).sum(axis=1) / rows


def _forward(x: Features, scale: Channels, bias: Channels) -> tuple[tuple, tuple]:
    wide = x.astype(jnp.float32)
    mean, square = _means(wide, wide * wide)
    variance = jnp.maximum(square - mean * mean, 0)
    inverse = jax.lax.rsqrt(variance + EPSILON)
    gain, offset = jax.lax.optimization_barrier((inverse * scale, bias - mean * inverse * scale))
    return ((wide * gain + offset).astype(x.dtype), (mean, variance)), (x, mean, inverse, gain)


def _backward(saved: tuple, cotangents: tuple) -> tuple[Features, Channels, Channels]:
    x, mean, inverse, gain = saved
    wide, dy = x.astype(jnp.float32), cotangents[0].astype(jnp.float32)
    drift, tilt = _means(dy, dy * (wide - mean))
    slope = -gain * inverse * inverse * tilt
    slope, offset = jax.lax.optimization_barrier((slope, -gain * drift - slope * mean))
    rows = x.size // x.shape[-1]
    return (gain * dy + slope * wide + offset).astype(x.dtype), rows * tilt * inverse, rows * drift


@jax.custom_vjp
def _normalize(x: Features, scale: Channels, bias: Channels) -> tuple:
    return _forward(x, scale, bias)[0]


_normalize.defvjp(_forward, _backward)
