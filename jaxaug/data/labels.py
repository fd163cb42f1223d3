"""Which labels are one class, which are no class at all, and which look like several."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping

from jaxaug.text import quoted

# As spreadsheets, R, pandas and SQL write a missing value. "none" and "na" are often real classes.
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"}
_MISSING |= {"#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"}
_FULL_WIDTH = {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}  # As East Asian keyboards type.
UNLABELLED = re.compile(r"unlabell?ed", re.IGNORECASE)


def canonical(name: str) -> str:
    """One spelling for the forms in which macOS and other systems store the same letters."""
    return unicodedata.normalize("NFC", name)


def missing_among(labels: Collection[str], classes: Collection[str] = ()) -> set[str]:
    """Those of a table's or an array's distinct labels that mean "not labelled".

    -1 is one, unless it is needed as the second class, as in -1 and 1, or is among other negatives.
    None of a model's `classes` is one.
    """
    missing = {x for x in labels if x.strip() in _MISSING or UNLABELLED.fullmatch(x)}
    others = {*labels, *classes} - missing - {"-1"}
    if "-1" in labels and len(others) > 1 and not any(x.startswith("-") for x in others):
        missing.add("-1")
    return missing - set(classes)


def class_of(training: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
    """Each label's class: the commonest spelling, in training, of those that differ only in case
    or spaces. One of the `others` that matches no training label keeps its own spelling.
    """
    counts = collections.Counter(training)
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda x: (x != x.strip(), -counts[x], x)):
        spellings.setdefault(_folded(label), label)
    classes = {label: spellings[_folded(label)] for label in counts}
    for label in set(others) - set(counts):
        alike = (spellings.get(_folded(x)) for x in (label, label.swapcase()))
        classes[label] = next(filter(None, alike), label)
    return classes


def notes(classes: Mapping[str, str]) -> Iterator[str]:
    """Says which spellings were merged, and which labels seem to hold several."""
    merged = collections.defaultdict(list)
    for label, name in sorted(classes.items()):
        if label != name:
            merged[name].append(label)
    if merged:
        pairs = [f"{quoted(labels)} as {name!r}" for name, labels in merged.items()]
        yield f"Spellings of one class were merged: {'; '.join(pairs)}."
    names = set(classes.values())
    if multiple := sorted(name for name in names if _is_multiple(name, names)):
        yield (
            f"The labels look multiple: {quoted(multiple, 3)} seem(s) to join several classes. "
            "Each image gets one class, so each combination is a class of its own."
        )


def _folded(label: str) -> str:
    """Single letters keep their case, since `A` and `a` are two classes in a set of characters."""
    label = " ".join(canonical(label).translate(_FULL_WIDTH).split())
    return label.casefold() if len(label) > 1 else label


def _is_multiple(name: str, names: set[str]) -> bool:
    for separator in (r"\s*[,;|+&/]\s*", r"\s+"):
        parts = [part.strip("[]'\"") for part in re.split(separator, name)]
        known = [part in names or f"['{part}']" in names or f"[{part}]" in names for part in parts]
        if len(parts) > 1 and (all(known) or (any(known) and "|" in name)):
            return True
    return False
