"""The default model: a shallow, wide net that learns much in few steps.

It follows the ideas of airbench (Jordan, arXiv 2404.00498): a first layer that whitens patches and
is never trained, convolutions that start as the identity, batch norm without a scale, and a head
with small logits. It is meant for the optimiser `muon_sgd`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.batch_norm import Features, normalized
from jaxaug.models.layers import Layers

_STATISTICS_MOMENTUM = 0.75  # The weights move fast, and the running statistics must keep up.
_VARIANCE_FLOOR = 5e-4  # Keeps the whitening from blowing up directions that hold only noise.
_MOST_DIRECTIONS = 24  # Of a patch. Each makes two channels, one for either sign.
_LAST_SIDE = 7


class FastNet(nnx.Module):
    """Whitened patches, three or more stages that each halve the side, and a maximum over places.

    `width` is that of the first stage. The others are wider: 64 for 24, and 256 for 64.
    """

    def __init__(
        self,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 24,
    ) -> None:
        make, self.dtype, stride = Layers(dtype, rngs), dtype, _stride(image_shape)
        filters = _with_both_signs(np.eye((stride + 1) ** 2 * image_shape[2]))
        self.whitening = nnx.BatchStat(jnp.asarray(filters))
        self.bias = nnx.Param(jnp.zeros(filters.shape[1]))

        side, later = -(-min(image_shape[:2]) // stride), max(width, 8 * round(0.09 * width**1.414))
        stages: list[_Stage] = []
        inputs = filters.shape[1]
        while len(stages) < 3 or side > _LAST_SIDE:
            outputs, pools = later if stages else width, side >= 4
            stages.append(_Stage(make, inputs, outputs, pools))
            inputs, side = outputs, side // 2 if pools else side
        self.stages = nnx.List(stages)
        head = jax.random.normal(rngs.params(), (later * num_classes,))
        self.head = nnx.Param(head.reshape(later, num_classes) / later)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = nnx.gelu(_patches(x, jnp) @ self.whitening[...] + self.bias[...]).astype(self.dtype)
        for stage in self.stages:
            x = stage(x)
        return x.max(axis=(1, 2)).astype(jnp.float32) @ self.head[...]

    @staticmethod
    def from_images(images: Float[np.ndarray, "N H W C"]) -> dict[str, np.ndarray]:
        """The patches' principal directions, each scaled to a variance of 1."""
        patches = _patches(images[:: max(1, images[..., 0].size >> 20)], np)
        patches = patches.reshape(-1, patches.shape[-1]).astype(np.float64)
        variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
        filters = directions / np.sqrt(np.maximum(variances, 0) + _VARIANCE_FLOOR)
        return {"stats/whitening": _with_both_signs(filters[:, ::-1])}


def _stride(image_shape: tuple[int, ...]) -> int:
    """Larger images get larger patches, so that most of the work is at 32 to 63 places a side."""
    return min(max(min(image_shape[:2]) // 32, 1), 4)


def _with_both_signs(filters: np.ndarray) -> np.ndarray:
    kept = filters[:, :_MOST_DIRECTIONS].astype(np.float32)
    return np.concatenate([kept, -kept], axis=1)


def _patches(x: Any, xp: Any) -> Any:
    """Squares that overlap by a pixel, each flattened into the channels. `xp` is NumPy or JAX's."""
    (_, height, width, _), stride = x.shape, _stride(x.shape[1:])
    x = xp.pad(x, ((0, 0), (0, stride), (0, stride), (0, 0)), mode="edge")
    offsets = np.ndindex(stride + 1, stride + 1)
    views = [x[:, i : i + height : stride, j : j + width : stride] for i, j in offsets]
    return xp.concatenate(views, axis=-1)


class _Stage(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, pools: bool) -> None:
        self.first, self.second = (
            _Layer(make, inputs, outputs, pools),
            _Layer(make, outputs, outputs),
        )

    def __call__(self, x: Features) -> Features:
        return self.second(self.first(x))


class _Layer(nnx.Module):
    """A convolution, perhaps 2×2 max-pooling, batch norm with a bias alone, and GELU."""

    def __init__(self, make: Layers, inputs: int, outputs: int, pools: bool = False) -> None:
        self.conv, self.pools = make.conv(inputs, outputs), pools
        noise = self.conv.kernel[...] * math.sqrt(outputs / (6 * inputs))  # PyTorch's variance.
        passing = np.zeros(noise.shape, np.float32)
        passing[1, 1] = np.eye(inputs, outputs)
        self.conv.kernel.set_value(jnp.where(np.arange(outputs) < inputs, passing, noise))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(outputs)), nnx.BatchStat(jnp.ones(outputs))
        self.use_running_average = False

    def __call__(self, x: Features) -> Features:
        x = _pooled(self.conv(x)) if self.pools else self.conv(x)
        own = (jnp.ones(x.shape[-1]), self.bias[...], self.mean[...], self.var[...])
        x, mean, var = normalized(
            x, *own, training=not self.use_running_average, momentum=_STATISTICS_MOMENTUM
        )
        self.mean.set_value(mean)
        self.var.set_value(var)
        return nnx.gelu(x)


def _pooled(x: Features) -> Features:
    """The maximum of each 2×2 square. An odd row or column at the end is left out."""
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
