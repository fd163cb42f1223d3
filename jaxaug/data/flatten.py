"""Makes an 8-bit grey or RGB image of one with any depth, bands or transparency."""

import dataclasses

import numpy as np
from PIL import Image

from jaxaug.data.samples import Samples
from jaxaug.data.tone import BLACK, WHITE, Span, Tone

_FAINT = 75  # Levels by which an image must differ from its backdrop somewhere, to be seen.


@dataclasses.dataclass
class Traits:
    """What was noticed of an image as it was read. A data set's tone is chosen from these."""

    transparent: bool = False
    faint_on_white: bool = False
    faint_on_black: bool = False
    extra_bands: bool = False
    extra_pages: bool = False
    span: Span | None = None
    """The range of its values, if the file leaves their scale open."""

    WIDTH = 6 + len(Span._fields)

    def as_row(self) -> tuple[float, ...]:
        """Numbers for an array, which are all zero for an ordinary image."""
        *flags, span = vars(self).values()
        return *flags, span is not None, *(span or [0] * len(Span._fields))

    @classmethod
    def from_row(cls, row: list[float]) -> "Traits":
        span = Span(bool(row[6]), bool(row[7]), *row[8:]) if row[5] else None
        return cls(*map(bool, row[:5]), span)  # type: ignore[call-arg, arg-type]


def scaled(samples: Samples, tone: Tone, traits: Traits | None = None) -> Image.Image:
    """An 8-bit image, which keeps any transparency."""
    span = None if samples.declared else Span.of(samples.values)
    scale = samples.declared or tone.scale_for(Span.over([span] if span else []))
    if traits:
        traits.span, traits.extra_bands = span, samples.extra_bands > 0
        traits.extra_pages = samples.extra_pages
    levels = scale.levels(samples.values)
    levels = 255 - levels if samples.inverted else levels
    if samples.alpha is None:
        return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    height, width = samples.alpha.shape
    pixels = np.dstack([np.broadcast_to(levels, (height, width, 3)), samples.alpha]).tobytes()
    mode = "RGBa" if samples.premultiplied else "RGBA"
    return Image.frombytes(mode, (width, height), pixels).convert("RGBA")


def scaled_alone(image: Image.Image) -> Image.Image:
    """A deep image by a scale of its own, as version 0.2.0 read it."""
    if not (image.mode.startswith("I") or image.mode == "F"):
        return image
    levels = np.asarray(image)
    white = 65535 if image.mode.startswith("I;16") or image.format == "PPM" else None
    if image.mode == "F" or not white:
        scales = (1, 255) if image.mode == "F" else (255, 65535)
        white = next((s for s in scales if 0 <= levels.min() <= levels.max() <= s), None)
    if not white:
        raise ValueError(f"its levels, {levels.min():g} to {levels.max():g}, fit no known scale")
    return Image.fromarray(np.round(levels * (255 / white)).astype(np.uint8))


def opaque(image: Image.Image, backdrop: int, traits: Traits | None = None) -> Image.Image:
    """RGB or L. Pillow's own conversion would show the colours that transparency hides."""
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L") else image.convert("RGB")
    image = image.convert("RGBA")
    least, most = image.getchannel("A").getextrema()
    if least == 255:
        return image.convert("RGB")
    if traits:
        traits.transparent = True
        white, black = _contrast(image, WHITE), _contrast(image, BLACK)
        traits.faint_on_white = most != 0 and white < min(_FAINT, black)
        traits.faint_on_black = most != 0 and black < min(_FAINT, white)
    behind = Image.new("RGBA", image.size, (backdrop, backdrop, backdrop, 255))
    return Image.alpha_composite(behind, image).convert("RGB")


def _contrast(image: Image.Image, backdrop: int) -> int:
    """How far an RGBA image stands out from a backdrop, where it does so most."""
    shown = Image.new("RGB", image.size, (backdrop,) * 3)
    shown.paste(image, mask=image)
    return int(np.abs(np.array(shown.getextrema()) - backdrop).max())
