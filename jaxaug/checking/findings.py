"""What a check finds, as lines that are fit to paste into a bug report."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_PATH = re.compile(r"""(?<![\w)])(?:~|[A-Za-z]:)?[/\\][^\s'",;()]+""")
_MOST_ERROR_LETTERS = 400


class Finding(NamedTuple):
    subject: str
    text: str
    right: bool | None = None
    """`None` for a fact or a measurement, which is neither right nor wrong."""

    def __str__(self) -> str:
        mark = {True: "ok", False: "WRONG", None: ""}[self.right]
        return f"{mark:<6}{self.subject:<14}{without_paths(self.text)}"


def without_paths(text: str) -> str:
    home = Path.home()  # First, as a user's name may have a space in it.
    return _PATH.sub("<path>", text.replace(str(home), "/home") if home.name else text)


def despite_errors(subject: str, part: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """A part's findings. An error is one more, so that the parts after it still run."""
    try:
        yield from part()
    except Exception as error:  # A driver or a compiler can raise anything.
        text = textwrap.shorten(f"{type(error).__name__}: {error}", _MOST_ERROR_LETTERS)
        yield Finding(subject, text, right=False)
