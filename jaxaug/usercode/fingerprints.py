"""What a user's code does, as digests, so that a run notices when it has been redefined.

The walk takes in a function's bytecode and everything that it can read: its defaults, its closure
and the globals that it names. Comments, docstrings, line numbers and file names do not count.
Installed libraries count by name, and by the values that their closures hold.

Bytecode differs between versions of Python, and a library's closures between its versions. Each
therefore has a digest of its own, which is compared only if both sides have that version.
"""

import collections
import dataclasses
import dis
import functools
import hashlib
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Fingerprint = dict[str, str]

_VALUES, _BYTECODE = "values", str(sys.implementation.cache_tag)
_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
_OURS_TO_NAME = ("jax", "jaxlib", "flax", "optax", "numpy", "jaxaug")
_METHODS = ("__init__", "__post_init__", "__call__")
_ADDED_BY_FLAX = ("name", "parent", "scope")


def fingerprint(code: Any) -> Fingerprint:
    walk = _Walk(_package(code.func if isinstance(code, functools.partial) else code))
    walk.visit(code, _VALUES)
    return {part: digest.hexdigest()[:16] for part, digest in sorted(walk.digests.items())}


def agree(first: Fingerprint, second: Fingerprint) -> bool:
    return all(first[part] == second[part] for part in first.keys() & second.keys())


def _package(thing: Any) -> str:
    name = (
        thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", "")
    )
    return str(name).partition(".")[0]


class _Walk:
    def __init__(self, own_package: str) -> None:
        self.digests: dict[str, Any] = collections.defaultdict(hashlib.sha256)
        self._own = None if own_package in _OURS_TO_NAME else own_package
        self._open: list[Any] = []

    def visit(self, thing: Any, part: str) -> None:
        if any(thing is other for other in self._open):
            return
        self._open.append(thing)
        for item in self._content(thing, part):
            if isinstance(item, str | bytes | int | float | None):
                self.digests[part].update(repr(item).encode() + b",")
            else:
                self.visit(item, part)
        self._open.pop()

    def _content(self, thing: Any, part: str) -> Iterator[Any]:
        if isinstance(thing, str | bytes | int | float | None):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from (len(thing), *thing)
        elif isinstance(thing, set | frozenset):
            yield sorted(map(repr, thing))
        elif isinstance(thing, Mapping):
            yield sorted(thing.items(), key=lambda item: repr(item[0]))
        elif isinstance(thing, types.ModuleType):
            yield thing.__name__
        elif isinstance(thing, type):
            yield from self._class(thing)
        elif isinstance(thing, functools.partial):
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, types.MethodType):
            yield from (thing.__func__, thing.__self__)
        elif isinstance(thing, property):
            yield thing.fget
        elif hasattr(thing, "__wrapped__") and not self._is_users_function(thing):
            yield thing.__wrapped__  # Such as `jax.jit`'s, or a method that Flax has wrapped.
        elif isinstance(thing, types.FunctionType):
            yield from self._function(thing, part)
        else:
            yield from self._object(thing)

    def _function(self, function: types.FunctionType, part: str) -> Iterator[Any]:
        cells = [_held(cell) for cell in function.__closure__ or ()]
        given = (function.__defaults__, function.__kwdefaults__)
        if not self._is_users_function(function):
            yield function.__name__
            package = sys.modules.get(_package(function))
            if cells:
                self.visit(cells, f"{_package(function)}-{getattr(package, '__version__', '')}")
            return
        steps = list(_instructions(function.__code__))
        self.visit([(step.opname, _argument(step)) for step in steps], _BYTECODE)
        names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        attributes = {step.argval for step in steps if step.opcode in dis.hasname}
        yield from (given, cells)
        for name in sorted(names & function.__globals__.keys()):
            yield (value := function.__globals__[name])
            if isinstance(value, types.ModuleType) and self._is_users(value):
                yield [vars(value)[own] for own in sorted(attributes & vars(value).keys())]

    def _class(self, kind: type) -> Iterator[Any]:
        if not self._is_users(kind):
            yield kind.__name__
            return
        inherited = [base for base in kind.__mro__ if not self._is_users(base)]
        generated = ("__init__",) if "__dataclass_fields__" in vars(kind) else ()
        for name, member in sorted(vars(kind).items()):
            if name.startswith("__") and (name not in _METHODS or name in generated):
                continue
            # Libraries put members of their own in a class, which differ between their versions.
            maybe_theirs = name.startswith("_") or name in _ADDED_BY_FLAX
            maybe_theirs |= any(
                hasattr(base, name) for base in inherited if _package(base) == "flax"
            )
            if not maybe_theirs or self._is_users_function(_unwrapped(member)):
                yield from (name, member)
        yield [base for base in kind.__bases__ if self._is_users(base)]

    def _object(self, thing: Any) -> Iterator[Any]:
        if hasattr(thing, "__array__") and hasattr(thing, "dtype"):
            try:
                array = np.asarray(thing)
                yield from (array.shape, hashlib.sha256(array.tobytes()).digest())
            except TypeError:  # A random key, or a tracer that was left behind.
                yield repr(thing) if "key" in str(thing.dtype) else None
        elif dataclasses.is_dataclass(thing):
            names = (field.name for field in dataclasses.fields(thing))
            yield type(thing)
            yield {name: getattr(thing, name) for name in names if name not in _ADDED_BY_FLAX}
        elif hasattr(thing, "__dict__") and (
            self._is_users(type(thing)) or hasattr(thing, "gradient")
        ):
            yield from (type(thing), vars(thing))
        else:
            yield re.sub(r"0x[0-9a-f]+", "", repr(thing))

    def _is_users(self, thing: type | types.ModuleType) -> bool:
        package = _package(thing)
        if package in _OURS_TO_NAME or package in sys.stdlib_module_names - {"__main__"}:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._own or not _is_installed(file)

    def _is_users_function(self, thing: Any) -> bool:
        if not isinstance(thing, types.FunctionType):
            return False
        home = str(thing.__globals__.get("__name__")).partition(".")[0]
        return home == self._own or not _is_installed(thing.__code__.co_filename)


def _is_installed(file: str) -> bool:
    in_a_library = file.startswith(tuple(folder + os.sep for folder in _LIBRARIES))
    return in_a_library or bool(re.search(r"(site|dist)-packages|^<frozen", file))


def _unwrapped(member: Any) -> Any:
    return _unwrapped(member.__wrapped__) if hasattr(member, "__wrapped__") else member


def _held(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Its variable has no value yet.
        return None


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Of a function and of those inside it."""
    for step in dis.get_instructions(code):
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)


def _argument(step: dis.Instruction) -> Any:
    return None if isinstance(step.argval, types.CodeType) else step.argval
