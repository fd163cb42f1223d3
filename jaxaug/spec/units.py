"""What each built-in op's value means, and the values that it may take."""

import math
from typing import NamedTuple

from jaxaug.errors import InputError

MAX_SIDE = 8192
"""The longest image side. Warps work in 16.16 fixed point, which must hold every coordinate."""

MAX_BLUR = 3.0
BLUR_RADIUS = 9
ELASTIC_SIGMA = 4.0

LENGTH_UNITS = ("pixels", "side", "side_truncated")
"""A length is in pixels, or a fraction of the side, optionally truncated to whole pixels."""

WARP = "warp."
"""In a list of drawn ops, this starts the name of each part of a policy's one warp."""

TRUNCATION_SLACK = 1e-3
"""Keeps a product such as 150/331 × 331 from being truncated to 149 by rounding error."""


class Quantity(NamedTuple):
    unit: str
    low: float = -math.inf
    high: float = math.inf
    side: str | None = None
    """For a length, the side that a fraction refers to: "width", "height" or "shorter"."""


_FACTOR = Quantity("factor", 0, 100)

QUANTITIES: dict[str, Quantity | None] = {
    "identity": None,
    "shear_x": Quantity("coefficient"),
    "shear_y": Quantity("coefficient"),
    "translate_x": Quantity("pixels", side="width"),
    "translate_y": Quantity("pixels", side="height"),
    "rotate": Quantity("degrees"),
    "flip_left_right": None,
    "flip_up_down": None,
    "color": _FACTOR,
    "contrast": _FACTOR,
    "brightness": _FACTOR,
    "sharpness": _FACTOR,
    "posterize": Quantity("bits", 0, 8),
    "solarize": Quantity("threshold", 0, 256),
    "solarize_add": Quantity("levels", -255, 255),
    "autocontrast": None,
    "equalize": None,
    "invert": None,
    "cutout": Quantity("pixels", 0, side="shorter"),
    "sample_pairing": Quantity("weight", 0, 1),
    "hue": Quantity("degrees"),
    "gamma": Quantity("exponent", 0.01, 100),
    "blur": Quantity("sigma", 0, MAX_BLUR),
    "elastic": Quantity("alpha"),
}


def side_length(op: str, height: int, width: int) -> int:
    """The pixels that a fraction of 1 stands for in `op`, or 1 if `op` takes no length."""
    quantity = QUANTITIES.get(op)
    sides = {"width": width, "height": height, "shorter": min(height, width)}
    return sides[quantity.side] if quantity and quantity.side else 1


def check_value(op: str, value: float, quantity: Quantity | None = None) -> None:
    """Refuses a value that has no meaning for `op`, or for another `quantity` of that name."""
    if not math.isfinite(value):
        raise InputError(f"{op} needs a finite value, got {value}")
    quantity = quantity or QUANTITIES.get(op)
    if quantity and not quantity.low <= value <= quantity.high:
        raise InputError(
            f"{op} takes {quantity.unit} from {quantity.low:g} to {quantity.high:g}, got {value:g}"
        )


def caption(op: str, value: float) -> str:
    """A step as people read it, such as "rotate -30°"."""
    op = op.removeprefix(WARP)
    quantity = QUANTITIES.get(op, Quantity(""))
    suffixes = {"degrees": "°", "pixels": " px", "bits": " bits"}
    return f"{op} {value + 0:.3g}{suffixes.get(quantity.unit, '')}" if quantity else op
