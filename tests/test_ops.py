"""The public ops: inputs that other libraries got wrong, types, and bad input."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from support import varied_images

import jaxaug
from jaxaug import ops
from jaxaug.spec.units import QUANTITIES

KEY = jax.random.key(0)


def grey(*levels):
    return np.array(levels, np.uint8).reshape(1, -1, 1)


def halves(side, low, high):
    return np.repeat(np.array([low, high], np.uint8), side * side // 2).reshape(side, side, 1)


def levels(image):
    return np.asarray(image).ravel().tolist()


def call(name, image):
    """Calls the public function of an op with a value that changes the image."""
    function = getattr(ops, name)
    offered = {"key": KEY, "image": image, "other": image[..., ::-1, :, :], "bits": 3}
    offered |= {"threshold": 99, "pixels": 3, "degrees": 25, "size": 9, "amount": 40, "alpha": 40}
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return function(*(offered.get(parameter.name, 0.6) for parameter in required))


@pytest.mark.parametrize("side", [32, 224])
def test_contrast_pulls_toward_the_mean_at_any_size(side):
    np.testing.assert_array_equal(ops.contrast(halves(side, 50, 150), 0.5), halves(side, 75, 125))


def test_contrast_zero_is_the_luma():
    red = np.tile(np.array([255, 0, 0], np.uint8), (4, 4, 1))
    assert set(levels(ops.contrast(red, 0))) == {76}


def test_brightness_saturates():
    assert levels(ops.brightness(grey(0, 100, 200), 1.5)) == [0, 150, 255]


def test_solarize_at_256_changes_nothing():
    image = grey(0, 127, 128, 255)
    assert levels(ops.solarize(image, 256)) == [0, 127, 128, 255]
    assert levels(ops.solarize(image, 128)) == [0, 127, 127, 0]
    assert levels(jax.jit(ops.solarize)(image, 256)) == [0, 127, 128, 255]


def test_posterize_keeps_the_top_bits():
    image = grey(0, 15, 16, 127, 128, 255)
    assert levels(ops.posterize(image, 8)) == levels(image)
    assert levels(ops.posterize(image, 4)) == [0, 0, 16, 112, 128, 240]
    assert levels(ops.posterize(image, 1)) == [0, 0, 0, 0, 128, 128]
    assert levels(ops.posterize(image, 0)) == [0] * 6


def test_autocontrast_leaves_flat_channels():
    image = np.array([[[77, 10, 200], [77, 61, 200]]], np.uint8)
    assert levels(ops.autocontrast(image)) == [77, 0, 200, 77, 255, 200]


def test_equalize_on_flat_small_and_two_level_images():
    for image in (halves(32, 77, 77), np.arange(64, dtype=np.uint8).reshape(8, 8, 1)):
        np.testing.assert_array_equal(ops.equalize(image), image)
    np.testing.assert_array_equal(ops.equalize(halves(32, 50, 150)), halves(32, 0, 255))


def test_shear_moves_a_column():
    image = np.zeros((32, 32, 1), np.uint8)
    image[:, 16] = 255
    assert ops.shear_x(image, 0.3)[(0, 15, 31), :, 0].argmax(axis=1).tolist() == [16, 11, 7]


def test_a_quarter_turn_needs_no_fill():
    image = np.arange(144, dtype=np.uint8).reshape(12, 12, 1)
    np.testing.assert_array_equal(ops.rotate(image, 90, fill=255), np.rot90(image))


def test_a_fraction_of_the_side_follows_its_own_axis():
    image = np.zeros((16, 48, 3), np.uint8)
    for op, axes, filled in (("translate_x", (0, 2), 12), ("translate_y", (1, 2), 4)):
        policy = jaxaug.policies.from_choices([[jaxaug.policies.Step(op, 0.25, "side")]])
        assert (jaxaug.augment(KEY, image, policy) == 128).all(axis=axes).sum() == filled


@pytest.mark.parametrize("name", QUANTITIES)
def test_every_op_keeps_shape_and_type_on_one_channel(name):
    image = varied_images(np.random.default_rng(0), 2, (32, 64, 1))[1] // 2 + 20
    result = call(name, image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.array_equal(result, image) == (name in ("identity", "color", "hue"))


@pytest.mark.parametrize("name", ["rotate", "contrast", "solarize", "equalize", "cutout"])
def test_floats_give_the_same_picture(name):
    image = varied_images(np.random.default_rng(0), 2, (20, 24, 3))[1]
    result = call(name, image / np.float32(255))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result * 255, call(name, image), atol=1e-3)


def test_normalised_floats_are_never_silently_clipped():
    images = np.stack([np.full((4, 4, 3), 0.5), np.linspace(-2, 2, 48).reshape(4, 4, 3)])
    with pytest.raises(ValueError, match="before normalising"):
        ops.invert(images)
    traced = jax.jit(ops.invert)(images)
    assert np.isfinite(traced[0]).all() and np.isnan(traced[1]).all()


def test_a_batch_takes_a_value_for_each_image_with_or_without_vmap():
    images = varied_images(np.random.default_rng(1), 3, (16, 16, 3))
    degrees = jnp.array([-30.0, 5.0, 77.0])
    expected = [ops.rotate(image, angle) for image, angle in zip(images, degrees, strict=True)]
    np.testing.assert_array_equal(ops.rotate(images, degrees), expected)
    np.testing.assert_array_equal(jax.vmap(ops.rotate)(images, degrees), expected)


def test_sample_pairing_is_pillows_blend():
    a, b = varied_images(np.random.default_rng(2), 2, (16, 16, 3))
    expected = np.asarray(Image.blend(Image.fromarray(a), Image.fromarray(b), 0.3), int)
    assert np.abs(ops.sample_pairing(a, b, 0.3) - expected).max() <= 1


def test_cutout_is_a_square_centred_anywhere():
    holes = np.asarray(ops.cutout(KEY, np.zeros((3000, 12, 12, 1), np.uint8), 4, fill=9)) == 9
    areas = holes.sum(axis=(1, 2, 3))
    assert (areas.min(), areas.max()) == (4, 16)
    assert holes.any(axis=0).all()
    assert np.mean(areas == 16) == pytest.approx((9 / 12) ** 2, abs=0.03)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ops.invert(np.zeros((8, 8), np.uint8)), "channel axis"),
        (lambda: ops.invert(np.zeros((3, 8, 8), np.uint8)), "channels last"),
        (lambda: ops.invert(np.zeros((8, 8, 3), np.int32)), "uint8"),
        (lambda: ops.invert(np.zeros((1, 9000, 3), np.uint8)), "8192"),
        (lambda: ops.posterize(grey(1), 9), "bits from 0 to 8"),
        (lambda: ops.rotate(grey(1), float("nan")), "finite"),
        (lambda: ops.rotate(grey(1), 1, sampling="cubic"), "did you mean 'bicubic'"),
        (lambda: ops.rotate(grey(1), 1, fill=300), "fill"),
        (lambda: ops.rotate(grey(1), 1, fill=0.5), "fill"),
        (lambda: ops.register("rotate", lambda image, value: image), "built in"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(jaxaug.InputError, match=message):
        attempt()
