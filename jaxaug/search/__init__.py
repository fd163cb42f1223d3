"""The searches, by name, and the way to add one."""

from jaxaug.errors import InputError, lookup
from jaxaug.schema import Record
from jaxaug.search.base import Outcome, RoundRunner, Search, Task
from jaxaug.search.ohl import Ohl
from jaxaug.search.plain import Plain

__all__ = ["Outcome", "Record", "RoundRunner", "Search", "Task", "get", "names", "register"]

_BUILT_IN: dict[str, type[Search]] = {"none": Plain, "ohl": Ohl}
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
