"""The stored values of images that Pillow would clip, cut to 8 bits, misread or refuse."""

import logging
from typing import IO, Any, NamedTuple, cast

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import ExifTags, Image, ImageFile

from jaxaug.data.tone import Scale

_TAG = ExifTags.Base
_NO_DATA_TAG = 42113  # GDAL's.
_MOST_BANDS = 16
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = _PLAIN = (0, 1, 2)
_PREMULTIPLIED, _STRAIGHT = _ALPHAS = (1, 2)

# These log what they then raise or put up with. Unreadable files are listed once, by us.
for _name in ("PIL.TiffImagePlugin", "tifffile", "imagecodecs"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Samples(NamedTuple):
    values: Shaped[np.ndarray, "H W C"]
    """One channel or three."""
    alpha: UInt8[np.ndarray, "H W"] | None = None
    declared: Scale | None = None
    """The scale that the file itself gives, if it does."""
    inverted: bool = False
    premultiplied: bool = False
    extra_bands: int = 0
    extra_pages: bool = False
    orientation: int = 1

    @classmethod
    def of_array(cls, array: np.ndarray, declared: Scale | None = None) -> "Samples":
        """From [H, W] or [H, W, C], where the last of two or four channels is alpha."""
        array, alpha = np.atleast_3d(array), None
        if array.shape[2] in (2, 4):
            array, alpha = array[..., :-1], _opacity(array[..., -1])
        return cls(array, alpha, declared or _scale_of_type(array))


class OtherTiff(ImageFile.ImageFile):
    """A TIFF for which Pillow has no mode. It has a size, and `samples_of` reads the rest."""

    format = "TIFF"

    def _open(self) -> None:
        import tifffile

        with tifffile.TiffFile(cast(IO[bytes], self.fp)) as tiff:
            if not tiff.pages or (page := tiff.pages.first).photometric not in _PLAIN:
                raise ValueError("a TIFF with no grey or RGB page")
            sideways = page.tags.valueof(_TAG.Orientation, 1) > 4
            size = page.imagewidth, page.imagelength
        self._mode, self._size = "F", size[::-1] if sideways else size


def samples_of(image: Image.Image) -> Samples | None:
    """The values of an image that was just opened, or None if Pillow reads them as they are."""
    if getattr(image, "fp", None):
        if image.format == "TIFF" and _is_unusual_tiff(image):
            return _tiff(image)
        if image.format == "PNG" and ";16" in str(image.tile[0].args):  # type: ignore[attr-defined]
            return _png(image)
        if image.format == "PPM" and (deep := _netpbm(image)):
            return deep
    if image.mode[0] == "I" or image.mode == "F":
        return Samples.of_array(np.asarray(image))
    return None


def _scale_of_type(values: np.ndarray) -> Scale | None:
    return Scale(0, 1) if values.dtype == bool else Scale(0, 255) if values.dtype == "u1" else None


def _opacity(alpha: np.ndarray) -> UInt8[np.ndarray, "H W"]:
    """Alpha is stored at the depth of the colours, which its own peak shows."""
    peak = float(np.nanmax(alpha))
    whites = (1, 255, 65535) if alpha.dtype.kind in "bf" else (255, 1023, 4095, 16383, 65535)
    return Scale(0, next((white for white in whites if peak <= white), peak)).levels(alpha)


def _is_unusual_tiff(image: Any) -> bool:
    if isinstance(image, OtherTiff):
        return True
    tags = image.tag_v2
    kind = tags.get(_TAG.PhotometricInterpretation, _WHITE_IS_ZERO)
    colours = (3 if kind == _RGB else 1) + any(
        x in _ALPHAS for x in tags.get(_TAG.ExtraSamples, ())
    )
    return kind in _PLAIN and (
        max(tags.get(_TAG.BitsPerSample, (1,))) > 8
        or max(tags.get(_TAG.SampleFormat, (1,))) > 1
        or tags.get(_TAG.SamplesPerPixel, 1) > colours
        or (image.is_animated and _TAG.ImageDescription in tags and image.mode == "L")
    )


def _tiff(image: Any) -> Samples:
    """Of several bands, the first three are red, green and blue."""
    import tifffile

    image.fp.seek(0)
    with tifffile.TiffFile(image.fp) as tiff:
        page = tiff.pages.first
        bands, extra_pages = _bands(tiff)
        tags = {code: page.tags.valueof(code) for code in (_NO_DATA_TAG, _TAG.Orientation)}
    extras = dict(enumerate(page.extrasamples, bands.shape[2] - len(page.extrasamples)))
    alpha = next((band for band, kind in extras.items() if kind in _ALPHAS), None)
    others = [band for band in range(bands.shape[2]) if band != alpha]
    values = bands[..., others[: 3 if len(others) >= 3 else 1]]
    declared = _scale_of_type(values)
    if values.dtype.kind == "u" and page.bitspersample < 8 * values.itemsize:
        declared = Scale(0, 2**page.bitspersample - 1)
    if tags[_NO_DATA_TAG] is not None and not declared:
        values = np.where(values == page.nodata, np.nan, values)
    return Samples(
        values,
        None if alpha is None else _opacity(bands[..., alpha]),
        declared,
        inverted=page.photometric == _WHITE_IS_ZERO,
        premultiplied=_PREMULTIPLIED in page.extrasamples,
        extra_bands=len(others) - values.shape[2],
        extra_pages=extra_pages,
        orientation=tags[_TAG.Orientation] or 1,
    )


def _bands(tiff: Any) -> tuple[Shaped[np.ndarray, "H W bands"], bool]:
    """The first image of a TIFF, and whether it has others."""
    page, several = tiff.pages.first, tiff.pages.is_multipage
    if several and page.samplesperpixel == 1 and len((series := tiff.series[0]).shape) == 3:
        first, second, last = series.shape
        if series.axes == "CYX" and first <= _MOST_BANDS:  # A microscope's page for each channel.
            return np.moveaxis(series.asarray(maxworkers=1), 0, 2), False
        if series.kind == "shaped" and last <= _MOST_BANDS and last < min(first, second):
            return series.asarray(maxworkers=1), False  # An [H, W, bands] array, a page a row.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # Planes, H, W, samples.
    return np.moveaxis(stored, 0, 2).reshape(*stored.shape[1:3], -1), several


def _png(image: Any) -> Samples:
    import imagecodecs

    image.fp.seek(0)
    content = image.fp.read()
    samples = Samples.of_array(imagecodecs.png_decode(content))
    at = content.find(b"sBIT", 0, image.tile[0].offset)
    if at < 0 or not 0 < (bits := content[at + 4]) < 16:
        return samples
    # The standard has the significant bits shifted to the top, and some cameras leave them low.
    values = samples.values
    shifted = values.max() >= 2**bits or (values % 2 ** (16 - bits)).max() <= 1
    return samples._replace(declared=Scale(0, 65535 if shifted else 2**bits - 1))


def _netpbm(image: Any) -> Samples | None:
    """Pillow scales by the file's maxval. One of 65,535 says no more than that it is 16-bit."""
    codec, _, offset, arguments = image.tile[0]
    maxval = 65535 if codec == "raw" else arguments[-1]
    if image.mode == "I":
        return Samples.of_array(np.asarray(image), Scale(0, 65535) if maxval < 65535 else None)
    if (image.mode, codec, maxval) != ("RGB", "ppm", 65535):
        return None
    image.fp.seek(offset)
    values = np.frombuffer(image.fp.read(), ">u2", image.height * image.width * 3)
    return Samples.of_array(values.reshape(image.height, image.width, 3))
