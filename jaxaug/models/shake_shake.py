"""Shake-Shake 26 2×Wd (Gastaldi, arXiv 1705.07485), shaking each image in both passes."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.batch_norm import BatchNorm
from jaxaug.models.layers import ConvNorm, Features, Layers, pooled
from jaxaug.models.noise import Noise, shake_shake


class Branch(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(make, inputs, outputs, 3, stride)
        self.second = ConvNorm(make, outputs, outputs)

    def __call__(self, x: Features) -> Features:
        return self.second(nnx.relu(self.first(nnx.relu(x))))


class Shortcut(nnx.Module):
    """Two 1×1 layers, of which one looks a pixel further down and to the right when it strides."""

    def __init__(self, make: Layers, inputs: int, outputs: int, stride: int) -> None:
        self.even = make.conv(inputs, outputs // 2, 1, stride)
        self.odd = make.conv(inputs, outputs - outputs // 2, 1, stride)
        self.norm, self.shift = BatchNorm(outputs), stride - 1

    def __call__(self, x: Features) -> Features:
        x, after = nnx.relu(x), (0, self.shift)
        shifted = jnp.pad(x, ((0, 0), after, after, (0, 0)))[:, self.shift :, self.shift :]
        return self.norm(jnp.concatenate([self.even(x), self.odd(shifted)], axis=-1))


class Block(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, stride: int) -> None:
        self.left, self.right = (Branch(make, inputs, outputs, stride) for _ in range(2))
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = Shortcut(make, inputs, outputs, stride) if reshapes else None

    def __call__(self, x: Features, draws: Float[Array, "2 B"] | None) -> Features:
        residual = shake_shake(self.left(x), self.right(x), draws)
        return residual + (self.shortcut(x) if self.shortcut else x)


class ShakeShake(nnx.Module):
    def __init__(
        self,
        num_classes: int,
        channels: int,
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 96,
        depth: int = 26,
    ) -> None:
        make = Layers(dtype, rngs)
        self.stem, self.noise = ConvNorm(make, channels, 16), Noise(rngs)
        blocks, inputs = [], 16
        for stage in range(3):
            for index in range((depth - 2) // 6):
                blocks.append(Block(make, inputs, width << stage, 2 if stage and not index else 1))
                inputs = width << stage
        self.blocks = nnx.List(blocks)
        self.head = make.head(inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x, draws = self.stem(x), self.noise(len(self.blocks), 2, len(x))
        for index, block in enumerate(self.blocks):
            x = block(x, None if draws is None else draws[index])
        return self.head(pooled(nnx.relu(x)))
