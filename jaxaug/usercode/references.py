"""A stored config holds text, so it names code by a reference, which always has a colon.

"package.module:name" and "file.py:name" are import paths. An object that was given from Python is
"module:name#1a2b3c4d", which ends with a digest of its content and is known only to this process.
"""

import dataclasses
import functools
import hashlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from jaxaug.errors import InputError
from jaxaug.usercode.fingerprints import fingerprint

_KNOWN: dict[str, Any] = {}
_DIGEST = re.compile(r"#[0-9a-f]{8}\b")


@dataclasses.dataclass(frozen=True)
class Pinned:
    """Code as a key of compiled programs. It is unequal once a value that it reads changes."""

    code: Any = dataclasses.field(compare=False)
    version: tuple[int, str]

    @classmethod
    def of(cls, code: Any) -> "Pinned":
        return cls(code, (id(code), _digest(code)))


def is_code(value: Any) -> bool:
    """A function, a class, or an object such as an Optax transformation or an estimator."""
    if isinstance(value, str | int | float | None):
        return False
    return callable(value) or hasattr(value, "gradient") or {"init", "update"} <= set(dir(value))


def is_reference(name: Any) -> bool:
    return isinstance(name, str) and ":" in name


def name_of(code: Any) -> str:
    """A reference by which `find` gives this very object."""
    inner = code.func if isinstance(code, functools.partial) else code
    named = inner if hasattr(inner, "__qualname__") else type(inner)
    _KNOWN[name := f"{named.__module__}:{named.__qualname__}#{_digest(code)}"] = code
    return name


def plain(value: Any) -> Any:
    """A config's value without the digests of its references."""
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    return _DIGEST.sub("", value) if is_reference(value) else value


def needs_import(name: str) -> bool:
    """Whether `find` would run code that this process has not run yet."""
    return is_reference(name) and name not in _KNOWN


def find(reference: str, what: str) -> Any:
    """The code that a reference names. `what` is what to call it in a message."""
    if _DIGEST.search(reference):
        if reference not in _KNOWN:
            raise InputError(f"The {what} {reference!r} was given from Python; give it again.")
        return _KNOWN[reference]
    source, _, name = reference.rpartition(":")
    file = Path(source).expanduser().absolute() if source.endswith(".py") else None
    sys.path.append(folder := str(file.parent if file else Path.cwd()))
    try:
        found = _run(file, file.read_bytes())[name] if file else pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, KeyError, OSError, ValueError) as error:
        raise InputError(f"Cannot import the {what} {reference!r}: {error!r}.") from None
    finally:
        sys.path.remove(folder)
    if not is_code(found):
        raise InputError(f"The {what} {reference!r} is not a class or a function.")
    _KNOWN[reference] = found
    return found


@functools.cache
def _run(file: Path, content: bytes) -> dict[str, Any]:
    """A file is run again only if its content has changed."""
    return runpy.run_path(str(file))


def _digest(code: Any) -> str:
    return hashlib.sha256(repr(fingerprint(code)).encode()).hexdigest()[:8]
