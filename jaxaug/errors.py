"""The errors that a user can mend. The command line prints these without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class JaxaugError(Exception):
    """A fault whose message says what to do about it.

    Example:
        >>> issubclass(jaxaug.InputError, jaxaug.JaxaugError)
        True
    """


class InputError(JaxaugError, ValueError):
    """A config, policy, data set or argument that cannot be used.

    Example:
        >>> try:
        ...     jaxaug.ops.posterize(images, 9)
        ... except jaxaug.InputError:
        ...     print("Refused")
        Refused
    """


class BusyError(InputError):
    """A directory that another process is using."""


class RunError(JaxaugError, RuntimeError):
    """A run that started and could not go on: it diverged, or memory or disk ran out.

    Example:
        >>> issubclass(jaxaug.RunError, RuntimeError)
        True
    """


class Terminated(SystemExit):
    """SIGTERM. Uncaught, it ends the process with the status that a shell would report."""

    def __init__(self) -> None:
        super().__init__(143)


def suggest(name: object, known: Iterable[str]) -> str:
    """Ends a sentence about an unknown name with the closest known one, or with all of them."""
    known = sorted(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."


def lookup(table: Mapping[str, T], name: str, what: str) -> T:
    """Returns `table[name]`, or says that `name` is not a known `what`."""
    if name not in table:
        raise InputError(f"Unknown {what} {name!r}; {suggest(name, table)}")
    return table[name]
