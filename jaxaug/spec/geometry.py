"""A policy's one warp: the steps that it may hold, and the matrix that they make together.

The JAX executor and the Pillow transform both take their matrix from here.
"""

import math
from collections.abc import Iterable
from typing import Any

from jaxaug.spec.units import MAX_SIDE, QUANTITIES, Quantity

PARTS: dict[str, Quantity | None] = {
    "flip_left_right": None,
    "flip_up_down": None,
    "rotate": QUANTITIES["rotate"],
    "zoom": Quantity("factor", 0.25, 4),
    "aspect": Quantity("factor", 0.5, 2),
    "shear_x": Quantity("coefficient", -1, 1),
    "shear_y": Quantity("coefficient", -1, 1),
    "translate_x": Quantity("pixels", -MAX_SIDE, MAX_SIDE, "width"),
    "translate_y": Quantity("pixels", -MAX_SIDE, MAX_SIDE, "height"),
}
"""All work about the image's centre. `aspect` multiplies width ÷ height and keeps the area."""


def neutral(op: str) -> float:
    """The value at which a part changes nothing. A flip that is made has the value 1."""
    return float(op in ("zoom", "aspect"))


def matrix(parts: Iterable[tuple[str, Any]], height: int, width: int, xp: Any = math) -> list[Any]:
    """Pillow's six affine coefficients, for (op, value) pairs in the order in which they act.

    `xp` is `math`, or `jax.numpy` for values that are arrays.
    """
    rows = [(1.0, 0.0, 0.0), (0.0, 1.0, 0.0)]  # From a point of the result to its source.
    for op, value in parts:
        rows = [_followed_by(op, value, *row, xp) for row in rows]
    x, y = width / 2, height / 2
    (a, b, c), (d, e, f) = rows
    return [a, b, c + x - a * x - b * y, d, e, f + y - d * x - e * y]


def _followed_by(op: str, value: Any, x: Any, y: Any, shift: Any, xp: Any) -> Any:
    """One row of the matrix, after one more part."""
    match op:
        case "flip_left_right":
            return x * (1 - 2 * value), y, shift
        case "flip_up_down":
            return x, y * (1 - 2 * value), shift
        case "rotate":
            cos, sin = xp.cos(xp.radians(value)), xp.sin(xp.radians(value))
            return x * cos + y * sin, y * cos - x * sin, shift
        case "zoom":
            return x / value, y / value, shift
        case "aspect":
            return x / xp.sqrt(value), y * xp.sqrt(value), shift
        case "shear_x":
            return x, y + x * value, shift
        case "shear_y":
            return x + y * value, y, shift
    return x, y, shift + (x if op == "translate_x" else y) * value


def mirrored(index: Any, side: int) -> Any:
    """The pixel that a reflected border shows at an index, as in `numpy.pad(mode="reflect")`."""
    return side - 1 - abs(index % max(2 * side - 2, 1) - (side - 1))
