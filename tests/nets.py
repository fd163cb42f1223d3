"""Models as users write them, with batch statistics and dropout. They compile quickly."""

from flax import linen, nnx


class OwnNnx(nnx.Module):
    def __init__(self, num_classes, channels, rngs):
        self.conv = nnx.Conv(channels, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(8 * 64, num_classes, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.relu(self.norm(self.conv(x))).reshape(len(x), -1)))


class OwnLinen(linen.Module):
    num_classes: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.relu(linen.BatchNorm(not train, momentum=0.5)(linen.Conv(8, (3, 3))(x)))
        x = linen.Dropout(0.2, deterministic=not train)(x.reshape(len(x), -1))
        return linen.Dense(self.num_classes)(x)
