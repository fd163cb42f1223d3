"""The layers that the built-in models share, with the papers' settings."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxaug.models.batch_norm import BatchNorm, Features

LARGEST_SMALL_IMAGE = 64
"""Up to this side, the ImageNet models do not shrink the image in their stems."""


@dataclasses.dataclass(frozen=True)
class Layers:
    """Makes layers that compute in `dtype` and keep their parameters in float32."""

    dtype: Any
    rngs: nnx.Rngs

    def conv(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1
    ) -> nnx.Conv:
        return nnx.Conv(
            inputs,
            outputs,
            (size, size),
            stride,
            padding=(size - 1) // 2,  # As PyTorch. "SAME" pads one side only when it strides.
            feature_group_count=groups,
            use_bias=False,
            kernel_init=functools.partial(_normal_by_fan_out, groups),
            dtype=self.dtype,
            rngs=self.rngs,
        )

    def head(self, inputs: int, classes: int) -> nnx.Linear:
        def init(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
            return _normal(key, shape, dtype) / math.sqrt(3 * inputs)  # PyTorch's variance.

        return nnx.Linear(inputs, classes, kernel_init=init, rngs=self.rngs)


class ConvNorm(nnx.Module):
    def __init__(
        self,
        make: Layers,
        inputs: int,
        outputs: int,
        size: int = 3,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        self.conv = make.conv(inputs, outputs, size, stride, groups)
        self.norm = BatchNorm(outputs)

    def __call__(self, x: Features) -> Features:
        return self.norm(self.conv(x))


def pooled(x: Features) -> Float[Array, "B C"]:
    return x.mean(axis=(1, 2), dtype=jnp.float32)


def _normal(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    """Drawn flat, which takes a third of the time to compile on a CPU."""
    return jax.random.normal(key, (math.prod(shape),), dtype).reshape(shape)


def _normal_by_fan_out(
    groups: int, key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any = jnp.float32
) -> Array:
    return _normal(key, shape, dtype) * math.sqrt(2 * groups / (shape[0] * shape[1] * shape[3]))
