"""What timm and transformers call the arrays of our Vision Transformers."""

import math
from typing import NamedTuple

import numpy as np

from jaxaug.models.pretrained.checkpoint import Arrays, Checkpoint, Library
from jaxaug.models.vit import VARIANTS, Variant

_FAMILY = "Vision Transformer"


class _Names(NamedTuple):
    """The parts outside the blocks, and what stands before a block's number."""

    class_token: str
    positions: str
    stem: str
    blocks: str
    norm: str
    head: str


_OUTER = {
    "timm": _Names("cls_token", "pos_embed", "patch_embed.proj", "blocks.", "norm", "head"),
    "transformers": _Names(
        "embeddings.cls_token",
        "embeddings.position_embeddings",
        "embeddings.patch_embeddings.projection",
        "encoder.layer.",
        "layernorm",
        "classifier",
    ),
}
_TIMM = {
    "first_norm": "norm1",
    "attention/qkv": "attn.qkv",
    "attention/out": "attn.proj",
    "second_norm": "norm2",
    "expand": "mlp.fc1",
    "project": "mlp.fc2",
}
_QKV = ("query", "key", "value")  # transformers keeps them apart, and we join them as timm does.
_VIT = {
    "first_norm": "layernorm_before",
    **{f"attention/{part}": f"attention.attention.{part}" for part in _QKV},
    "attention/out": "attention.output.dense",
    "second_norm": "layernorm_after",
    "expand": "intermediate.dense",
    "project": "output.dense",
}
_DINOV2 = _VIT | {k: v for k, v in _TIMM.items() if not k.startswith("attention/")}
_SCALES = {"first_scale": "layer_scale1.lambda1", "second_scale": "layer_scale2.lambda1"}


def library_of(checkpoint: Checkpoint) -> Library | None:
    """Whose Vision Transformer this is, if it is one."""
    for library in ("timm", "transformers"):
        own = _OUTER[library]
        if {own.class_token, own.positions, f"{own.stem}.weight"} <= checkpoint.tensors.keys():
            return library
    return None


def read(checkpoint: Checkpoint, library: Library) -> tuple[str, Arrays]:
    """The name of our model, and the arrays under its names."""
    outer, variant = _OUTER[library], _variant(checkpoint, library)
    if library == "timm":
        checkpoint.require_architecture(_FAMILY, r"(vit|deit)_[a-z]+_patch\d+_\d+")
        checkpoint.require(_FAMILY, global_pool="token")
    else:
        checkpoint.require(
            _FAMILY,
            model_type="dinov2" if variant.dinov2 else "vit",
            hidden_act="gelu",
            qkv_bias=True,
            use_swiglu_ffn=False,
        )
    name = _name_of(variant, checkpoint)
    embeddings = outer.class_token, outer.positions
    arrays = checkpoint.renamed(_FAMILY, _names(variant, library), also=embeddings)
    return name, _with_joined_attention(arrays) | _embeddings(checkpoint, outer)


def _variant(checkpoint: Checkpoint, library: Library) -> Variant:
    """From the tensors, and from the config what they cannot show."""
    outer, config = _OUTER[library], checkpoint.config
    stem = checkpoint.tensors[f"{outer.stem}.weight"]
    dinov2 = f"{outer.blocks}0.{_SCALES['first_scale']}" in checkpoint.tensors
    return Variant(
        width=len(stem),
        depth=checkpoint.count(outer.blocks),
        heads=config.get("num_attention_heads", len(stem) // 64),
        patch=stem.shape[-1],
        epsilon=config.get("layer_norm_eps", 1e-6 if dinov2 or library == "timm" else 1e-12),
        dinov2=dinov2,
    )


def _name_of(variant: Variant, checkpoint: Checkpoint) -> str:
    for name, own in VARIANTS.items():
        if own == variant:
            return name
    raise checkpoint.refusal(
        f"has a width of {variant.width}, {variant.depth} blocks, {variant.heads} heads, patches "
        f"of {variant.patch} and an epsilon of {variant.epsilon}. That is not a ViT from tiny to "
        "large with patches of 16 or 32, nor DINOv2 from small to large"
    )


def _names(variant: Variant, library: Library) -> dict[str, str]:
    """The library's name for each of our arrays, but for the embeddings."""
    outer = _OUTER[library]
    table: dict[str, str] = {}
    inner = _TIMM if library == "timm" else _DINOV2 if variant.dinov2 else _VIT
    layers = {"stem": outer.stem, "norm": outer.norm, "head": outer.head}
    for n in range(variant.depth):
        layers |= {f"blocks/{n}/{k}": f"{outer.blocks}{n}.{v}" for k, v in inner.items()}
        if variant.dinov2:
            table |= {f"blocks/{n}/{k}": f"{outer.blocks}{n}.{v}" for k, v in _SCALES.items()}
    for ours, theirs in layers.items():
        weight = "scale" if ours.endswith("norm") else "kernel"
        table |= {f"{ours}/{weight}": f"{theirs}.weight", f"{ours}/bias": f"{theirs}.bias"}
    return table


def _with_joined_attention(arrays: Arrays) -> Arrays:
    joined = dict(arrays)
    for name in arrays:
        parts = [name.replace("/query/", f"/{part}/") for part in _QKV]
        if "/query/" in name and set(parts) <= arrays.keys():
            joined[name.replace("/query/", "/qkv/")] = np.hstack([joined.pop(p) for p in parts])
    return joined


def _embeddings(checkpoint: Checkpoint, outer: _Names) -> Arrays:
    """The patches' positions as a grid. The class token's own is added to it once and for all."""
    token = checkpoint.tensors[outer.class_token].astype(np.float32).ravel()
    positions = checkpoint.tensors[outer.positions].astype(np.float32)
    side = math.isqrt(positions.size // len(token))
    if positions.shape != (1, 1 + side**2, len(token)):
        raise checkpoint.refusal(
            f"has position embeddings of {positions.shape}, which are not those of a class token "
            "and a square of patches"
        )
    grid = positions[0, 1:].reshape(side, side, -1)
    return {"class_token": token + positions[0, 0], "positions": grid}
