"""A six-layer net that a laptop's CPU can train."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.layers import ConvNorm, Features, Layers, pooled


class SmallNet(nnx.Module):
    """Folds patches of pixels into channels, down to a side of 16 to 31, then has three stages."""

    def __init__(
        self,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 32,
    ) -> None:
        make = Layers(dtype, rngs)
        height, across, channels = image_shape
        self.patch = max(1, min(height, across) // 16)
        self.stem = ConvNorm(make, channels * self.patch**2, width)
        self.down1 = ConvNorm(make, width, 2 * width, stride=2)
        self.same1 = ConvNorm(make, 2 * width, 2 * width)
        self.down2 = ConvNorm(make, 2 * width, 4 * width, stride=2)
        self.same2 = ConvNorm(make, 4 * width, 4 * width)
        self.head = make.head(4 * width, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = nnx.relu(self.stem(_fold(x, self.patch)))
        for down, same in ((self.down1, self.same1), (self.down2, self.same2)):
            x = nnx.relu(down(x))
            x = x + nnx.relu(same(x))
        return self.head(pooled(x))


def _fold(x: Features, patch: int) -> Features:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % patch), (0, -x.shape[2] % patch), (0, 0)))
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height // patch, patch, width // patch, -1).swapaxes(2, 3)
    return x.reshape(batch, height // patch, width // patch, -1)
