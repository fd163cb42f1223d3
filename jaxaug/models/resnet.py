"""ResNets (He et al., arXiv 1512.03385), with the stride on the 3×3 layer as in torchvision."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.layers import LARGEST_SMALL_IMAGE, ConvNorm, Features, Layers, pooled

STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 200: (3, 24, 36, 3)}


class Block(nnx.Module):
    """Two 3×3 layers, or with `bottleneck` a 3×3 between two 1×1 that is a quarter as wide."""

    def __init__(
        self, make: Layers, inputs: int, outputs: int, stride: int, bottleneck: bool
    ) -> None:
        if bottleneck:
            self.first = ConvNorm(make, inputs, outputs // 4, 1)
            self.second = ConvNorm(make, outputs // 4, outputs // 4, 3, stride)
        else:
            self.first = ConvNorm(make, inputs, outputs, 3, stride)
            self.second = ConvNorm(make, outputs, outputs)
        self.third = ConvNorm(make, outputs // 4, outputs, 1) if bottleneck else None
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = ConvNorm(make, inputs, outputs, 1, stride) if reshapes else None

    def __call__(self, x: Features) -> Features:
        residual = self.second(nnx.relu(self.first(x)))
        residual = self.third(nnx.relu(residual)) if self.third else residual
        return nnx.relu(residual + (self.shortcut(x) if self.shortcut else x))


class ResNet(nnx.Module):
    """Has the CIFAR stem (3×3, no pooling) up to 64 px, and the ImageNet stem above that."""

    def __init__(
        self,
        depth: int,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 64,
        imagenet_stem: bool = False,
    ) -> None:
        make, bottleneck = Layers(dtype, rngs), depth >= 50
        self.pools = imagenet_stem or max(image_shape[:2]) > LARGEST_SMALL_IMAGE
        self.stem = ConvNorm(make, image_shape[2], width, *((7, 2) if self.pools else (3, 1)))
        blocks, inputs = [], width
        for stage, count in enumerate(STAGES[depth]):
            outputs = (4 * width if bottleneck else width) << stage
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(Block(make, inputs, outputs, stride, bottleneck))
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
