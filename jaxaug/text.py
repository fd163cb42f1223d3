"""Puts users' names and values into messages."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """A name cannot move the cursor or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(names: Iterable[object], most: int = 8) -> str:
    """Such as `'a', 'b' and 3 more`."""
    shown = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest or "(none)"
