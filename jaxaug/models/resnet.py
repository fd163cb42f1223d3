"""ResNet-18 (He et al., arXiv 1512.03385)."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.layers import ConvNorm, Features, Layers, pooled

LARGEST_SMALL_IMAGE = 64


class Block(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(make, inputs, outputs, 3, stride)
        self.second = ConvNorm(make, outputs, outputs)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = ConvNorm(make, inputs, outputs, 1, stride) if reshapes else None

    def __call__(self, x: Features) -> Features:
        residual = self.second(nnx.relu(self.first(x)))
        return nnx.relu(residual + (self.shortcut(x) if self.shortcut else x))


class ResNet18(nnx.Module):
    """Has the CIFAR stem (3×3, no pooling) up to 64 px, and the ImageNet stem above that."""

    def __init__(
        self,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 64,
    ) -> None:
        make = Layers(dtype, rngs)
        self.pools = max(image_shape[:2]) > LARGEST_SMALL_IMAGE
        self.stem = ConvNorm(make, image_shape[2], width, *((7, 2) if self.pools else (3, 1)))
        blocks, inputs = [], width
        for stage in range(4):
            outputs = width << stage
            blocks += [
                Block(make, inputs, outputs, 2 if stage else 1),
                Block(make, outputs, outputs, 1),
            ]
            inputs = outputs
        self.blocks = nnx.List(blocks)
        self.head = make.head(inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = nnx.relu(self.stem(x))
        if self.pools:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in self.blocks:
            x = block(x)
        return self.head(pooled(x))
