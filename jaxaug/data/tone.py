"""How values of any depth become 8-bit levels, and what shows through transparency."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped, UInt8

WHITE, GREY, BLACK = 255, 128, 0
_OVERSHOOT = 1.05  # Resampling leaves values a little beyond white.
_NO_DATA = (-9999, -32768)  # What maps and scanners write where nothing was measured.
_LARGEST = 1e30  # Beyond this, too, a float marks missing data.
# Each usual white, and how much of it the brightest value must reach for it to be chosen.
_USUAL_WHITES = {1: 0.25, 255: 0.25, 1023: 0.8, 4095: 0.8, 16383: 0.8, 65535: 0.5}


class Span(NamedTuple):
    """The range of some values. The inner range leaves out the few most extreme."""

    floats: bool
    whole: bool
    low: float
    high: float
    inner_low: float
    inner_high: float

    @classmethod
    def of(cls, values: Shaped[np.ndarray, "..."]) -> "Span":
        """Its numbers are NaN if every value is missing."""
        floats = values.dtype.kind == "f"
        low, high = float(values.min()), float(values.max())
        if not (min(_NO_DATA) < low <= high < _LARGEST and low not in _NO_DATA):
            values = values.astype(np.float64)
            values = values[(np.abs(values) < _LARGEST) & ~np.isin(values, _NO_DATA)]
            if not values.size:
                return cls(floats, False, *[math.nan] * 4)
            low, high = float(values.min()), float(values.max())
        if floats and low >= 0 and high <= 1:
            return cls(floats, high == 0, low, high, low, high)
        whole = not floats or np.array_equal(values, np.rint(values))
        if whole and low >= 0 and high <= 255:
            return cls(floats, whole, low, high, low, high)
        few = min(1 + values.size // 10_000, (values.size - 1) // 2)
        inner = np.partition(values.ravel(), (few, -1 - few))[[few, -1 - few]]
        return cls(floats, whole, low, high, float(inner[0]), float(inner[1]))

    @classmethod
    def over(cls, spans: Iterable["Span"]) -> "Span | None":
        """The span of them all, or None if they hold no value."""
        if not (known := [span for span in spans if not math.isnan(span.low)]):
            return None
        floats, whole, low, high, inner_low, inner_high = zip(*known, strict=True)
        return cls(any(floats), all(whole), min(low), max(high), min(inner_low), max(inner_high))


class Scale(NamedTuple):
    """The values that become levels 0 and 255."""

    black: float
    white: float

    def levels(self, values: Shaped[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
        """Values beyond the scale are clipped, and NaN is black."""
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = values - np.float64(self.black) if self.black else values
            scaled = shifted * np.float32(255 / (self.white - self.black))
        np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
        return np.rint(scaled, out=scaled).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class Tone:
    """What was chosen for a data set. 8-bit images, and files that declare a depth, need no scale.

    Attributes:
        integers, floats: The scale of each type of value that the training images had. They are
            one scale, unless the floats run from 0 to 1.
        backdrop: The grey level behind transparency.
        per_file: Read as version 0.2.0 did, for the runs and weights that it stored.
    """

    integers: Scale | None = None
    floats: Scale | None = None
    backdrop: int = WHITE
    per_file: bool = False

    @classmethod
    def fitting(cls, spans: Sequence[Span], backdrop: int = WHITE) -> "Tone":
        """The tone for training images with these spans."""
        integers, floats = ([s for s in spans if s.floats == kind] for kind in (False, True))
        of_integers, of_floats = _fitted(integers), _fitted(floats)
        if of_integers and of_floats and of_floats.white > _OVERSHOOT:
            of_integers = of_floats = _fitted(spans)
        return cls(of_integers, of_floats, backdrop)

    def scale_for(self, span: Span | None) -> Scale:
        """The data set's scale. Values of a kind that it lacked get the usual one that fits."""
        if span is None:
            return Scale(0, 1)
        fractions = span.floats and span.inner_high <= _OVERSHOOT
        if self.floats and span.floats and not (span.whole and span.high > 2 > self.floats.white):
            return self.floats
        shared = self.integers or self.floats
        if shared and shared.white > _OVERSHOOT and not fractions:
            return shared
        whites = (1,) if fractions else (255, 4095, 65535)
        white = next((w for w in whites if span.inner_high <= w * _OVERSHOOT), span.high)
        return Scale(span.low if span.inner_low < white * (1 - _OVERSHOOT) else 0, white)

    def notes(self) -> Iterator[str]:
        for scale in dict.fromkeys([self.integers, self.floats]):
            if scale:
                yield (
                    f"Images that are not 8-bit share one scale: {scale.black:g} is black and "
                    f"{scale.white:g} is white. Values beyond those are clipped."
                )
        if self.backdrop != WHITE:
            colour = "black" if self.backdrop == BLACK else "grey"
            yield f"Transparency is shown as {colour}, as some images would vanish on white."


def backdrop_for(faint_on_white: bool, faint_on_black: bool) -> int:
    """A backdrop on which every image can be seen."""
    return WHITE if not faint_on_white else GREY if faint_on_black else BLACK


def _fitted(spans: Sequence[Span]) -> Scale | None:
    """A usual scale if the values nearly fill one, and otherwise their own range."""
    if (span := Span.over(spans)) is None:
        return None
    low, high = _without_outliers(span, spans)
    if span.whole and low >= 0 and high <= 255 and not (span.floats and high <= 1):
        return Scale(0, 255)
    if low < high * (1 - _OVERSHOOT) or (high > 255 and 0.75 * high < low < high):
        return Scale(low, high if high > low else 0)  # Signed values, or ones far from zero.
    usual = (w for w, least in _USUAL_WHITES.items() if least * w <= high <= w * _OVERSHOOT)
    return Scale(0, next(usual, high or 1))


def _without_outliers(span: Span, spans: Sequence[Span]) -> tuple[float, float]:
    """A few stray pixels in a few images, or saturated ones in any, must not darken all."""
    margin, few = (span.inner_high - span.inner_low) / 4, max(1, len(spans) // 10)
    below = sum(one.low < span.inner_low - margin for one in spans)
    above = sum(one.high > span.inner_high + margin for one in spans)
    stray_low = margin and 0 < below <= few and span.low < 0
    stray_high = margin and above and (above <= few or span.high == 65535)
    return span.inner_low if stray_low else span.low, span.inner_high if stray_high else span.high
