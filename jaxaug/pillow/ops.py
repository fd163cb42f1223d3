"""Every built-in op on PIL images. These are the reference that the JAX ops are tested against."""

import dataclasses
import math
import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from jaxaug.spec import geometry, units


@dataclasses.dataclass(slots=True)
class Context:
    """All that an op may use besides the image and its value."""

    fill: int | tuple[int, int, int]
    resample: Image.Resampling
    rng: random.Random
    partner: Image.Image | None = None


PillowOp = Callable[[Image.Image, float, Context], Image.Image]


def _affine(image: Image.Image, context: Context, *matrix: float) -> Image.Image:
    return image.transform(
        image.size, Image.Transform.AFFINE, matrix, context.resample, fillcolor=context.fill
    )


def merged_warp(
    image: Image.Image, parts: list[tuple[str, float]], context: Context, reflects: bool
) -> Image.Image:
    """A policy's one warp. Pillow has no reflected border, so it is given a larger image."""
    width, height = image.size
    parts = [(op, value if geometry.PARTS[op] else 1) for op, value in parts]
    a, b, c, d, e, f = (round(x, 12) for x in geometry.matrix(parts, height, width))
    if not reflects:
        return _affine(image, context, a, b, c, d, e, f)
    columns, rows = _reach(a * width, b * height, c), _reach(d * width, e * height, f)
    pixels = np.asarray(image).take(geometry.mirrored(rows, height), axis=0)
    larger = Image.fromarray(pixels.take(geometry.mirrored(columns, width), axis=1))
    matrix = (a, b, c - columns[0], d, e, f - rows[0])
    return larger.transform(image.size, Image.Transform.AFFINE, matrix, context.resample)


def _reach(across: float, down: float, start: float) -> np.ndarray:
    """The source pixels along one axis that a warp may read, with those that a cubic needs."""
    corners = (start, start + across, start + down, start + across + down)
    return np.arange(math.floor(min(corners)) - 2, math.ceil(max(corners)) + 2)


def _mapped(image: Image.Image, table: list[int]) -> Image.Image:
    return image.point(table * len(image.getbands()))


def _posterize(image: Image.Image, bits: float, context: Context) -> Image.Image:
    # Pillow's own refuses 0 bits, which timm's and Google's scales reach.
    return ImageOps.posterize(image, int(bits)) if bits >= 1 else Image.new(image.mode, image.size)


def _solarize_add(image: Image.Image, amount: float, context: Context) -> Image.Image:
    dark = [min(255, max(0, level + int(amount))) for level in range(128)]
    return _mapped(image, [*dark, *range(128, 256)])


def _gamma(image: Image.Image, exponent: float, context: Context) -> Image.Image:
    return _mapped(image, [round(255 * (level / 255) ** exponent) for level in range(256)])


def _cutout(image: Image.Image, size: float, context: Context) -> Image.Image:
    size = int(min(size, 2 * max(image.size)))
    left, top = (context.rng.randrange(side) - size // 2 for side in image.size)
    image = image.copy()
    image.paste(context.fill, (left, top, left + size, top + size))
    return image


def _sample_pairing(image: Image.Image, weight: float, context: Context) -> Image.Image:
    partner = context.partner or image
    return Image.blend(image, partner.convert(image.mode).resize(image.size), weight)


def _from_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(np.round(levels), 0, 255).astype(np.uint8))


def _hue(image: Image.Image, degrees: float, context: Context) -> Image.Image:
    """Pillow's HSV mode holds the hue in 8 bits, which would be off by several levels."""
    if image.mode == "L":
        return image
    red, green, blue = rgb = np.asarray(image, np.float32).transpose(2, 0, 1)
    top = rgb.max(axis=0)
    chroma = top - rgb.min(axis=0)
    offset = np.where(top == red, green - blue, np.where(top == green, blue - red, red - green))
    sector = np.where(top == red, 0, np.where(top == green, 2, 4))
    hue = sector + offset / np.maximum(chroma, 1) + degrees / 60
    phase = (hue[..., None] + (5, 3, 1)) % 6
    dip = np.clip(np.minimum(phase, 4 - phase), 0, 1)
    return _from_levels(top[..., None] - chroma[..., None] * dip)


def _blur(image: Image.Image, sigma: float, context: Context) -> Image.Image:
    """Pillow's GaussianBlur is three box blurs, not a Gaussian."""
    from scipy import ndimage

    levels = np.asarray(image, np.float32)
    return _from_levels(
        ndimage.gaussian_filter(
            levels, sigma, mode="nearest", radius=units.BLUR_RADIUS, axes=(0, 1)
        )
    )


def _elastic(image: Image.Image, alpha: float, context: Context) -> Image.Image:
    from scipy import ndimage

    shape = (image.height, image.width)
    noise = np.random.default_rng(context.rng.getrandbits(64)).uniform(-1, 1, (2, *shape))
    radius = 12  # What dm-pix uses for this sigma.
    shift = ndimage.gaussian_filter(
        noise, units.ELASTIC_SIGMA, mode="constant", radius=radius, axes=(1, 2)
    )
    source = np.indices(shape) + alpha * shift
    order = 0 if context.resample == Image.Resampling.NEAREST else 1
    bands = [
        ndimage.map_coordinates(
            np.asarray(b, np.float32), source, None, order, "grid-constant", fill
        )
        for b, fill in zip(image.split(), np.atleast_1d(context.fill), strict=True)
    ]
    return Image.merge(image.mode, [_from_levels(band) for band in bands])


GEOMETRIC = {
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
    "rotate",
    "elastic",
    "flip_left_right",
    "flip_up_down",
}
"""The ops that move pixels."""

OPS: dict[str, PillowOp] = {
    "identity": lambda im, v, c: im,
    "shear_x": lambda im, v, c: _affine(im, c, 1, v, 0, 0, 1, 0),
    "shear_y": lambda im, v, c: _affine(im, c, 1, 0, 0, v, 1, 0),
    "translate_x": lambda im, v, c: _affine(im, c, 1, 0, v, 0, 1, 0),
    "translate_y": lambda im, v, c: _affine(im, c, 1, 0, 0, 0, 1, v),
    "rotate": lambda im, v, c: im.rotate(v, c.resample, fillcolor=c.fill),
    "flip_left_right": lambda im, v, c: ImageOps.mirror(im),
    "flip_up_down": lambda im, v, c: ImageOps.flip(im),
    "color": lambda im, v, c: ImageEnhance.Color(im).enhance(v),
    "contrast": lambda im, v, c: ImageEnhance.Contrast(im).enhance(v),
    "brightness": lambda im, v, c: ImageEnhance.Brightness(im).enhance(v),
    "sharpness": lambda im, v, c: ImageEnhance.Sharpness(im).enhance(v),
    "posterize": _posterize,
    "solarize": lambda im, v, c: ImageOps.solarize(im, v),  # type: ignore[arg-type]
    "solarize_add": _solarize_add,
    "autocontrast": lambda im, v, c: ImageOps.autocontrast(im),
    "equalize": lambda im, v, c: ImageOps.equalize(im),
    "invert": lambda im, v, c: ImageOps.invert(im),
    "cutout": _cutout,
    "sample_pairing": _sample_pairing,
    "hue": _hue,
    "gamma": _gamma,
    "blur": _blur,
    "elastic": _elastic,
}
