"""Mixup (Zhang et al., arXiv 1710.09412) and CutMix (Yun et al., arXiv 1905.04899)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Inputs = Float[Array, "B H W C"]
Targets = Float[Array, "B classes"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mixing:
    """Mixes each image and its target with the one before it, keeping a share λ ~ Beta(α, α).

    Mixup blends the pixels. CutMix pastes a box of area 1 − λ, centred anywhere; where the edge
    cuts it off, the targets follow the area that is left. A batch has one λ and one box.

    Attributes:
        mixup, cutmix: The α of each, or 0 for off. With both, a coin decides for each batch.
    """

    mixup: float
    cutmix: float

    def apply(self, key: PRNGKeyArray, inputs: Inputs, targets: Targets) -> tuple[Inputs, Targets]:
        share_key, place_key = jax.random.split(key)
        coin, y, x = jax.random.uniform(place_key, (3,))
        cuts = (self.cutmix > 0) & ((self.mixup == 0) | (coin < 0.5))
        alpha = jnp.where(cuts, self.cutmix, self.mixup)
        other = 1 - jax.random.beta(share_key, alpha, alpha)

        def within(centre: Array, side: int) -> Array:
            return jnp.abs((jnp.arange(side) + 0.5) / side - centre) < jnp.sqrt(other) / 2

        box = within(y, inputs.shape[1])[:, None] & within(x, inputs.shape[2])
        weights = jnp.where(cuts, box, other)[..., None]
        inputs += weights * (jnp.roll(inputs, 1, axis=0) - inputs)
        return inputs, targets + weights.mean() * (jnp.roll(targets, 1, axis=0) - targets)
