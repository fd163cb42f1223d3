"""DPN-92 (Chen et al., arXiv 1707.01629), with a 3×3 stem for small images."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.errors import InputError
from jaxaug.models.layers import ConvNorm, Features, Layers, pooled

GROWTH = (16, 32, 24, 128)
"""The channels that each block of a stage adds to the dense path, at a width of 64."""


class Block(nnx.Module):
    """Its first `summed` channels are residual, and the others pile up as in a DenseNet."""

    def __init__(
        self, make: Layers, inputs: int, summed: int, growth: int, groups: int, stride: int | None
    ) -> None:
        """A stage's first block has a `stride`, and projects its input."""
        inner, self.summed = summed * 3 // 8, summed
        self.first = ConvNorm(make, inputs, inner, 1)
        self.second = ConvNorm(make, inner, inner, 3, stride or 1, groups)
        self.third = ConvNorm(make, inner, summed + growth, 1)
        self.shortcut = ConvNorm(make, inputs, summed + growth, 1, stride) if stride else None

    def __call__(self, x: Features) -> Features:
        new = self.third(nnx.relu(self.second(nnx.relu(self.first(x)))))
        old = self.shortcut(x) if self.shortcut else x
        (old, old_dense), (new, new_dense) = (jnp.split(y, [self.summed], -1) for y in (old, new))
        return nnx.relu(jnp.concatenate([old + new, old_dense, new_dense], axis=-1))


class DualPathNet(nnx.Module):
    def __init__(
        self,
        num_classes: int,
        channels: int,
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 64,
        stages: tuple[int, ...] = (3, 4, 20, 3),
    ) -> None:
        if width % 8:
            raise InputError(f"dpn92 needs a model.width that is a multiple of 8, got {width}.")
        make = Layers(dtype, rngs)
        self.stem = ConvNorm(make, channels, width)
        blocks, inputs = [], width
        for stage, count in enumerate(stages):
            summed, growth = 4 * width << stage, GROWTH[stage] * width // 64
            for index in range(count):
                stride = None if index else 2 if stage else 1
                blocks.append(Block(make, inputs, summed, growth, width // 2, stride))
                inputs = summed + (index + 2) * growth
        self.blocks = nnx.List(blocks)
        self.head = make.head(inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = nnx.relu(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(pooled(x))
