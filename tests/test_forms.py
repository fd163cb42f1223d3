"""The forms without a scatter or a per-value gather: their programs, and their pixels."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import varied_images

import jaxaug
from jaxaug import augment, policies
from jaxaug._xla import one_hot
from jaxaug.ops import executor, forms
from jaxaug.policies import Step

KEY = jax.random.key(0)
BATCH = 4


def every_op_but_elastic(sampling="nearest"):
    names = set(jaxaug.spec.units.QUANTITIES) - {"elastic"}
    steps = [Step(name, 1 if jaxaug.spec.units.QUANTITIES[name] else None) for name in names]
    return policies.from_choices([[step] for step in steps], sampling=sampling)


def indexed(form, side, policy):
    """For a TPU: the scatters, and the slices that the largest gather reads of each image."""
    images = jax.ShapeDtypeStruct((BATCH, side, side, 3), jnp.uint8)
    traced = jax.jit(lambda images: augment(KEY, images, policy, form=form)).trace(images)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    indices = re.findall(r'stablehlo\.gather".*: \(tensor<\S+>, tensor<((?:\d+x)*)', text)
    slices = [math.prod(map(int, shape.split("x")[:-2])) for shape in indices]
    return text.count('"stablehlo.scatter"'), max(slices) // BATCH


def test_the_dense_form_neither_scatters_nor_gathers_pixels():
    policy = every_op_but_elastic()
    assert indexed("batched", 32, policy) == (1, 32 * 32 * 3)
    assert indexed("dense", 32, policy) == (0, 1)


@pytest.mark.slow
def test_a_large_warp_gathers_whole_pixels_and_a_smooth_one_none():
    assert indexed("dense", 224, policies.rand_augment(1)) == (0, 224 * 224)
    assert indexed("dense_tables", 32, policies.rand_augment(1)) == (0, 32 * 32)
    assert indexed("dense", 64, policies.rand_augment(1, sampling="bilinear")) == (0, 1)


@pytest.mark.slow
def test_the_dense_form_takes_a_large_batch_in_bounded_memory():
    policy = policies.from_choices([[Step("rotate", 30)], [Step("equalize")]])
    images = jax.ShapeDtypeStruct((1 << 17, 32, 32, 3), jnp.uint8)
    program = jax.jit(lambda images: augment(KEY, images, policy, form="dense")).lower(images)
    assert program.compile().memory_analysis().temp_size_in_bytes < 10 * images.size


@pytest.mark.parametrize(
    ("shape", "sampling"),
    [
        ((13, 22, 3), "nearest"),
        pytest.param((9, 7, 1), "bilinear", marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_dense_form_gives_the_same_pixels(shape, sampling, monkeypatch):
    if sampling == "bilinear":  # In pieces of 16, and a remainder.
        monkeypatch.setattr(forms, "MOST_PIXELS_AT_ONCE", 1024)
    steps = [Step("rotate", (5, 80)), Step("equalize"), Step("solarize", (0, 256))]
    policy = policies.from_choices([[step] for step in steps], sampling=sampling)
    images = varied_images(np.random.default_rng(0), 60, shape)
    plan, _ = jax.jit(lambda: policy.sample(KEY, 60, *shape[:2]))()
    run = jax.jit(executor.execute, static_argnames="form")
    dense, batched = (run(images, plan, form=form) for form in ("dense", "batched"))
    np.testing.assert_array_equal(dense, batched)
    assert (dense != images).mean() > 0.3


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_products_are_exact_when_a_device_rounds_them_to_bfloat16(dtype, monkeypatch):
    product = one_hot._product

    def rounding(axes, *operands):
        return product(axes, *(jax.lax.reduce_precision(x, 8, 7) for x in operands))

    monkeypatch.setattr(one_hot, "_product", rounding)
    monkeypatch.setattr(one_hot, "_MOST_TERMS", 1500)
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    rows = rng.integers(limits.min, limits.max, (301, 2), dtype, endpoint=True)
    index, levels = rng.permutation(301), rng.geometric(0.3, 4000).astype(np.uint8) * 37
    read, counts = jax.jit(lambda r, i, x: (one_hot.gather(r, i), one_hot.histogram(x)))(
        rows, index, levels
    )
    np.testing.assert_array_equal(read, rows[index], strict=True)
    np.testing.assert_array_equal(counts, np.bincount(levels, minlength=256))


def test_an_unknown_form_is_refused():
    with pytest.raises(jaxaug.InputError, match="'dense', got 'fast'"):
        augment(KEY, np.zeros((1, 4, 4, 3), np.uint8), policies.none(), form="fast")
