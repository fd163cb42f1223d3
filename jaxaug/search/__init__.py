"""The searches, by name, and the way to add one."""

from typing import Any

from jaxaug.errors import InputError, lookup
from jaxaug.schema import Record
from jaxaug.search.autoaugment import AutoAugment
from jaxaug.search.base import Outcome, RoundRunner, Search, Task, Workload
from jaxaug.search.children import ChildOptions, Children
from jaxaug.search.fast_autoaugment import FastAutoAugment
from jaxaug.search.ohl import Ohl
from jaxaug.search.pba import Pba
from jaxaug.search.plain import Plain
from jaxaug.search.randaugment import RandAugment

__all__ = [
    "ChildOptions",
    "Children",
    "Outcome",
    "Record",
    "RoundRunner",
    "Search",
    "Task",
    "Workload",
    "get",
    "names",
    "register",
]

_BUILT_IN: dict[str, Any] = {
    "none": Plain,
    "ohl": Ohl,
    "autoaugment": AutoAugment,
    "fast_autoaugment": FastAutoAugment,
    "pba": Pba,
    "randaugment": RandAugment,
}
_REGISTERED: dict[str, type[Search]] = {}


def register(name: str, search: type[Search]) -> None:
    """Adds a search for `config.search.name`. Its `Options` become fields of `config.search`."""
    if name in _BUILT_IN:
        raise InputError(f"The search {name!r} is built in; give yours another name.")
    _REGISTERED[name] = search


def get(name: str) -> type[Search]:
    return lookup(_BUILT_IN | _REGISTERED, name, "search")


def names() -> list[str]:
    return [*_BUILT_IN, *_REGISTERED]
