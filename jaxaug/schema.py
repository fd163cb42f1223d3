"""Checks plain data against a typed record, and names the field that is wrong."""

import re
import sys
from typing import Annotated, Any, TypeVar

import msgspec

from jaxaug.errors import InputError

T = TypeVar("T")

# The upper bounds refuse infinity; any bound refuses NaN.
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Typed, immutable fields. An unknown field is an error."""


def parse(data: Any, kind: type[T], where: str = "", *, lenient: bool = False) -> T:
    """Builds a `kind` from dicts, lists and scalars. `where` is the path that leads to them.

    If `lenient`, text such as "0.1" or "true" is read as the field's type.
    """
    try:
        return msgspec.convert(
            msgspec.to_builtins(data, enc_hook=_to_builtin), kind, strict=not lenient
        )
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.rstrip("`")
        field = (where + path).lstrip(".")
        raise InputError(f"{field}{': ' if field else ''}{_reword(problem, data, path)}.") from None


def _to_builtin(value: Any) -> Any:
    """Lets NumPy and JAX numbers stand for Python's, and paths for text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _reword(problem: str, data: Any, path: str) -> str:
    problem = problem[0].lower() + problem[1:].replace("`", "")
    if "enum" in problem or "field" in problem:
        return problem.replace("object contains ", "").replace("object ", "").replace("enum ", "")
    data = msgspec.to_builtins(data, enc_hook=_to_builtin)
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        data = data[name or int(index)]
    expected = re.sub(r"float [<>]= -?1\.79\S+", "a finite number", problem.split(", got")[0])
    return f"{expected}, got {data!r:.60}"
