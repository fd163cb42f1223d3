"""EfficientNet B0 to B7 (Tan and Le, arXiv 1905.11946)."""

import math
from typing import Any, NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from jaxaug.models.layers import LARGEST_SMALL_IMAGE, ConvNorm, Features, Layers, pooled
from jaxaug.models.noise import Noise

MOST_DROPPED = 0.2
"""Stochastic depth: the chance that a block is dropped rises with its depth towards this."""


class Scaling(NamedTuple):
    width: float
    depth: float
    side: int
    dropout: float


class Stage(NamedTuple):
    expansion: int
    size: int
    stride: int
    outputs: int
    blocks: int


SCALINGS = (
    Scaling(1.0, 1.0, 224, 0.2),
    Scaling(1.0, 1.1, 240, 0.2),
    Scaling(1.1, 1.2, 260, 0.3),
    Scaling(1.2, 1.4, 300, 0.3),
    Scaling(1.4, 1.8, 380, 0.4),
    Scaling(1.6, 2.2, 456, 0.4),
    Scaling(1.8, 2.6, 528, 0.5),
    Scaling(2.0, 3.1, 600, 0.5),
)
STAGES = (
    Stage(1, 3, 1, 16, 1),
    Stage(6, 3, 2, 24, 2),
    Stage(6, 5, 2, 40, 2),
    Stage(6, 3, 2, 80, 3),
    Stage(6, 5, 1, 112, 3),
    Stage(6, 5, 2, 192, 4),
    Stage(6, 3, 1, 320, 1),
)


class Block(nnx.Module):
    """Expands, filters each channel alone, gates the channels by their means, and projects."""

    def __init__(self, make: Layers, inputs: int, stage: Stage) -> None:
        inner, squeezed = inputs * stage.expansion, max(1, inputs // 4)
        self.expand = ConvNorm(make, inputs, inner, 1) if stage.expansion > 1 else None
        self.depthwise = ConvNorm(make, inner, inner, stage.size, stage.stride, groups=inner)
        self.squeeze, self.excite = make.head(inner, squeezed), make.head(squeezed, inner)
        self.project = ConvNorm(make, inner, stage.outputs, 1)

    def __call__(self, x: Features) -> Features:
        x = nnx.silu(self.depthwise(nnx.silu(self.expand(x)) if self.expand else x))
        gate = nnx.sigmoid(self.excite(nnx.silu(self.squeeze(pooled(x)))))
        return self.project(x * gate.astype(x.dtype)[:, None, None])


class EfficientNet(nnx.Module):
    """`width` is the stem's before scaling. Up to 64 px, the first two strides are left out."""

    def __init__(
        self,
        scaling: Scaling,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int = 32,
        stages: tuple[Stage, ...] = STAGES,
    ) -> None:
        make, factor = Layers(dtype, rngs), scaling.width * width / 32
        small, inputs = max(image_shape[:2]) <= LARGEST_SMALL_IMAGE, _rounded(32 * factor)
        self.stem = ConvNorm(make, image_shape[2], inputs, 3, 1 if small else 2)
        blocks = []
        for number, stage in enumerate(stages):
            outputs = _rounded(stage.outputs * factor)
            for index in range(math.ceil(stage.blocks * scaling.depth)):
                stride = 1 if index or (small and number == 1) else stage.stride
                blocks.append(Block(make, inputs, stage._replace(stride=stride, outputs=outputs)))
                inputs = outputs
        self.blocks, self.noise = nnx.List(blocks), Noise(rngs)
        self.last = ConvNorm(make, inputs, 4 * inputs, 1)
        self.dropout = nnx.Dropout(scaling.dropout, rngs=rngs)
        self.head = make.head(4 * inputs, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        x, draws = nnx.silu(self.stem(x)), self.noise(len(self.blocks), len(x), 1, 1, 1)
        for index, block in enumerate(self.blocks):
            new, keep = block(x), 1 - MOST_DROPPED * index / len(self.blocks)
            if new.shape != x.shape:
                x = new
            else:
                x += new if draws is None else new * ((draws[index] < keep) / keep).astype(x.dtype)
        return self.head(self.dropout(pooled(nnx.silu(self.last(x)))))


def _rounded(channels: float) -> int:
    """The nearest multiple of 8 that is at most a tenth smaller."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)
