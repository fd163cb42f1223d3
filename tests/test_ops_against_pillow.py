"""Seeded property tests of two executor forms against Pillow, over sizes, channels and values."""

import functools
import platform
import random

import jax
import numpy as np
import PIL
import pytest
from packaging.version import Version
from PIL import Image, ImageEnhance, ImageOps
from support import PHOTOS, varied_images

import jaxaug
from jaxaug.devices import hardware
from jaxaug.ops import executor, kinds
from jaxaug.pillow.ops import OPS, Context

FILL = (10, 200, 77)
EACH = 30


def affine(*matrix):
    return lambda im, v, **look: im.transform(
        im.size, Image.Transform.AFFINE, [v if m == "v" else m for m in matrix], **look
    )


WARPS = {
    "shear_x": affine(1, "v", 0, 0, 1, 0),
    "shear_y": affine(1, 0, 0, "v", 1, 0),
    "translate_x": affine(1, 0, "v", 0, 1, 0),
    "translate_y": affine(1, 0, 0, 0, 1, "v"),
    "rotate": lambda im, v, **look: im.rotate(v, **look),
    "flip_left_right": lambda im, v, **look: ImageOps.mirror(im),
    "flip_up_down": lambda im, v, **look: ImageOps.flip(im),
}
TABLES = {
    "identity": lambda im, v: im,
    "posterize": lambda im, v: ImageOps.posterize(im, int(v)),
    "solarize": ImageOps.solarize,
    "solarize_add": lambda im, v: im.point(lambda x: min(x + int(v), 255) if x < 128 else x),
    "equalize": lambda im, v: ImageOps.equalize(im),
    "invert": lambda im, v: ImageOps.invert(im),
}
WITHIN_ONE_LEVEL = {
    "color": lambda im, v: ImageEnhance.Color(im).enhance(v),
    "contrast": lambda im, v: ImageEnhance.Contrast(im).enhance(v),
    "brightness": lambda im, v: ImageEnhance.Brightness(im).enhance(v),
    "sharpness": lambda im, v: ImageEnhance.Sharpness(im).enhance(v),
    "autocontrast": lambda im, v: ImageOps.autocontrast(im),
}
NOT_IN_PILLOW = ("hue", "gamma", "blur")
ALL = (*WARPS, *TABLES, *WITHIN_ONE_LEVEL, *NOT_IN_PILLOW)

# Round values put pixels exactly on boundaries, where a warp is most likely to differ.
ROUND_VALUES = {
    "shear": (0, 0.1, 0.2, -0.2, 0.3, -0.3, 0.5, 0.99, 3, -400, 1e6),
    "translate": (0, 0.5, -0.5, 1.5, -1.5, 4.8, 7, -1e6),
    "rotate": (0, 9, 10, -20, 30, 45, -45, 60, 90, 135, 180, -270, 405),
    "solarize": (0, 127.5, 128, 255, 256),
    "color": (0, 0.3, 1, 1.3, 1.9),
    "contrast": (0, 0.3, 1, 1.3, 1.9),
    "blur": (0, 3),
}
RANGES = {"shear": (-1, 1), "translate": (-20, 20), "rotate": (-180, 180), "hue": (-400, 400)}
RANGES |= {"posterize": (1, 8.99), "solarize": (0, 256), "gamma": (0.2, 3)}


def values_for(op, rng, round_ones):
    family = op.split("_")[0]
    values = rng.uniform(*RANGES.get(family, (0, 3)), EACH)
    chosen = ROUND_VALUES.get(family, ()) if round_ones and op != "solarize_add" else ()
    values[: len(chosen)] = chosen
    return values


@functools.cache
def outcome(shape, form, sampling, names):
    """For each op: its images, its values, and what the executor made of them in one batch."""
    rng = np.random.default_rng(shape)
    images = varied_images(rng, EACH * len(names), shape)
    values = np.concatenate([values_for(op, rng, sampling == "nearest") for op in names])
    plan = executor.Plan(
        np.repeat(np.arange(len(names), dtype=np.int32), EACH)[:, None],
        values.astype(np.float32)[:, None],
        np.zeros((len(images), 1), np.uint32),
        np.array(FILL, np.int32),
        tuple(kinds.REGISTRY[name] for name in names),
        sampling,
    )
    results = np.asarray(jax.jit(functools.partial(executor.execute, form=form))(images, plan))
    parts = (np.split(array, len(names)) for array in (images, values, results))
    return dict(zip(names, zip(*parts, strict=True), strict=True))


def differences(cases, reference):
    """For each case, its value and each pixel's largest difference from `reference`."""
    for image, value, result in zip(*cases, strict=True):
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        expected = np.asarray(reference(picture, float(value))).reshape(image.shape)
        yield value, np.abs(result.astype(int) - expected).max(axis=2)


def fill_for(shape):
    return FILL if shape[2] == 3 else Image.new("RGB", (1, 1), FILL).convert("L").getpixel((0, 0))


shapes = pytest.mark.parametrize(
    "shape", [(32, 32, 3), (37, 53, 3), (28, 28, 1), (2, 5, 3), (150, 224, 3)], ids=str
)
FORMS = ("batched", "dense") if hardware.on_accelerator() else ("looped", "batched")
forms = pytest.mark.parametrize("form", FORMS)


@shapes
@forms
def test_table_ops_are_identical(shape, form):
    for op, reference in TABLES.items():
        for value, gap in differences(outcome(shape, form, "nearest", ALL)[op], reference):
            assert gap.max() == 0, (op, value)


@shapes
@forms
def test_blends_and_autocontrast_are_within_one_level(shape, form):
    for op, reference in WITHIN_ONE_LEVEL.items():
        for value, gap in differences(outcome(shape, form, "nearest", ALL)[op], reference):
            assert gap.max() <= 1, (op, value)


@shapes
@forms
def test_nearest_warps_are_identical_on_nearly_every_pixel(shape, form):
    for op, warp in WARPS.items():
        reference = functools.partial(warp, fillcolor=fill_for(shape))
        for value, gap in differences(outcome(shape, form, "nearest", ALL)[op], reference):
            # Pillow leaves fixed point once a corner is 32,768 pixels away.
            if abs(value) * max(shape) < 30_000 or "shear" not in op:
                assert (gap == 0).mean() >= 0.995, (op, value)
            else:
                assert (gap == 0).mean() >= 0.99, (op, value)


@pytest.mark.parametrize("shape", [(37, 53, 3), (120, 96, 1)], ids=str)
@pytest.mark.parametrize("sampling", ["bilinear", "bicubic"])
@forms
@pytest.mark.slow
def test_interpolated_warps_are_within_one_level_on_nearly_every_pixel(shape, sampling, form):
    look = {"fillcolor": fill_for(shape), "resample": Image.Resampling[sampling.upper()]}
    for op, warp in WARPS.items():
        cases = outcome(shape, form, sampling, tuple(WARPS))[op]
        for value, gap in differences(cases, functools.partial(warp, **look)):
            assert (gap <= 1).mean() >= 0.995, (op, value)
            assert (gap == 0).mean() >= 0.95, (op, value)


@shapes
@forms
def test_the_pillow_transform_has_the_same_ops(shape, form):
    context = Context(fill_for(shape), Image.Resampling.NEAREST, random.Random(0))
    for op in ALL:
        cases = outcome(shape, form, "nearest", ALL)[op]
        for value, gap in differences(cases, lambda im, v, op=op: OPS[op](im, v, context)):
            assert (gap <= 1).mean() >= (0.99 if op in WARPS else 1), (op, value)


@shapes
def test_both_forms_give_the_same_pixels(shape):
    first, second = (outcome(shape, form, "nearest", ALL) for form in FORMS)
    for op in ALL:
        gap = np.abs(first[op][2].astype(int) - second[op][2])
        assert gap.max() <= (op in NOT_IN_PILLOW), op


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Pillow may fuse its own arithmetic")
@pytest.mark.parametrize("name", ["contrast", "color"])
def test_a_blend_rounds_its_product_before_the_sum_as_pillow_does(name):
    """Pillow rounded the sum down, as we do, until 13.1 took the nearest level."""
    enhancer = getattr(ImageEnhance, name.title())(Image.fromarray(PHOTOS[0]))
    base, offset = (
        np.float32(enhancer.degenerate),
        0.5 * (Version(PIL.__version__) >= Version("13.1")),
    )
    for factor in (0.3, 1.3, 1.6):
        mixed = np.clip(base + np.float32(factor) * (PHOTOS[0] - base), 0, 255)
        np.testing.assert_array_equal(enhancer.enhance(factor), np.floor(mixed + offset))
        np.testing.assert_array_equal(getattr(jaxaug.ops, name)(PHOTOS[0], factor), np.floor(mixed))
