"""The executor's forms, and which of them is taken when none is named."""

import functools
import math
from collections.abc import Callable
from typing import Literal, get_args

import jax
import numpy as np
from jaxtyping import Array

from jaxaug.devices import choosing, hardware
from jaxaug.errors import InputError
from jaxaug.ops import builtin
from jaxaug.ops.indexing import BY_PRODUCTS, DIRECT, Indexing
from jaxaug.ops.kinds import REGISTRY, Op, Tone, Warp
from jaxaug.spec.policy import Sampling

Form = Literal["looped", "batched", "dense_tables", "dense"]
Run = Callable[[Form, tuple[Op, ...], Sampling, Array, Array, Array], Array]
"""Maps (form, ops, sampling, images, a plan's `op`, its `value`) to images."""

MOST_DENSE_PIXELS = 64 * 64  # A warp by products costs the square of an image's pixels.
LEAST_TIMED_PIXELS = 1 << 15  # Of a batch. A smaller one takes about as long as calling it.
MOST_PIXELS_AT_ONCE = 1 << 21  # One-hot rows may take hundreds of bytes for each.
_MOST_TRIAL_SIDE = 512
_TRIAL_SLOTS = 8  # Enough work to outweigh the call.
_TRIAL_SHARE = 1 / 12  # Of the draws, for each op: about what it has in the published spaces.


def check(form: object) -> None:
    if form is not None and form not in get_args(Form):
        raise InputError(f"form is one of {', '.join(map(repr, get_args(Form)))}, got {form!r}.")


def indexing(form: Form, height: int, width: int) -> Indexing:
    """How a form indexes images of a size."""
    if form in ("looped", "batched"):
        return DIRECT
    if form == "dense" and height * width <= MOST_DENSE_PIXELS:
        return BY_PRODUCTS
    return BY_PRODUCTS._replace(read=DIRECT.read)


def dense_piece(height: int, width: int) -> int:
    """The most images that a dense form takes at once: a power of two, as batches mostly are."""
    return max(1, MOST_PIXELS_AT_ONCE // _rounded_up(height * width))


def choose(run: Run, ops: tuple[Op, ...], sampling: Sampling, shape: tuple[int, ...]) -> Form:
    """The form for a batch of a shape: on an accelerator, the one that is fastest there.

    The trial is of one op of each kind that the forms treat differently, at sizes that are rounded
    up to powers of two. So one timing serves most policies, and all shapes that are alike.
    """
    if not hardware.on_accelerator():
        return "looped"
    usual: Form = "dense" if hardware.describe_devices()[0].startswith("TPU") else "batched"
    batch, height, width, channels = shape
    if batch * height * width < LEAST_TIMED_PIXELS:
        return usual
    warps, tones = (any(isinstance(op, kind) for op in ops) for kind in (Warp, Tone))
    dense_warps = warps and height * width <= MOST_DENSE_PIXELS
    forms: list[Form] = ["batched"]
    forms += ["dense_tables"] if tones and dense_warps else []
    forms += ["dense"] if tones or dense_warps else []

    table = "equalize" if REGISTRY["equalize"] in ops else "solarize"
    names = ["rotate"] * warps + [table] * tones
    side = min(_rounded_up(math.sqrt(height * width)), _MOST_TRIAL_SIDE)
    size = (min(_rounded_up(batch), dense_piece(side, side)), side, side, channels)
    sampling = sampling if warps else "nearest"
    trials = {form: functools.partial(_trial, run, form, names, sampling, size) for form in forms}
    return choosing.fastest(f"form of {'+'.join(names)}, {sampling}, at {size}", trials, usual)


def _rounded_up(number: float) -> int:
    return 1 << math.ceil(math.log2(number))


def _trial(
    run: Run, form: Form, names: list[str], sampling: Sampling, shape: tuple[int, ...]
) -> choosing.Work:
    rng, slots = np.random.default_rng(0), (shape[0], _TRIAL_SLOTS)
    ops = (builtin.IDENTITY, *(REGISTRY[name] for name in names))
    shares = [1 - _TRIAL_SHARE * len(names), *[_TRIAL_SHARE] * len(names)]
    arrays = (
        rng.integers(0, 256, shape, np.uint8),
        rng.choice(len(ops), slots, p=shares).astype(np.int32),
        rng.uniform(0, 30, slots).astype(np.float32),
    )
    compiled = jax.jit(functools.partial(run, form, ops, sampling))
    return functools.partial(compiled, *jax.device_put(arrays))
