"""The definition of every built-in op. Each has Pillow's meaning where Pillow has the op."""

import functools

import dm_pix
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxaug._xla import barrier, from_stored, paste, sums_before, with_fast_convolutions
from jaxaug.ops import affine
from jaxaug.ops.kinds import Blend, Draw, General, Image, Levels, Scalar, Tone, Warp, add, blend
from jaxaug.spec import units
from jaxaug.spec.policy import luma


def _grey(image: Image) -> Int[Array, "H W 1"]:
    levels = image.astype(jnp.int32)
    if image.shape[2] == 1:
        return levels
    return luma(levels[..., :1], levels[..., 1:2], levels[..., 2:])


def _mean_grey(image: Image, _: object) -> Scalar:
    total, count = _grey(image).astype(jnp.float32).sum(), image.shape[0] * image.shape[1]
    return jnp.floor((total + (count // 2 + 0.5)) / count)  # The mean, rounded half up.


def _extremes(image: Image, _: object) -> tuple[Array, Array]:
    height, width, channels = image.shape
    rows = image.reshape(height, -1)  # Reducing whole rows first is 20 times faster on a CPU.
    low, high = barrier((rows.min(axis=0), rows.max(axis=0)))
    low, high = low.reshape(width, channels).min(axis=0), high.reshape(width, channels).max(axis=0)
    return low.astype(jnp.int32), high.astype(jnp.int32)


def _autocontrast(levels: Levels, value: Scalar, extremes: tuple[Array, Array]) -> Levels:
    low, high = extremes
    low, span = jnp.where(high > low, low, 0), jnp.where(high > low, high - low, 255)
    # Rounding the gain up makes the shift an exact floor((level - low) × 255 / span).
    gain = jax.lax.div((255 << 16) + span - 1, span)
    return ((levels - low) * gain) >> 16


def _equalize(levels: Levels, value: Scalar, counts: Int[Array, "256 C"]) -> Levels:
    """Takes the ramp of all 256 levels, as every costly curve does."""
    darker = sums_before(counts)
    step = jax.lax.div(jnp.max(jnp.where(counts > 0, darker, 0), axis=0), 255)
    spread = jnp.minimum(jax.lax.div(darker + (step >> 1), jnp.maximum(step, 1)[None]), 255)
    return jnp.where(step > 0, spread, levels)


def _posterize(levels: Levels, bits: Scalar, _: None) -> Levels:
    return levels & (0xFF00 >> jnp.clip(bits, 0, 8).astype(jnp.int32)).astype(jnp.uint8)


def _solarize(levels: Levels, threshold: Scalar, _: None) -> Levels:
    # Compared as uint8, which is twice as fast on a CPU but cannot hold a threshold of 256.
    lowest = jnp.clip(jnp.ceil(threshold), 0, 255).astype(jnp.uint8)
    return levels ^ jnp.where(levels >= lowest, jnp.uint8(255) * (threshold <= 255), 0)


def _solarize_add(levels: Levels, amount: Scalar, _: None) -> Levels:
    return jnp.where(levels < 128, jnp.clip(levels + amount.astype(jnp.int32), 0, 255), levels)


def _smooth(image: Image) -> Int[Array, "H W C"]:
    """Pillow's SMOOTH filter, which leaves the border as it is."""
    height, width, channels = image.shape
    if min(height, width) < 3:
        return image
    rows = image.reshape(height, -1)
    near = [
        rows[y : y + height - 2, x * channels : (x + width - 2) * channels].astype(jnp.uint16)
        for y in range(3)
        for x in range(3)
    ]
    inner = jax.lax.div(sum(near, 4 * near[4] + 6), jnp.uint16(13)).astype(jnp.uint8)
    within_border = functools.partial(paste, rows, corner=(1, channels))
    return from_stored(within_border, rows, inner).reshape(image.shape)


def _cutout(image: Image, draw: Draw) -> Image:
    height, width, _ = image.shape
    size = jnp.minimum(draw.value, 2 * units.MAX_SIDE).astype(jnp.int32)
    centre = (draw.seed % (height * width)).astype(jnp.int32)
    y = jnp.arange(height)[:, None, None] - (centre // width - size // 2)
    x = jnp.arange(width)[None, :, None] - (centre % width - size // 2)
    return jnp.where((y >= 0) & (y < size) & (x >= 0) & (x < size), draw.fill, image)


def _sample_pairing(image: Image, draw: Draw) -> Image:
    assert draw.partner is not None
    return blend(image, draw.partner, draw.value).astype(jnp.uint8)


def _rounded(levels: Float[Array, "..."]) -> Image:
    return jnp.clip(jnp.round(levels), 0, 255).astype(jnp.uint8)


def _hue(image: Image, draw: Draw) -> Image:
    if image.shape[2] == 1:
        return image
    return _rounded(255 * dm_pix.adjust_hue(image / jnp.float32(255), draw.value / 360))


def _gamma(levels: Levels, exponent: Scalar, _: None) -> Levels:
    return _rounded(255 * dm_pix.adjust_gamma(levels / jnp.float32(255), exponent))


def _blur(image: Image, draw: Draw) -> Image:
    radius = units.BLUR_RADIUS
    padded = jnp.pad(image, ((radius, radius), (radius, radius), (0, 0)), mode="edge")
    planes = padded.astype(jnp.float32).transpose(2, 0, 1)[..., None]
    blur = functools.partial(dm_pix.gaussian_blur, kernel_size=2 * radius + 1, padding="VALID")
    with jax.default_matmul_precision("highest"):
        blurred = with_fast_convolutions(blur, planes, draw.value)
    return _rounded(blurred[..., 0].transpose(1, 2, 0))


def _elastic(image: Array, draw: Draw) -> Array:
    fill = draw.fill.astype(jnp.float32)
    order = 0 if draw.sampling == "nearest" else 1
    deform = functools.partial(
        dm_pix.elastic_deformation, sigma=units.ELASTIC_SIGMA, order=order, mode="constant"
    )
    # dm-pix fills with one number for all channels.
    moved = with_fast_convolutions(deform, draw.key, image - fill, draw.value)
    return jnp.round(moved + fill).astype(image.dtype)


IDENTITY = General("identity", lambda image, draw: image)

add(
    IDENTITY,
    Warp("shear_x", affine.shear_x),
    Warp("shear_y", affine.shear_y),
    Warp("translate_x", affine.translate_x),
    Warp("translate_y", affine.translate_y),
    Warp("rotate", affine.rotate),
    Warp("flip_left_right", affine.flip_left_right),
    Warp("flip_up_down", affine.flip_up_down),
    Blend("color", _grey),
    Blend("sharpness", _smooth),
    Tone("contrast", lambda levels, factor, mean: blend(mean, levels, factor), _mean_grey),
    Tone("brightness", lambda levels, factor, _: blend(jnp.float32(0), levels, factor)),
    Tone("posterize", _posterize),
    Tone("solarize", _solarize),
    Tone("solarize_add", _solarize_add),
    Tone("autocontrast", _autocontrast, _extremes),
    Tone("equalize", _equalize, lambda image, histogram: histogram(image), costly=True),
    Tone("invert", lambda levels, value, _: 255 - levels),
    Tone("gamma", _gamma, costly=True),
    General("cutout", _cutout),
    General("sample_pairing", _sample_pairing, needs_partner=True),
    General("hue", _hue),
    General("blur", _blur),
    General("elastic", _elastic, geometric=True),
)
