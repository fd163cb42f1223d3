"""PyramidNet (Han et al., arXiv 1610.02915) with ShakeDrop (Yamada et al., arXiv 1802.02375).

Every block is wider than the last, so none shares its compiled code with another. To keep 272
layers quick to compile, up to ten blocks run as one loop, each padded with zeros to the widest.
The padding is added as they run: the parameters are the real ones alone, end to end in flat arrays.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.batch_norm import BatchNorm, normalized
from jaxaug.models.layers import ConvNorm, Features, Layers, pooled
from jaxaug.models.noise import Noise, shake_drop

BLOCKS_IN_A_LOOP = 10
_SIZES = (1, 3, 1)  # Of a bottleneck's kernels.
Shapes = Sequence[tuple[int, ...]]


class Blocks(nnx.Module):
    """Bottlenecks in a row. Block b has `widths[b]` channels inside, and four times as many out."""

    def __init__(self, make: Layers, inputs: int, widths: Sequence[int], stride: int) -> None:
        self.stride, self.dtype, self.use_running_average = stride, make.dtype, False
        self.outputs, befores = 4 * widths[-1], [inputs, *(4 * width for width in widths[:-1])]
        channels = (befores, widths, widths, [4 * width for width in widths])
        self.norm_shapes = tuple(tuple((count,) for count in own) for own in channels)
        self.kernel_shapes = tuple(
            tuple((size, size, *pair) for pair in zip(*ends, strict=True))
            for size, ends in zip(_SIZES, itertools.pairwise(channels), strict=True)
        )
        shapes, count = list(itertools.chain(*self.kernel_shapes)), sum(map(sum, channels))
        deviations = [jnp.full(math.prod(s), math.sqrt(2 / (s[0] * s[1] * s[3]))) for s in shapes]
        deviation = jnp.concatenate(deviations)
        self.kernels = nnx.Param(deviation * jax.random.normal(make.rngs.params(), deviation.shape))
        self.scale, self.bias = nnx.Param(jnp.ones(count)), nnx.Param(jnp.zeros(count))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(count)), nnx.BatchStat(jnp.ones(count))

    def __call__(self, x: Features, keep: np.ndarray, draws: Array | None) -> Features:
        inner, outer = self.kernel_shapes[1][-1][2], self.outputs
        before = outer if len(keep) > 1 else x.shape[-1]
        channels = (before, inner, inner, outer)
        ends = zip(_SIZES, itertools.pairwise(channels), strict=True)
        kernels = _padded(
            self.kernels[...], self.kernel_shapes, [(k, k, *pair) for k, pair in ends]
        )
        flat = jnp.stack([x[...] for x in (self.scale, self.bias, self.mean, self.var)], axis=-1)
        shapes = [[(*shape, 4) for shape in own] for own in self.norm_shapes]
        norms = _padded(flat.ravel(), shapes, [(count, 4) for count in channels])

        block = functools.partial(_bottleneck, self.stride, not self.use_running_average)
        own = (kernels, norms, jnp.asarray(keep), draws)
        if len(keep) > 1:
            x, statistics = jax.lax.scan(block, _widened(x, outer), own)
        else:
            x, statistics = block(x, jax.tree.map(lambda a: a[0], own))
            statistics = [a[None] for a in statistics]
        real = [
            padded[b, :count]
            for padded, counts in zip(statistics, self.norm_shapes, strict=True)
            for b, (count,) in enumerate(counts)
        ]
        for variable, value in zip((self.mean, self.var), jnp.concatenate(real).T, strict=True):
            variable.set_value(value)
        return x


def _bottleneck(stride: int, training: bool, x: Features, own: Any) -> tuple[Features, list]:
    (kernels, norms, keep, draws), y, statistics = own, x, []
    for layer, norm in enumerate(norms):
        y, *averages = normalized(y, *norm.T, training=training)
        statistics.append(jnp.stack(averages, axis=-1))
        if layer < len(kernels):
            step, border = (stride, 1) if layer == 1 else (1, 0)
            y = jax.lax.conv_general_dilated(
                nnx.relu(y) if layer else y,
                kernels[layer].astype(y.dtype),
                (step, step),
                [(border, border)] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
    return _widened(_halved(x) if stride > 1 else x, y.shape[-1]) + shake_drop(
        y, keep, draws
    ), statistics


def _halved(x: Features) -> Features:
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).mean(axis=(2, 4))


def _widened(x: Features, channels: int) -> Features:
    return jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, channels - x.shape[-1])))


def _padded(flat: Array, layers: Sequence[Shapes], targets: Shapes) -> list[Array]:
    """Cuts a flat array into each layer's array for each block, padded and stacked by layer."""
    ends = np.cumsum([math.prod(shape) for shapes in layers for shape in shapes])
    pieces = iter(jnp.split(flat, ends[:-1]))

    def fitted(shape: tuple[int, ...], target: tuple[int, ...]) -> Array:
        room = [(0, most - size, 0) for size, most in zip(shape, target, strict=True)]
        return jax.lax.pad(next(pieces).reshape(shape), np.float32(0), room)

    return [
        jnp.stack([fitted(shape, target) for shape in shapes])
        for shapes, target in zip(layers, targets, strict=True)
    ]


class PyramidNet(nnx.Module):
    """The blocks' inner width rises evenly from 16 to 16 + `width`, which is the paper's α."""

    def __init__(
        self,
        num_classes: int,
        channels: int,
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 200,
        depth: int = 272,
    ) -> None:
        make, each = Layers(dtype, rngs), (depth - 2) // 9
        self.count = 3 * each
        widths = [round(16 + width * (number + 1) / self.count) for number in range(self.count)]
        self.stem, self.noise = ConvNorm(make, channels, 16), Noise(rngs)
        runs, inputs = [], 16
        for first in range(0, self.count, each):
            starts = [first, *range(first + 1, first + each, BLOCKS_IN_A_LOOP), first + each]
            for start, stop in itertools.pairwise(starts):
                runs.append(
                    Blocks(make, inputs, widths[start:stop], 2 if start == first > 0 else 1)
                )
                inputs = runs[-1].outputs
        self.runs, self.norm = nnx.List(runs), BatchNorm(inputs)
        self.head = make.head(inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x, draws, start = self.stem(x), self.noise(self.count, 3, len(x)), 0
        keep = 1 - 0.5 * np.arange(1, self.count + 1, dtype=np.float32) / self.count
        for run in self.runs:
            own = slice(start, start := start + len(run.norm_shapes[0]))
            x = run(x, keep[own], None if draws is None else draws[own])
        return self.head(pooled(nnx.relu(self.norm(x))))
