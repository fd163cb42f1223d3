"""Checks plain data against a typed record, and names the field that is wrong."""

import re
import sys
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect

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
        text = _reword(problem, msgspec.to_builtins(data, enc_hook=_to_builtin), kind, path)
        raise InputError(f"{field}: {text}" if field else text[0].upper() + text[1:]) from None


def _to_builtin(value: Any) -> Any:
    """Lets NumPy and JAX numbers stand for Python's, and paths for text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _reword(problem: str, data: Any, kind: Any, path: str) -> str:
    problem = problem[0].lower() + problem[1:].replace("`", "")
    info: Any = msgspec.inspect.type_info(kind)
    if "field" in problem:
        return problem.removeprefix("object ").removeprefix("contains ") + "."
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        data = data[name or int(index)]
        info = getattr(info, "types", [info])[0]
        fields = {field.name: field.type for field in getattr(info, "fields", ())}
        info = fields.get(name) or getattr(info, "item_type", None)
    if "enum" in problem:
        allowed = [
            v for option in getattr(info, "types", [info]) for v in getattr(option, "values", ())
        ]
        return f"{data!r} is not one of {', '.join(allowed)}."
    expected = re.sub(r"float <= 1\.79\S+", "a finite number", problem.split(", got")[0])
    return f"{expected}, got {data!r:.60}."
