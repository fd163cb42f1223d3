"""Turns an image file, of any mode and size, into pixels of one size."""

import contextlib
import dataclasses
import math
import random
from typing import IO, Any

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from jaxaug.data import flatten
from jaxaug.data.samples import OtherTiff, samples_of
from jaxaug.data.tone import Scale, Tone
from jaxaug.errors import InputError

MAX_PIXELS = 80_000_000
# Raster formats only: Pillow hands some others, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF", "QOI", "TGA")
CENTRE = 224 / 256
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]


@dataclasses.dataclass(frozen=True)
class Framing:
    """How an image of any size becomes `height` × `width` × `channels`.

    Without `resized_crop` the whole image is resized, so nothing that decides its label is cut
    off. With it, training takes ImageNet's random-resized crop and evaluation its centre crop.
    `tone` says how images that are deep or transparent become 8-bit.
    """

    height: int
    width: int
    channels: int = 3
    resized_crop: bool = False
    tone: Tone = Tone()

    @classmethod
    def earlier(cls, height: int, width: int, channels: int, resized_crop: bool) -> "Framing":
        """Reads as version 0.2.0 did: each file by a scale of its own, and on white."""
        return cls(height, width, channels, resized_crop, Tone(per_file=True))

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        tone = {k: list(v) if isinstance(v, Scale) else v for k, v in fields["tone"].items()}
        return fields | {"tone": tone}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Framing":
        tone: Any = {k: Scale(*v) if isinstance(v, list) else v for k, v in fields["tone"].items()}
        return dataclasses.replace(cls(**fields), tone=Tone(**tone))

    def pixels(
        self,
        image: Image.Image,
        rng: random.Random | None = None,
        traits: flatten.Traits | None = None,
    ) -> UInt8[np.ndarray, "H W C"]:
        """The view for evaluation, or with `rng` a view for training. Fills in any `traits`."""
        samples = None if self.tone.per_file else samples_of(image)
        # The image is framed as it is stored, and only the small result is turned upright.
        turn = (
            _TURNS[samples.orientation]
            if samples and samples.orientation in _TURNS
            else _upright_turn(image)
        )
        if samples:
            image = flatten.scaled(samples, self.tone, traits)
        elif traits:
            traits.extra_pages = _has_pages(image)
        size = (self.height, self.width) if turn in _SIDEWAYS else (self.width, self.height)
        box, stored_width = self._box(*image.size, size, rng), image.width
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, in much less time.
        # Outside training it is left twice as large as needed, which resizes to the same picture.
        needed = max(size[0] / (box[2] - box[0]), size[1] / (box[3] - box[1]))
        needed *= 1 if rng and self.resized_crop else 2
        wanted = (math.ceil(image.width * needed), math.ceil(image.height * needed))
        if drafted := image.draft(None, wanted):
            box = tuple(edge * drafted[1][2] / stored_width for edge in box)
        if self.tone.per_file:
            image = flatten.scaled_alone(image)
        image = flatten.opaque(image, self.tone.backdrop, traits)
        if image.size != size or box != (0, 0, *size):
            image = image.resize(size, Image.Resampling.BILINEAR, box)  # type: ignore[arg-type]
        image = image if turn is None else image.transpose(turn)
        mode = "RGB" if self.channels == 3 else "L"
        pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
        return np.frombuffer(pixels, np.uint8).reshape(self.height, self.width, self.channels)

    def _box(
        self, width: int, height: int, size: tuple[int, int], rng: random.Random | None
    ) -> tuple[float, ...]:
        if not self.resized_crop:
            return 0, 0, width, height
        for _ in range(10 if rng else 0):
            assert rng
            area = width * height * rng.uniform(0.08, 1)
            aspect = math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
            w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if w <= width and h <= height:
                left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
                return left, top, min(left + w, width), min(top + h, height)
        scale = min(width / size[0], height / size[1]) * (1 if rng else CENTRE)
        left, top = max(width - scale * size[0], 0) / 2, max(height - scale * size[1], 0) / 2
        return left, top, width - left, height - top


def opened(file: str | IO[bytes], name: str) -> Image.Image:
    """Reads the header, whatever the file's extension, and refuses an image past the limit."""
    try:
        image = _header(file)
        if image.width * image.height <= MAX_PIXELS:
            return image
        image.close()
    except Image.DecompressionBombError:
        pass
    raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels, the limit; shrink or remove it.")


def _header(file: str | IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        with open(file, "rb") if isinstance(file, str) else contextlib.nullcontext(file) as stream:
            stream.seek(0)
            if stream.read(4) not in TiffImagePlugin.PREFIXES:
                raise
            stream.seek(0)
        return OtherTiff(file)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The width and height once EXIF rotation is applied."""
    if _has_pages(image) and (samples := samples_of(image)):  # Its pages may make one image.
        height, width, _ = samples.values.shape
        return (height, width) if _TURNS.get(samples.orientation) in _SIDEWAYS else (width, height)
    return (image.height, image.width) if _upright_turn(image) in _SIDEWAYS else image.size


def _has_pages(image: Image.Image) -> bool:
    return image.format == "TIFF" and getattr(image, "is_animated", False)


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    if image.format == "TIFF":  # Pillow turns these itself as it reads them.
        return None
    return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
