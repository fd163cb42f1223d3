"""Compares this device's ops with Pillow's, within the limits in docs/policies.md."""

import functools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxaug.checking.findings import Finding
from jaxaug.checking.samples import photographs
from jaxaug.devices import hardware
from jaxaug.ops import executor, kinds
from jaxaug.ops.forms import Form
from jaxaug.pillow import ops as pillow
from jaxaug.spec.policy import Sampling

_EACH = 12  # Images for each op.
_FILL = 128
_LEAST_SHARE_OF_A_WARP = 0.995  # The other pixels have their source on a boundary.
_NO_VALUE, _FACTOR = (0, 0), (0.1, 1.9)

# For each op, the range of its values.
_WARPS = {
    **dict.fromkeys(("shear_x", "shear_y"), (-0.5, 0.5)),
    **dict.fromkeys(("translate_x", "translate_y"), (-12, 12)),
    **dict.fromkeys(("flip_left_right", "flip_up_down"), _NO_VALUE),
    "rotate": (-180, 180),
}
_IDENTICAL = {"posterize": (1, 8), "solarize": (0, 256), "solarize_add": (0, 110)}
_IDENTICAL |= dict.fromkeys(("identity", "equalize", "invert"), _NO_VALUE)
_WITHIN_A_LEVEL = dict.fromkeys(("color", "contrast", "brightness", "sharpness"), _FACTOR)
_WITHIN_A_LEVEL |= {"autocontrast": _NO_VALUE, "sample_pairing": (0, 1)}
_IN_FLOATS = {"hue": (-180, 180), "gamma": (0.3, 3), "blur": (0.3, 3)}
"""These may round otherwise in each form, within the same level of Pillow."""
_RANGES: dict[str, tuple[float, float]] = {**_WARPS, **_IDENTICAL, **_WITHIN_A_LEVEL, **_IN_FLOATS}


def check() -> Iterator[Finding]:
    """Every form that this device may choose. Cutout and elastic are random, and are left out."""
    forms: list[Form] = ["looped"]
    if hardware.on_accelerator():
        forms = ["batched", "dense_tables", "dense"]
    yield from compare(forms, (37, 53, 3), "nearest")
    # With warps alone, dense_tables is the same program as batched.
    yield from compare([form for form in forms if form != "dense_tables"], (37, 53, 3), "bilinear")


def compare(
    forms: Sequence[Form], shape: tuple[int, int, int], sampling: Sampling
) -> Iterator[Finding]:
    """Holds each form against Pillow, and against the first. Only warps depend on `sampling`."""
    names = list(_RANGES if sampling == "nearest" else _WARPS)
    images, plan = _cases(names, shape, sampling)
    expected, first = _by_pillow(images, plan), None
    for form in forms:
        result = np.asarray(jax.jit(functools.partial(executor.execute, form=form))(images, plan))
        first = result if first is None else first
        each = zip(
            names, *(np.split(x, len(names)) for x in (result, expected, first)), strict=True
        )
        faults = [fault for own in each for fault in _faults(sampling, forms[0], *own)]
        what = f"{form}, {sampling}, {'×'.join(map(str, shape))}"
        verdict = "; ".join(faults) or f"{len(names)} ops agree with Pillow"
        yield Finding("Ops", f"{what}: {verdict}", right=not faults)


def _cases(
    names: list[str], shape: tuple[int, int, int], sampling: Sampling
) -> tuple[np.ndarray, executor.Plan]:
    """Photographs and noise in turn, each with one op."""
    rng, count = np.random.default_rng(0), _EACH * len(names)
    images = photographs(count, *shape[:2])[..., : shape[2]].copy()
    images[::3] = rng.integers(0, 256, images[::3].shape)
    values = np.concatenate([rng.uniform(*_RANGES[name], _EACH) for name in names])
    arrays: Any = (
        np.arange(count, dtype=np.int32)[:, None] // _EACH,
        values.astype(np.float32)[:, None],
        np.zeros((count, 1), np.uint32),
        np.full(3, _FILL, np.int32),
    )
    ops = tuple(kinds.REGISTRY[name] for name in names)
    return images, executor.Plan(*arrays, ops=ops, sampling=sampling)  # type: ignore[misc]


def _by_pillow(images: np.ndarray, plan: executor.Plan) -> np.ndarray:
    is_grey, resample = images.shape[3] == 1, Image.Resampling[plan.sampling.upper()]
    pictures = [Image.fromarray(image[..., 0] if is_grey else image) for image in images]
    fill, results = _FILL if is_grey else (_FILL, _FILL, _FILL), []
    for number, picture in enumerate(pictures):
        context = pillow.Context(fill, resample, random.Random(0), pictures[number - 1])
        op = pillow.OPS[plan.ops[int(plan.op[number, 0])].name]
        results.append(np.asarray(op(picture, float(plan.value[number, 0]), context)))
    return np.stack(results).reshape(images.shape)


def _faults(
    sampling: Sampling,
    first_form: Form,
    name: str,
    result: np.ndarray,
    expected: np.ndarray,
    first: np.ndarray,
) -> Iterator[str]:
    """A blend is allowed a level, as Pillow rounds it down until 13.0 and to the nearest after."""
    is_exact = name in _IDENTICAL or (name in _WARPS and sampling == "nearest")
    gap = np.abs(result.astype(int) - expected).max(axis=3)
    share = (gap <= (0 if is_exact else 1)).mean(axis=(1, 2)).min()
    if share < (_LEAST_SHARE_OF_A_WARP if name in _WARPS else 1):
        yield f"{name} is off by up to {gap.max()} level(s), on {1 - share:.1%} of an image"
    elif name not in _IN_FLOATS and (result != first).any():
        yield f"{name} differs from the form {first_form}"
