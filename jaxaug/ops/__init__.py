"""Image ops as pure, jittable functions, in natural units and with Pillow's meaning.

Each takes `[..., H, W, C]` with 1 or 3 channels, as uint8 or as floats from 0 to 1, and returns the
same shape and type. A value is one number, or one for each image. `fill` is a level from 0 to 255
or an RGB triple, for float images too. `sampling` is "nearest", "bilinear" or "bicubic".
"""

from jaxtyping import Array, ArrayLike, PRNGKeyArray, Shaped

from jaxaug.ops.single import apply, names, register
from jaxaug.spec.policy import Fill, Sampling

__all__ = [
    "apply",
    "autocontrast",
    "blur",
    "brightness",
    "color",
    "contrast",
    "cutout",
    "elastic",
    "equalize",
    "flip_left_right",
    "flip_up_down",
    "gamma",
    "hue",
    "identity",
    "invert",
    "names",
    "posterize",
    "register",
    "rotate",
    "sample_pairing",
    "sharpness",
    "shear_x",
    "shear_y",
    "solarize",
    "solarize_add",
    "translate_x",
    "translate_y",
]

Images = Shaped[Array, "*batch H W C"]


def identity(image: ArrayLike) -> Images:
    """Changes nothing.

    Example:
        >>> changed = jaxaug.ops.identity(images)
    """
    return apply("identity", image)


def shear_x(
    image: ArrayLike, coefficient: ArrayLike, *, fill: Fill = 128, sampling: Sampling = "nearest"
) -> Images:
    """Pixel (x, y) shows the source at (x + coefficient × y, y).

    Example:
        >>> changed = jaxaug.ops.shear_x(images, 0.2)
    """
    return apply("shear_x", image, coefficient, fill=fill, sampling=sampling)


def shear_y(
    image: ArrayLike, coefficient: ArrayLike, *, fill: Fill = 128, sampling: Sampling = "nearest"
) -> Images:
    """Pixel (x, y) shows the source at (x, y + coefficient × x).

    Example:
        >>> changed = jaxaug.ops.shear_y(images, 0.2, fill=0)
    """
    return apply("shear_y", image, coefficient, fill=fill, sampling=sampling)


def translate_x(
    image: ArrayLike, pixels: ArrayLike, *, fill: Fill = 128, sampling: Sampling = "nearest"
) -> Images:
    """Pixel (x, y) shows the source at (x + pixels, y): a positive value moves it left.

    Example:
        >>> changed = jaxaug.ops.translate_x(images, 4)
    """
    return apply("translate_x", image, pixels, fill=fill, sampling=sampling)


def translate_y(
    image: ArrayLike, pixels: ArrayLike, *, fill: Fill = 128, sampling: Sampling = "nearest"
) -> Images:
    """Pixel (x, y) shows the source at (x, y + pixels): a positive value moves it up.

    Example:
        >>> changed = jaxaug.ops.translate_y(images, np.array([-2, -1, 1, 2]))
    """
    return apply("translate_y", image, pixels, fill=fill, sampling=sampling)


def rotate(
    image: ArrayLike, degrees: ArrayLike, *, fill: Fill = 128, sampling: Sampling = "nearest"
) -> Images:
    """Turns anticlockwise about the centre, as `Image.rotate`.

    Example:
        >>> changed = jaxaug.ops.rotate(images, 30.0, sampling="bilinear")
    """
    return apply("rotate", image, degrees, fill=fill, sampling=sampling)


def flip_left_right(image: ArrayLike) -> Images:
    """Mirrors, as `ImageOps.mirror`.

    Example:
        >>> changed = jaxaug.ops.flip_left_right(images)
    """
    return apply("flip_left_right", image)


def flip_up_down(image: ArrayLike) -> Images:
    """Turns upside down, as `ImageOps.flip`.

    Example:
        >>> changed = jaxaug.ops.flip_up_down(images)
    """
    return apply("flip_up_down", image)


def color(image: ArrayLike, factor: ArrayLike) -> Images:
    """`ImageEnhance.Color`: 0 is grey and 1 the original.

    Example:
        >>> changed = jaxaug.ops.color(images, 0.5)
    """
    return apply("color", image, factor)


def contrast(image: ArrayLike, factor: ArrayLike) -> Images:
    """`ImageEnhance.Contrast`: 0 is the mean grey level and 1 the original.

    Example:
        >>> changed = jaxaug.ops.contrast(images, 1.5)
    """
    return apply("contrast", image, factor)


def brightness(image: ArrayLike, factor: ArrayLike) -> Images:
    """`ImageEnhance.Brightness`: 0 is black and 1 the original.

    Example:
        >>> changed = jaxaug.ops.brightness(images, 1.2)
    """
    return apply("brightness", image, factor)


def sharpness(image: ArrayLike, factor: ArrayLike) -> Images:
    """`ImageEnhance.Sharpness`: 0 is smoothed, 1 the original and 2 sharpened.

    Example:
        >>> changed = jaxaug.ops.sharpness(images, 2.0)
    """
    return apply("sharpness", image, factor)


def posterize(image: ArrayLike, bits: ArrayLike) -> Images:
    """Keeps the top 0 to 8 bits of each level. A fraction of a bit is dropped.

    Example:
        >>> changed = jaxaug.ops.posterize(images, 4)
    """
    return apply("posterize", image, bits)


def solarize(image: ArrayLike, threshold: ArrayLike) -> Images:
    """Inverts the levels at or above a threshold of 0 to 256.

    Example:
        >>> changed = jaxaug.ops.solarize(images, 128)
    """
    return apply("solarize", image, threshold)


def solarize_add(image: ArrayLike, amount: ArrayLike) -> Images:
    """Adds a whole number of levels to those below 128.

    Example:
        >>> changed = jaxaug.ops.solarize_add(images, 40)
    """
    return apply("solarize_add", image, amount)


def autocontrast(image: ArrayLike) -> Images:
    """Stretches each channel to span 0 to 255.

    Example:
        >>> changed = jaxaug.ops.autocontrast(images)
    """
    return apply("autocontrast", image)


def equalize(image: ArrayLike) -> Images:
    """Flattens each channel's histogram.

    Example:
        >>> changed = jaxaug.ops.equalize(images)
    """
    return apply("equalize", image)


def invert(image: ArrayLike) -> Images:
    """Maps each level to 255 less itself.

    Example:
        >>> changed = jaxaug.ops.invert(images)
    """
    return apply("invert", image)


def hue(image: ArrayLike, degrees: ArrayLike) -> Images:
    """Turns each colour around the HSV wheel.

    Example:
        >>> changed = jaxaug.ops.hue(images, 20.0)
    """
    return apply("hue", image, degrees)


def gamma(image: ArrayLike, exponent: ArrayLike) -> Images:
    """Raises the levels, taken as 0 to 1, to a power.

    Example:
        >>> changed = jaxaug.ops.gamma(images, 0.8)
    """
    return apply("gamma", image, exponent)


def blur(image: ArrayLike, sigma: ArrayLike) -> Images:
    """A Gaussian blur with a sigma of 0 to 3 pixels. The edges are repeated outward.

    Example:
        >>> changed = jaxaug.ops.blur(images, 1.5)
    """
    return apply("blur", image, sigma)


def cutout(key: PRNGKeyArray, image: ArrayLike, size: ArrayLike, *, fill: Fill = 128) -> Images:
    """Fills a square of `size` pixels whose centre falls anywhere in the image.

    Example:
        >>> changed = jaxaug.ops.cutout(key, images, 16)
    """
    return apply("cutout", image, size, key=key, fill=fill)


def sample_pairing(image: ArrayLike, other: ArrayLike, weight: ArrayLike) -> Images:
    """Mixes in `weight` of another image, as `Image.blend`.

    Example:
        >>> changed = jaxaug.ops.sample_pairing(images, images[::-1], 0.2)
    """
    return apply("sample_pairing", image, weight, partner=other)


def elastic(
    key: PRNGKeyArray,
    image: ArrayLike,
    alpha: ArrayLike,
    *,
    fill: Fill = 128,
    sampling: Sampling = "nearest",
) -> Images:
    """Moves each pixel by `alpha` times uniform noise that is blurred with a sigma of 4 pixels.

    Example:
        >>> changed = jaxaug.ops.elastic(key, images, 20.0)
    """
    return apply("elastic", image, alpha, key=key, fill=fill, sampling=sampling)
