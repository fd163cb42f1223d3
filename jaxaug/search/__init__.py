"""The searches, by name, and the way to add one."""

from typing import Any

from jaxaug.errors import InputError, lookup
from jaxaug.schema import Record
from jaxaug.search.autoaugment import AutoAugment
from jaxaug.search.children import ChildOptions, Children
from jaxaug.search.factors import Factors
from jaxaug.search.fast_autoaugment import FastAutoAugment
from jaxaug.search.ohl import Ohl
from jaxaug.search.pba import Pba
from jaxaug.search.plain import Plain
from jaxaug.search.protocol import Control, Outcome, Search, Workload
from jaxaug.search.randaugment import RandAugment
from jaxaug.search.rounds import RoundRunner
from jaxaug.search.task import Task

__all__ = [
    "AutoAugment",
    "ChildOptions",
    "Children",
    "Control",
    "Factors",
    "FastAutoAugment",
    "Ohl",
    "Outcome",
    "Pba",
    "RandAugment",
    "Record",
    "RoundRunner",
    "Search",
    "Task",
    "Workload",
    "get",
    "names",
    "register",
]

UNNAMED = ("factors", "ohl")
"""A config that names no search gets the first of these that has every field that it sets. Their
`when_named` does not apply then."""

_BUILT_IN: dict[str, type[Search]] = {
    "none": Plain,
    "factors": Factors,
    "ohl": Ohl,
    "autoaugment": AutoAugment,
    "fast_autoaugment": FastAutoAugment,
    "pba": Pba,
    "randaugment": RandAugment,
}
_REGISTERED: dict[str, type[Search]] = {}


def register(name: str, search: type[Any]) -> None:
    """Adds a search for `config.search.name`. Its `Options` become fields of `config.search`.

    Example:
        >>> class Mine(jaxaug.search.Ohl):
        ...     def findings(self, state):
        ...         return ["This sentence goes in the report."]
        >>> jaxaug.search.register("mine", Mine)
    """
    if name in _BUILT_IN:
        raise InputError(f"The search {name!r} is built in; give yours another name.")
    if not issubclass(search, Search):
        search = type(search.__name__, (search, Search), {"__module__": search.__module__})
    _REGISTERED[name] = search


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def get(name: str) -> type[Search]:
    """The class of the search of that name.

    Example:
        >>> jaxaug.search.get("ohl") is jaxaug.search.Ohl
        True
    """
    return lookup(_BUILT_IN | _REGISTERED, name, "search")


def names() -> list[str]:
    """Every search, built in or registered.

    Example:
        >>> "pba" in jaxaug.search.names()
        True
    """
    return [*_BUILT_IN, *_REGISTERED]
