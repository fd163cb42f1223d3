"""What happens to a batch on the device: crop, flip, the policy's plan, Cutout, normalisation."""

import dataclasses

import dm_pix
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from jaxaug.ops.executor import Plan
from jaxaug.ops.sharded import execute_by_shard
from jaxaug.trees import static

Batch = UInt8[Array, "B H W C"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Preprocess:
    """The fixed steps around a policy.

    Attributes:
        mean, std: Of each channel, in levels from 0 to 255.
        pad: The border added before a random crop back to the image's size.
        cutout: The side of a hole that is 0 after normalisation. Its centre falls anywhere.
        reflects: Whether that border mirrors the image. If not, it is black.
        flip_period: If given, an image is flipped for so many steps and then not for as many, in
            place of a coin. With the steps of an epoch, no two epochs in a row show the same image.
    """

    mean: Float[Array, " C"]
    std: Float[Array, " C"]
    pad: int = static()
    flip: bool = static()
    cutout: int = static()
    reflects: bool = static(False)
    flip_period: int | None = None

    def normalize(self, images: Batch) -> Float[Array, "B H W C"]:
        return (images.astype(jnp.float32) - self.mean) * (1 / self.std)

    def for_training(
        self, key: PRNGKeyArray, images: Batch, plan: Plan, step: Int[Array, ""] | int = 0
    ) -> Float[Array, "B H W C"]:
        batch, height, width, channels = images.shape
        # One flat draw, where dm-pix's random crop and flip would make seven for each image.
        bits = jax.random.bits(key, (5 * batch,), jnp.uint32) >> 1
        top, left, coin, y, x = bits.astype(jnp.int32).reshape(5, batch)
        if self.flip_period is not None:
            coin = _own_coins(images) + step // self.flip_period

        if self.pad:
            border, mode = (self.pad, self.pad), "reflect" if self.reflects else "constant"
            corners = (top % (2 * self.pad + 1), left % (2 * self.pad + 1))
            images = jax.vmap(
                lambda image, y, x: jax.lax.dynamic_slice(
                    image, (y, x, 0), (height, width, channels)
                )
            )(jnp.pad(images, ((0, 0), border, border, (0, 0)), mode), *corners)
        if self.flip:
            flipped = dm_pix.flip_left_right(images)
            images = jnp.where(coin[:, None, None, None] & 1 == 1, flipped, images)
        inputs = self.normalize(execute_by_shard(images, plan))
        if self.cutout:
            hole = self._within(y, height)[:, :, None] & self._within(x, width)[:, None, :]
            inputs = jnp.where(hole[..., None], 0, inputs)
        return inputs

    def _within(self, bits: Array, side: int) -> Array:
        offset = jnp.arange(side) - (bits % side - self.cutout // 2)[:, None]
        return (offset >= 0) & (offset < self.cutout)


def _own_coins(images: Batch) -> Int[Array, " B"]:
    """A bit of a hash of each image's pixels, which is the same in every epoch."""
    total = images.reshape(len(images), -1).sum(axis=1, dtype=jnp.uint32)
    return (total * jnp.uint32(0x9E3779B1) >> 31).astype(jnp.int32)
