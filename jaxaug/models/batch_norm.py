"""Batch normalisation that reads its input as few times as it can.

It computes what `nnx.BatchNorm` does. Differentiating Flax's layer leaves float32 copies of the
activations, and sums that XLA spreads over only a few of a GPU's cores.
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Features = Float[Array, "B H W C"]
Channels = Float[Array, " C"]

EPSILON = 1e-5
MOMENTUM = 0.9  # PyTorch's 0.1. Flax's default of 0.99 lags badly in short runs.


class BatchNorm(nnx.Module):
    def __init__(self, features: int) -> None:
        self.scale, self.bias = nnx.Param(jnp.ones(features)), nnx.Param(jnp.zeros(features))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(features)), nnx.BatchStat(jnp.ones(features))
        self.use_running_average = False

    def __call__(self, x: Features) -> Features:
        own = (v[...] for v in (self.scale, self.bias, self.mean, self.var))
        y, mean, var = normalized(x, *own, training=not self.use_running_average)
        # Assigning to `[...]` would take time in proportion to all that is traced so far.
        self.mean.set_value(mean)
        self.var.set_value(var)
        return y


def normalized(x: Features, *own: Channels, training: bool) -> tuple[Features, Channels, Channels]:
    """`own` is the scale, the bias, and the running mean and variance, which it returns moved."""
    scale, bias, mean, var = own
    if not training:
        gain = scale * jax.lax.rsqrt(var + EPSILON)
        return ((x - mean) * gain + bias).astype(x.dtype), mean, var
    y, statistics = _normalize(x, scale, bias)
    pairs = zip((mean, var), jax.lax.stop_gradient(statistics), strict=True)
    mean, var = (MOMENTUM * average + (1 - MOMENTUM) * value for average, value in pairs)
    return y, mean, var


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
    """The normalised batch, and its mean and variance, through which no gradient flows."""
    return _forward(x, scale, bias)[0]


_normalize.defvjp(_forward, _backward)
