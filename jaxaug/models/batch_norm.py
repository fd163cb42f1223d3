"""What `nnx.BatchNorm` computes, in a form that is faster to differentiate."""

import jax
import jax.numpy as jnp
from flax import nnx

from jaxaug._xla import normalize_batch
from jaxaug._xla.batch_norm import EPSILON, Channels, Features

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


def normalized(
    x: Features, *own: Channels, training: bool, momentum: float = MOMENTUM
) -> tuple[Features, Channels, Channels]:
    """`own` is the scale, the bias, and the running mean and variance, which it returns moved."""
    scale, bias, mean, var = own
    if not training:
        gain = scale * jax.lax.rsqrt(var + EPSILON)
        return ((x - mean) * gain + bias).astype(x.dtype), mean, var
    y, statistics = normalize_batch(x, scale, bias)
    pairs = zip((mean, var), statistics, strict=True)
    mean, var = (momentum * average + (1 - momentum) * value for average, value in pairs)
    return y, mean, var
