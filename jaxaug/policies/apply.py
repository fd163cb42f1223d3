"""`jaxaug.augment`: a policy, a key and images in; augmented images out."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxaug.errors import InputError
from jaxaug.ops import forms
from jaxaug.ops import images as image_types
from jaxaug.ops.forms import Form
from jaxaug.ops.sharded import execute_by_shard
from jaxaug.policies import pieces
from jaxaug.policies.policy import Policy, Schedule

_sample = jax.jit(Policy.sample, static_argnums=(2, 3, 4))


def augment(
    key: PRNGKeyArray,
    images: ArrayLike,
    policy: Policy | Schedule,
    *,
    masks: ArrayLike | None = None,
    mask_fill: int = 255,
    form: Form | None = None,
) -> Any:
    """Augments each image with its own draw from a policy.

    It is compiled already, and works inside `jit`, `vmap`, `scan` and `shard_map`.

    Args:
        images: `[..., H, W, C]` with 1 or 3 channels, as uint8 or as floats from 0 to 1.
        masks: Integer labels, `[..., H, W]` or `[..., H, W, 1]`, that follow the geometric ops.
        mask_fill: The label of mask pixels that an op uncovers: your loss's ignore value.
        form: "looped", "batched", "dense_tables" or "dense", which all give the same pixels. The
            default is "looped" on a CPU, and on an accelerator the fastest in a short timing.

    Returns:
        Images of the same shape and type, or `(images, masks)` if masks were given.

    Example:
        >>> jaxaug.augment(key, images, jaxaug.policies.rand_augment()).shape
        (4, 32, 32, 3)
    """
    if not isinstance(policy, Policy):
        wanted = (
            "schedule.at(progress)" if isinstance(policy, Schedule) else "one of jaxaug.policies"
        )
        raise InputError(f"augment needs a policy, got {type(policy).__name__}: pass {wanted}.")
    forms.check(form)
    images = image_types.checked(images)
    if masks is None and pieces.are_faster(images):
        plan, _ = _sample(policy, key, math.prod(images.shape[:-3]), *images.shape[-3:-1])
        if pieces.is_on_the_host(plan.op):
            return pieces.executed(images, plan, form)
    if masks is None:
        return _augment(key, images, policy, None, None, form)[0]
    _check_masks(masks, images, mask_fill)
    return _augment(key, images, policy, masks, mask_fill, form)


def _check_masks(masks: Any, images: Any, fill: int) -> None:
    if masks.shape not in (images.shape[:-1], (*images.shape[:-1], 1)):
        raise InputError(f"Masks of shape {masks.shape} do not fit images of {images.shape}.")
    if not jnp.issubdtype(masks.dtype, jnp.integer):
        raise InputError(f"Masks hold integer labels, got {masks.dtype}.")
    limits = np.iinfo(masks.dtype)
    if not isinstance(fill, jax.core.Tracer) and not limits.min <= fill <= limits.max:
        raise InputError(f"mask_fill={fill} does not fit in a mask of {masks.dtype}.")


@functools.partial(jax.jit, static_argnums=5)
def _augment(
    key: PRNGKeyArray,
    images: Array,
    policy: Policy,
    masks: Array | None,
    mask_fill: Array,
    form: Form | None,
) -> tuple[Array, Array | None]:
    *batch, height, width, _ = images.shape
    plan, _ = policy.sample(key, math.prod(batch), height, width)
    images = image_types.on_uint8_batch(lambda x: execute_by_shard(x, plan, form), images)
    if masks is not None:
        planes = masks.reshape(-1, height, width, 1)
        masks = execute_by_shard(planes, plan.for_masks(mask_fill), form).reshape(masks.shape)
    return images, masks
