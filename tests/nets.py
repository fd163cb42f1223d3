"""Models as users write them, with batch statistics and dropout. They compile quickly."""

from flax import linen, nnx

_PLAIN = {"kernel_init": nnx.initializers.normal(0.1), "use_bias": False}


class OwnNnx(nnx.Module):
    def __init__(self, num_classes, channels, rngs):
        self.conv = nnx.Conv(channels, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(8 * 64, num_classes, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.relu(self.norm(self.conv(x))).reshape(len(x), -1)))


class Narrow(nnx.Module):
    """It computes in `model.dtype`, and takes images of any size."""

    def __init__(self, num_classes, channels, dtype, rngs):
        self.conv = nnx.Conv(channels, 8, (3, 3), dtype=dtype, rngs=rngs, **_PLAIN)
        self.norm = nnx.BatchNorm(8, momentum=0.5, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(8 * 16, num_classes, dtype=dtype, rngs=rngs, **_PLAIN)

    def __call__(self, x):
        x = nnx.relu(self.norm(self.conv(x)))
        x = x.reshape(len(x), 4, x.shape[1] // 4, 4, -1, 8).mean(axis=(2, 4))
        return self.head(x.reshape(len(x), -1))


class OwnLinen(linen.Module):
    num_classes: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.relu(linen.BatchNorm(not train, momentum=0.5)(linen.Conv(8, (3, 3))(x)))
        x = linen.Dropout(0.2, deterministic=not train)(x.reshape(len(x), -1))
        return linen.Dense(self.num_classes)(x)
