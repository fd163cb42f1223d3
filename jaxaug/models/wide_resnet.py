"""Wide-ResNet (Zagoruyko and Komodakis, arXiv 1605.07146), without dropout."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from jaxaug.errors import InputError
from jaxaug.models.batch_norm import BatchNorm
from jaxaug.models.layers import Features, Layers, pooled


class Block(nnx.Module):
    def __init__(self, make: Layers, inputs: int, outputs: int, stride: int) -> None:
        self.first_norm, self.first = BatchNorm(inputs), make.conv(inputs, outputs, 3, stride)
        self.second_norm, self.second = BatchNorm(outputs), make.conv(outputs, outputs)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = make.conv(inputs, outputs, 1, stride) if reshapes else None

    def __call__(self, x: Features) -> Features:
        active = nnx.relu(self.first_norm(x))
        residual = self.second(nnx.relu(self.second_norm(self.first(active))))
        return residual + (self.shortcut(active) if self.shortcut else x)


class WideResNet(nnx.Module):
    def __init__(
        self, depth: int, widen: int, num_classes: int, channels: int, dtype: Any, rngs: nnx.Rngs
    ) -> None:
        if depth < 10 or depth % 6 != 4 or widen < 1:
            raise InputError(
                f"wrn-{depth}-{widen} needs a depth of 10, 16, 22, 28 and so on, "
                "and a width of at least 1."
            )
        make = Layers(dtype, rngs)
        self.stem = make.conv(channels, 16)
        blocks, inputs = [], 16
        for stage in range(3):
            for index in range((depth - 4) // 6):
                outputs = 16 * widen << stage
                blocks.append(Block(make, inputs, outputs, 2 if stage and not index else 1))
                inputs = outputs
        self.blocks = nnx.List(blocks)
        self.norm = BatchNorm(inputs)
        self.head = make.head(inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(pooled(nnx.relu(self.norm(x))))
