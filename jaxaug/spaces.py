"""The named spaces, and the way to add one. docs/policies.md tabulates them."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

from jaxaug.errors import InputError, lookup
from jaxaug.spec.space import Scale, Space, Stairs

__all__ = ["Scale", "Space", "get", "names", "register"]

_SPACES: dict[str, Space] = {}
_ENHANCEMENTS = ("color", "contrast", "brightness", "sharpness")
_Formula = Callable[[float], float] | Stairs


def register(space: Space) -> Space:
    """Makes a space available by its name, in configs too.

    Example:
        >>> scales = [jaxaug.spaces.Scale("rotate", (5, 15)), jaxaug.spaces.Scale("identity")]
        >>> space = jaxaug.spaces.register(jaxaug.spaces.Space("gentle", scales))
    """
    if space.name in _PUBLISHED:
        raise InputError(f"The space {space.name!r} is built in; give yours another name.")
    _SPACES[space.name] = space
    return space


def get(space: str | Space) -> Space:
    """The space of that name. A `Space` is returned as it is.

    Example:
        >>> len(jaxaug.spaces.get("ohl").elements())
        36
    """
    return space if isinstance(space, Space) else lookup(_PUBLISHED | _SPACES, space, "space")


def is_built_in(name: str) -> bool:
    return name not in _SPACES


def names() -> list[str]:
    """Every space, published or registered.

    Example:
        >>> "ohl" in jaxaug.spaces.names()
        True
    """
    return [*_PUBLISHED, *_SPACES]


class _Levels:
    """Builds scales from `stairs`, or from straight lines in f, the level over `denominator`."""

    def __init__(self, count: int, denominator: int) -> None:
        self._levels, self._denominator = range(count), denominator

    def __call__(self, op: str, formula: _Formula, **rule: Any) -> Scale:
        if isinstance(formula, Stairs):
            return Scale(op, tuple(map(formula, self._levels)), **rule, formula=formula)
        fractions = (level / self._denominator for level in self._levels)
        return Scale(op, tuple(round(formula(f), 9) for f in fractions), **rule)

    def stairs(self, count: int, **shape: Any) -> Stairs:
        """⌊count × f⌋, unless `shape` sets other fields of `Stairs`."""
        return Stairs(count, self._denominator, **shape)

    def torchvisions_tables(self, bits: int) -> list[Scale]:
        """Posterize takes up to `bits` away."""
        kept = self.stairs(bits, start=8, step=-1, rounding="nearest")
        return self.tables(kept, lambda f: 255 * (1 - f))

    def warps(self, shear: float, shift: _Formula, unit: str, degrees: float) -> list[Scale]:
        return [
            *(self(op, lambda f: shear * f, sign="random") for op in ("shear_x", "shear_y")),
            *(self(op, shift, sign="random", unit=unit) for op in ("translate_x", "translate_y")),
            self("rotate", lambda f: degrees * f, sign="random"),
        ]

    def either_way(self, most: float) -> list[Scale]:
        return [self(op, lambda f: most * f, sign="around_one") for op in _ENHANCEMENTS]

    def rising(self) -> list[Scale]:
        """Factors from 0.1 to 1.9, so that the middle level is the mildest."""
        return [self(op, lambda f: 0.1 + 1.8 * f) for op in _ENHANCEMENTS]

    def tables(self, bits: _Formula, threshold: _Formula) -> list[Scale]:
        return [self("posterize", bits), self("solarize", threshold), *_plain(*_AUTOMATIC)]


_AUTOMATIC = ("autocontrast", "equalize")


def _plain(*ops: str) -> list[Scale]:
    return [Scale(op) for op in ops]


def _ohl(name: str, colours: list[Scale], bits: tuple, thresholds: tuple) -> Space:
    scales = [
        *(Scale(op, (0.1, 0.2, 0.3), "random") for op in ("shear_x", "shear_y")),
        *(Scale(op, (0.15, 0.3, 0.45), "random", "side") for op in ("translate_x", "translate_y")),
        Scale("rotate", (10, 20, 30), "random"),
        *colours,
        Scale("posterize", bits),
        Scale("solarize", thresholds),
        *_plain(*_AUTOMATIC, "invert"),
    ]
    return Space(name, tuple(scales))


def _torchvision(name: str, count: int, other: str, fill: int = 0) -> Space:
    at = _Levels(count, count - 1)
    scales = [
        *at.warps(0.3, lambda f: 150 / 331 * f, "side_truncated", 30),
        *at.either_way(0.9),
        *at.torchvisions_tables(4),
        Scale(other),
    ]
    return Space(name, tuple(scales), fill)


def _trivial(name: str, shear: float, pixels: int, degrees: int, most: float, bits: int) -> Space:
    at = _Levels(31, 30)
    scales = [
        *at.warps(shear, at.stairs(pixels), "pixels", degrees),
        *at.either_way(most),
        *at.torchvisions_tables(bits),
        Scale("identity"),
    ]
    return Space(name, tuple(scales), fill=0)


def _autoaugment_google() -> Space:
    at = _Levels(10, 10)
    scales = [
        *at.warps(0.3, lambda f: 10 * f, "pixels", 30),
        *at.rising(),
        *at.tables(at.stairs(4, start=4, step=-1), lambda f: 256 * (1 - f)),
        Scale("invert"),
    ]
    return Space("autoaugment_google", tuple(scales), fill=(125, 123, 114))  # CIFAR-10's mean


def _timm(name: str, *, increasing: bool = False, least_bits: int = 0, adds: bool = True) -> Space:
    at = _Levels(11, 10)
    if increasing:
        tables = at.tables(at.stairs(4, start=4, step=-1), at.stairs(256, start=256, step=-1))
    else:
        tables = at.tables(at.stairs(4, start=least_bits), at.stairs(256))
    scales = [
        *at.warps(0.3, lambda f: 0.45 * f, "side", 30),
        *(at.either_way(0.9) if increasing else at.rising()),
        *tables,
        Scale("invert"),
        *([at("solarize_add", at.stairs(110))] if adds else []),
    ]
    return Space(name, tuple(scales), sampling="bilinear")


def _randaugment_google() -> Space:
    """Google's TPU code divides by 10 and is run at levels up to 30."""
    at = _Levels(31, 10)
    scales = [
        *at.warps(0.3, lambda f: 100 * f, "pixels", 30),
        *at.rising(),
        *at.tables(at.stairs(4, most=8), at.stairs(256, most=256)),
        Scale("invert"),
        at("solarize_add", at.stairs(110, most=255)),
        at("cutout", at.stairs(40, step=2)),
    ]
    return Space("randaugment_google", tuple(scales))


def _with(name: str, space: Space, **most: tuple[float, str | None]) -> Space:
    """`space` with more ops, each rising from 0 to its most, in its unit."""
    at = _Levels(10, 9)
    extra = [
        at(op, functools.partial(operator.mul, top), unit=unit) for op, (top, unit) in most.items()
    ]
    return dataclasses.replace(space, name=name, scales=(*space.scales, *extra))


_OHL = _ohl(
    "ohl",
    [Scale("color", (0.3, 0.6, 0.9)), *(Scale(op, (1.3, 1.6, 1.9)) for op in _ENHANCEMENTS[1:])],
    bits=(4, 5, 6),
    thresholds=(26, 102, 179),
)

_PUBLISHED = {
    space.name: space
    for space in (
        _OHL,
        Space(
            "ohl_extended",
            (
                *_OHL.scales,
                *_plain("identity", "flip_left_right", "flip_up_down"),
                Scale("cutout", (0.125, 0.25, 0.5), unit="side"),
            ),
        ),
        _ohl(
            "ohl_aws",
            [Scale(op, (0.3, 0.6, 0.9), "around_one") for op in _ENHANCEMENTS],
            bits=(7, 5, 4),
            thresholds=(170.7, 85.3, 0),
        ),
        _torchvision("autoaugment", 10, "invert"),
        _with(
            "autoaugment_search",
            _torchvision("autoaugment", 10, "invert", fill=128),
            cutout=(60 / 331, "side"),
            sample_pairing=(0.4, None),
        ),
        _autoaugment_google(),
        _with("pba", _autoaugment_google(), cutout=(18, "pixels")),
        _timm("autoaugment_timm", least_bits=4, adds=False),
        _torchvision("randaugment", 31, "identity"),
        _randaugment_google(),
        _timm("randaugment_timm"),
        _timm("randaugment_timm_increasing", increasing=True),
        _trivial("trivialaugment_standard", shear=0.3, pixels=10, degrees=30, most=0.9, bits=4),
        _trivial("trivialaugment_wide", shear=0.99, pixels=32, degrees=135, most=0.99, bits=6),
    )
}
