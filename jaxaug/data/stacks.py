"""Arrays of images: their layout, the range of their values, and reading them in chunks."""

import dataclasses
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxaug.data.tone import Scale, Span, Tone
from jaxaug.errors import InputError
from jaxaug.spec.units import MAX_SIDE

_CHUNK = 1 << 18  # Values that are worked on at once.
_NORMALISED = 16  # Signed floats that stay below this were divided by a deviation.


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array in an `.npz` file, which is read only as it is needed."""

    path: Path
    member: str
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype

    @classmethod
    def open(cls, path: Path, member: str) -> "Stored":
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return cls(path, member, *_header(file))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def chunks(self, rows: int) -> Iterator[np.ndarray]:
        size = rows * math.prod(self.shape[1:]) * self.dtype.itemsize
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            _header(file)
            while content := file.read(size):
                yield np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def as_array(images: Any, name: str) -> np.ndarray | Stored:
    """From an array, a list or a torch tensor. `name` is what to call it in a message."""
    if isinstance(images, Stored):
        return images
    if hasattr(images, "detach"):
        images = images.detach().cpu()
        images = images.float() if images.is_floating_point() else images
    try:
        return np.asarray(images)
    except ValueError:
        raise InputError(
            f"{name} has images of several sizes; give a folder, or one size."
        ) from None


def channels_last(images: np.ndarray, name: str, allowed: tuple[int, ...] = (1, 3)) -> np.ndarray:
    """Images as [N, H, W, C], where C is one of `allowed`."""
    x = images[..., None] if images.ndim == 3 else images
    if x.ndim == 4 and x.shape[3] not in allowed and x.shape[1] in allowed:
        x = x.transpose(0, 2, 3, 1)
    if x.ndim != 4 or x.shape[3] not in allowed or not x.size or max(x.shape[1:3]) > MAX_SIDE:
        raise InputError(
            f"{name} must be [N, H, W] or [N, H, W, C], with {' or '.join(map(str, allowed))} "
            f"channels and sides of 1 to {MAX_SIDE}; got {images.shape}."
        )
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, got {x.dtype}.")
    return x


def chunks(images: np.ndarray | Stored) -> Iterator[np.ndarray]:
    """The array a few images at a time."""
    rows = max(1, _CHUNK // max(1, math.prod(images.shape[1:])))
    if isinstance(images, Stored) and not (images.by_columns or images.dtype.hasobject):
        return images.chunks(rows)
    whole = np.asarray(images)
    return (whole[start : start + rows] for start in range(0, len(whole), rows))


def spans_of(images: np.ndarray | Stored, name: str) -> list[Span]:
    """The range of each chunk, or nothing if the type gives the scale. Refuses normalised ones."""
    if images.dtype in (np.uint8, np.bool_):
        return []
    spans = [Span.of(chunk) for chunk in chunks(images)]
    span = Span.over(spans)
    if span is None or _is_normalised(span):
        extent = f"{span.low:.4g} to {span.high:.4g}" if span else "nan to nan"
        raise InputError(
            f"{name} spans {extent}; images are levels, such as 0 to 255, or floats from 0 to 1, "
            "not normalised."
        )
    return spans


def _is_normalised(span: Span) -> bool:
    is_signed = span.low < min(0, -0.05 * span.high)
    return span.floats and is_signed and max(-span.low, span.high) < _NORMALISED


def scale_of(images: np.ndarray | Stored, spans: list[Span], tone: Tone) -> Scale:
    """The one scale for a whole array. Floats may run to 1 or to 255, whichever training's did."""
    if images.dtype == np.uint8:
        return Scale(0, 255)
    span = Span.over(spans)
    scale, own = tone.scale_for(span), Tone().scale_for(span)
    is_other = (
        span
        and {scale, own} == {Scale(0, 1), Scale(0, 255)}
        and not 1.05 < span.inner_high < _NORMALISED
    )
    return own if is_other else scale
