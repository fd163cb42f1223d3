"""Vision Transformers (Dosovitskiy et al., arXiv 2010.11929), and DINOv2's (arXiv 2304.07193)."""

import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxaug.errors import InputError
from jaxaug.models.layers import Features, Layers

Tokens = Float[Array, "B tokens width"]


class Variant(NamedTuple):
    """All that a model's name says."""

    width: int
    depth: int
    heads: int
    patch: int | None = None
    """The side of a patch. Without one, it follows from the image's size."""
    epsilon: float = 1e-6
    """Of the layer norms."""
    dinov2: bool = False
    """Whether each branch has a learned scale, and the head also sees the mean of the patches."""


_SIZES = {
    "tiny": Variant(192, 12, 3),
    "small": Variant(384, 12, 6),
    "base": Variant(768, 12, 12),
    "large": Variant(1024, 24, 16),
}
VARIANTS = {
    **{f"vit_{name}": size for name, size in _SIZES.items()},
    **{
        f"vit_{name}_patch{patch}{suffix}": size._replace(patch=patch, epsilon=epsilon)
        for name, size in _SIZES.items()
        for patch in (16, 32)
        for suffix, epsilon in (("", 1e-6), ("_hf", 1e-12))  # timm's, and transformers'.
    },
    **{
        f"dinov2_{name}": _SIZES[name]._replace(patch=14, dinov2=True)
        for name in ("small", "base", "large")
    },
}


class Patches(nnx.Module):
    """Cuts an image into a `grid` of squares, and maps each to a token.

    Without a `side`, it is the least of 2, 4, 8 and 16 that gives at most 8 patches a row and a
    column, or else 16, and the image is padded to whole patches. With one, the rows and columns
    past the last whole patch are left out, as they are for the published weights.
    """

    def __init__(
        self, make: Layers, image_shape: tuple[int, int, int], side: int | None, width: int
    ) -> None:
        whole = math.floor if side else math.ceil
        self.side = side or next((s for s in (2, 4, 8) if max(image_shape[:2]) <= 8 * s), 16)
        self.grid = tuple(max(whole(length / self.side), 1) for length in image_shape[:2])
        shape = (self.side, self.side, image_shape[2], width)
        self.kernel = nnx.Param(_by_fan_in(make.rngs.params(), shape))
        self.bias, self.dtype = nnx.Param(jnp.zeros(width)), make.dtype

    def __call__(self, x: Features) -> Float[Array, "B rows columns width"]:
        (rows, columns), side = self.grid, self.side
        x = x[:, : rows * side, : columns * side].astype(self.dtype)
        x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)])
        x = x.reshape(len(x), rows, side, columns, side, -1)
        return jnp.einsum("brycxi,yxio->brco", x, self.kernel[...].astype(x.dtype)) + self.bias[...]


class Attention(nnx.Module):
    def __init__(self, make: Layers, variant: Variant) -> None:
        self.heads = variant.heads
        self.qkv = _dense(make, variant.width, 3 * variant.width)
        self.out = _dense(make, variant.width, variant.width)

    def __call__(self, x: Tokens) -> Tokens:
        joined = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1)
        query, key, value = joined.transpose(2, 0, 3, 1, 4)
        query /= math.sqrt(query.shape[-1])  # Before the product, which may not fit in float16.
        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key).astype(jnp.float32)
        shares = nnx.softmax(scores).astype(value.dtype)
        return self.out(jnp.einsum("bhqk,bhkd->bqhd", shares, value).reshape(x.shape))


class Block(nnx.Module):
    """Adds attention, then two dense layers, to tokens that stay float32 whatever the dtype."""

    def __init__(self, make: Layers, variant: Variant) -> None:
        width = variant.width
        self.first_norm, self.second_norm = _norm(make, variant), _norm(make, variant)
        self.attention = Attention(make, variant)
        self.expand, self.project = _dense(make, width, 4 * width), _dense(make, 4 * width, width)
        self.first_scale = nnx.Param(jnp.ones(width)) if variant.dinov2 else None
        self.second_scale = nnx.Param(jnp.ones(width)) if variant.dinov2 else None

    def __call__(self, x: Tokens) -> Tokens:
        x += _scaled(self.attention(self.first_norm(x)), self.first_scale)
        hidden = nnx.gelu(self.expand(self.second_norm(x)), approximate=False)
        return x + _scaled(self.project(hidden), self.second_scale)


class VisionTransformer(nnx.Module):
    """`width` is a token's. The number of heads stays the variant's."""

    def __init__(
        self,
        variant: Variant,
        num_classes: int,
        image_shape: tuple[int, int, int],
        dtype: Any,
        rngs: nnx.Rngs,
        width: int | None = None,
    ) -> None:
        make, width = Layers(dtype, rngs), width or variant.width
        if width % variant.heads:
            raise InputError(
                f"This Vision Transformer has {variant.heads} heads, so it needs a model.width "
                f"that is a multiple of {variant.heads}, got {width}."
            )
        variant = variant._replace(width=width)
        self.stem = Patches(make, image_shape, variant.patch, width)
        self.positions = nnx.Param(_normal(rngs.params(), (*self.stem.grid, width), 0.02))
        self.class_token = nnx.Param(jnp.zeros(width))
        self.blocks = _blocks(make, variant)
        self.norm, self.sees_patches = _norm(make, variant), variant.dinov2
        self.head = make.head(2 * width if self.sees_patches else width, num_classes)

    def __call__(self, x: Features) -> Float[Array, "B classes"]:
        width = len(self.class_token[...])
        patches = (self.stem(x) + self.positions[...]).reshape(len(x), -1, width)
        first = jnp.broadcast_to(self.class_token[...], (len(x), 1, width))
        tokens = self.norm(_in_turn(self.blocks, jnp.concatenate([first, patches], axis=1)))
        seen = [tokens[:, 0], tokens[:, 1:].mean(axis=1)] if self.sees_patches else [tokens[:, 0]]
        return self.head(jnp.concatenate(seen, axis=-1))


def _blocks(make: Layers, variant: Variant) -> nnx.List:
    """Draws the weights of all the blocks together, as each draw takes long to compile."""

    def block(key: PRNGKeyArray) -> Any:
        return nnx.split(Block(Layers(make.dtype, nnx.Rngs(key)), variant))

    graph, stacked = jax.lax.map(block, jax.random.split(make.rngs.params(), variant.depth))
    each = (jax.tree.map(operator.itemgetter(n), stacked) for n in range(variant.depth))
    return nnx.List([nnx.merge(graph, own) for own in each])


def _in_turn(blocks: nnx.List, x: Tokens) -> Tokens:
    """Runs the blocks in a loop, so that one is compiled and not each.

    Their weights are stacked only here. An optimiser tells a kernel from a bias by its axes.
    """
    graph = nnx.graphdef(blocks[0])
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *map(nnx.state, blocks))

    def step(x: Tokens, own: nnx.State) -> tuple[Tokens, None]:
        return nnx.merge(graph, own)(x), None

    # The gradient keeps only what the dense layers give. The rest is cheaper to compute again.
    dense = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False, policy=dense), x, stacked)[0]


def _scaled(x: Tokens, scale: nnx.Param | None) -> Tokens:
    return x if scale is None else x * scale[...]


def _norm(make: Layers, variant: Variant) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        variant.width, epsilon=variant.epsilon, use_fast_variance=False, rngs=make.rngs
    )


def _dense(make: Layers, inputs: int, outputs: int) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, kernel_init=_by_fan_in, dtype=make.dtype, rngs=make.rngs)


def _by_fan_in(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """With the variance that PyTorch gives a new layer."""
    return _normal(key, shape, (3 * math.prod(shape[:-1])) ** -0.5).astype(dtype)


def _normal(key: PRNGKeyArray, shape: tuple[int, ...], deviation: float) -> Array:
    return deviation * jax.random.normal(key, (math.prod(shape),)).reshape(shape)
