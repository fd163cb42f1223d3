"""The factors of the default search: what each does at full strength, and where in a policy."""

from typing import Literal, NamedTuple

from jaxaug.spec.policy import Sign


class Factor(NamedTuple):
    """One kind of change, whose strength from 0 to 1 is learned.

    Attributes:
        words: What the report calls it.
        span: How far from `rest` the magnitude reaches at full strength. `None` has no magnitude.
        place: Where it has steps of its own, if anywhere but in the TrivialAugment draw.
        chance: Of each of those steps, when the model memorises much.
        is_heavy: Whether those steps, like the draw, wait until the model memorises much.
        in_draw: Whether the TrivialAugment draw has it too. Its geometry is left to the warp.
        least: The share of the reach at which its magnitudes start.
        leeway: Multiplies its first strength and its tolerance. A net is quick to learn a shift.
    """

    name: str
    words: str
    ops: tuple[str, ...]
    span: float | None = None
    sign: Sign = "fixed"
    unit: str | None = None
    rest: float = 0.0
    place: Literal["warp", "then"] | None = None
    chance: float = 0.5
    is_heavy: bool = False
    in_draw: bool = False
    least: float = 0.0
    leeway: float = 1.0


def _warp(name: str, words: str, ops: str, span: float | None = None, **rest: object) -> Factor:
    own = {"place": "warp", "sign": "fixed" if span is None else "random"} | rest
    return Factor(name, words, tuple(ops.split()), span, **own)  # type: ignore[arg-type]


def _tone(name: str, words: str, span: float | None = None, **rest: object) -> Factor:
    return Factor(name, words, (name,), span, **{"in_draw": True} | rest)  # type: ignore[arg-type]


SYMMETRIES = (
    _warp("flip_left_right", "left-right flips", "flip_left_right"),
    _warp("flip_up_down", "upside-down flips", "flip_up_down"),
    _warp("quarter_turn", "quarter turns", "rotate", 0, rest=90),
)
"""These are all or nothing: at full strength, half of the images get them."""

FACTORS = (
    *SYMMETRIES,
    _warp("zoom", "zoom", "zoom", 0.5, sign="around_one"),
    _warp("aspect", "stretching", "aspect", 0.5, sign="around_one"),
    _warp("shear", "shear", "shear_x shear_y", 0.6, chance=0.25),
    _warp("rotate", "rotation", "rotate", 60),
    _warp(
        "shift", "shifts", "translate_x translate_y", 0.2, unit="side_truncated", chance=1, leeway=2
    ),
    _tone("brightness", "brightness", 0.9, sign="around_one", place="then"),
    _tone("contrast", "contrast", 0.9, sign="around_one", place="then"),
    _tone("color", "colour", 0.9, sign="around_one", place="then"),
    _tone("sharpness", "sharpness", 0.9, sign="around_one"),
    _tone("posterize", "posterizing", -5, rest=8),
    _tone("solarize", "solarizing", -200, rest=256),
    _tone("autocontrast", "autocontrast"),
    _tone("equalize", "equalizing"),
    Factor("blur", "blur", ("blur",), 2, rest=0.1, place="then", chance=0.1, is_heavy=True),
    Factor(
        "cutout",
        "Cutout",
        ("cutout",),
        0.7,
        unit="side",
        place="then",
        chance=1,
        is_heavy=True,
        least=0.5,
    ),
)
NAMES = tuple(factor.name for factor in FACTORS)
