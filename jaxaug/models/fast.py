"""The default models: shallow, wide nets that learn much in few steps.

They follow the ideas of airbench (Jordan, arXiv 2404.00498): patches that are whitened by the
training images' own covariance, convolutions that start as the identity, batch norm without a
scale, and a head with small logits. They are meant for the optimiser `muon_sgd`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxaug._xla import max_pool
from jaxaug.models.batch_norm import Features, normalized
from jaxaug.models.layers import Layers

_STATISTICS_MOMENTUM = 0.75  # The weights move fast, and the running statistics must keep up.
_VARIANCE_FLOOR = 5e-4  # Keeps the whitening from blowing up directions that hold only noise.
_MOST_DIRECTIONS = 24  # Of a patch of `FastNet`. Each makes two channels, one for either sign.
_LAST_SIDE = 7
_SHALLOW_WIDTH = 32


class FastNet(nnx.Module):
    """airbench's net: whitened patches, stages that each halve the side, and a maximum over places.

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
        make, self.dtype = Layers(dtype, rngs), dtype
        filters = _with_both_signs(np.eye((_stride(image_shape) + 1) ** 2 * image_shape[2]))
        self.whitening = nnx.BatchStat(jnp.asarray(filters))
        self.bias = nnx.Param(jnp.zeros(filters.shape[1]))

        later, pools = max(width, 8 * round(0.09 * width**1.414)), _poolings(image_shape)
        widths = [filters.shape[1], width, *[later] * len(pools)]
        self.stages = _stages(make, widths, pools)
        self.head = _head(rngs, later, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = nnx.gelu(_patches(x, jnp, 1) @ self.whitening[...] + self.bias[...]).astype(self.dtype)
        for stage in self.stages:
            x = stage.second(stage.first(x))
        return x.max(axis=(1, 2)).astype(jnp.float32) @ self.head[...]

    @staticmethod
    def from_images(images: Float[np.ndarray, "N H W C"]) -> dict[str, np.ndarray]:
        return {"stats/whitening": _with_both_signs(_whitening(images, overlap=1))}


class LeanNet(nnx.Module):
    """`FastNet` for a CPU, where passing over the largest activations costs more than arithmetic.

    The first stage is one linear filter of the whitened patches. The two are multiplied together
    before they meet the image, so that only a pooling is left to do at its full size. Each stage's
    second layer adds to its input; up to a `width` of 32, the first stage has none. The stages'
    widths are 1, 2 and then 4 times `width`.
    """

    def __init__(
        self,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 32,
    ) -> None:
        make, self.dtype, (first, *pools) = Layers(dtype, rngs), dtype, _poolings(image_shape)
        size = (_stride(image_shape) + 2) ** 2 * image_shape[2]
        self.whitening = nnx.BatchStat(jnp.eye(size))
        filters = jax.random.normal(rngs.params(), (size * width,)) / math.sqrt(size)
        self.filters = nnx.Param(filters.reshape(1, 1, size, width))  # Four axes, as Muon's have.
        self.stem = _Activation(width, first)
        self.second = _Layer(make, width, width, False) if width > _SHALLOW_WIDTH else None

        widths = [width, 2 * width, *[4 * width] * len(pools)]
        self.stages = _stages(make, widths, pools)
        self.head = _head(rngs, 4 * width, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        stride = _stride(x.shape[1:])
        kernel = self.whitening[...] @ self.filters[...][0, 0]
        kernel = kernel.reshape(stride + 2, stride + 2, x.shape[3], -1).astype(self.dtype)
        x = jax.lax.conv_general_dilated(
            x.astype(self.dtype),
            kernel,
            (stride, stride),
            [(1, stride)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        x = self.stem(x)
        x = x + self.second(x) if self.second else x
        for stage in self.stages:
            x = stage.first(x)
            x = x + stage.second(x)
        return x.max(axis=(1, 2)).astype(jnp.float32) @ self.head[...]

    @staticmethod
    def from_images(images: Float[np.ndarray, "N H W C"]) -> dict[str, np.ndarray]:
        return {"stats/whitening": _whitening(images[::4], overlap=2)}


def _stride(image_shape: tuple[int, ...]) -> int:
    """Larger images get larger patches, so that most of the work is at 32 to 63 places a side."""
    return min(max(min(image_shape[:2]) // 32, 1), 4)


def _poolings(image_shape: tuple[int, ...]) -> list[bool]:
    """Whether each stage halves the side. There are three, or more for a large image."""
    side, pools = -(-min(image_shape[:2]) // _stride(image_shape)), list[bool]()
    while len(pools) < 3 or side > _LAST_SIDE:
        pools.append(side >= 4)
        side = side // 2 if pools[-1] else side
    return pools


def _head(rngs: nnx.Rngs, inputs: int, classes: int) -> nnx.Param:
    return nnx.Param(
        jax.random.normal(rngs.params(), (inputs * classes,)).reshape(inputs, -1) / inputs
    )


def _whitening(images: Float[np.ndarray, "N H W C"], overlap: int) -> np.ndarray:
    """The patches' principal directions from the largest down, each scaled to a variance of 1."""
    patches = _patches(images[:: max(1, images[..., 0].size >> 20)], np, overlap)
    patches = patches.reshape(-1, patches.shape[-1]).astype(np.float64)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    filters = directions / np.sqrt(np.maximum(variances, 0) + _VARIANCE_FLOOR)
    return filters[:, ::-1].astype(np.float32)


def _with_both_signs(filters: np.ndarray) -> np.ndarray:
    kept = filters[:, :_MOST_DIRECTIONS].astype(np.float32)
    return np.concatenate([kept, -kept], axis=1)


def _patches(x: Any, xp: Any, overlap: int) -> Any:
    """Overlapping squares, each flattened into the channels. `xp` is NumPy or JAX's."""
    (_, height, width, _), stride = x.shape, _stride(x.shape[1:])
    border = (overlap - 1, stride)
    x = xp.pad(x, ((0, 0), border, border, (0, 0)), mode="edge")
    offsets = np.ndindex(stride + overlap, stride + overlap)
    views = [x[:, i : i + height : stride, j : j + width : stride] for i, j in offsets]
    return xp.concatenate(views, axis=-1)


class _Activation(nnx.Module):
    """Perhaps 2×2 max-pooling, then batch norm with a bias alone, and GELU."""

    def __init__(self, channels: int, pools: bool) -> None:
        self.bias, self.pools = nnx.Param(jnp.zeros(channels)), pools
        self.mean, self.var = nnx.BatchStat(jnp.zeros(channels)), nnx.BatchStat(jnp.ones(channels))
        self.use_running_average = False

    def __call__(self, x: Features) -> Features:
        training = not self.use_running_average
        x = max_pool(x, training) if self.pools else x
        own = (jnp.ones(x.shape[-1]), self.bias[...], self.mean[...], self.var[...])
        x, mean, var = normalized(x, *own, training=training, momentum=_STATISTICS_MOMENTUM)
        self.mean.set_value(mean)
        self.var.set_value(var)
        return nnx.gelu(x)


class _Layer(_Activation):
    """The same, after a 3×3 convolution that starts by passing its inputs on."""

    def __init__(self, make: Layers, inputs: int, outputs: int, pools: bool) -> None:
        super().__init__(outputs, pools)
        self.conv = make.conv(inputs, outputs)
        noise = self.conv.kernel[...] * math.sqrt(outputs / (6 * inputs))  # PyTorch's variance.
        passing = np.zeros(noise.shape, np.float32)
        passing[1, 1] = np.eye(inputs, outputs)
        self.conv.kernel.set_value(jnp.where(np.arange(outputs) < inputs, passing, noise))

    def __call__(self, x: Features) -> Features:
        return super().__call__(self.conv(x))


class _Stage(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, pools: bool) -> None:
        self.first = _Layer(make, inputs, outputs, pools)
        self.second = _Layer(make, outputs, outputs, False)


def _stages(make: Layers, widths: list[int], pools: list[bool]) -> nnx.List:
    """`widths` starts with that of the first stage's input."""
    return nnx.List([_Stage(make, widths[i], widths[i + 1], own) for i, own in enumerate(pools)])
