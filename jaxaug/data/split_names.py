"""Finds a user's split in the names of folders and files, and in the values of columns."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jaxaug.errors import InputError
from jaxaug.text import quoted

HELD = "held"
"""Stands for a name such as `eval`, until `settled` makes it the test or the validation split."""
WORDS = {
    **dict.fromkeys(("training", "trainval", "train"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "val"),
    **dict.fromkeys(("testing", "test"), "test"),
    **dict.fromkeys(("evaluation", "eval", "holdout", "heldout"), HELD),
}
_FILLER = "dataset|set|data|images?|imgs?|dir|folder|split|files|labels?|list|is|in|for"
_WORD = re.compile(f"({'|'.join(WORDS)})(?:{_FILLER})?")
_TRUE, _FALSE = {"1", "1.0", "true", "yes", "y", "t"}, {"0", "0.0", "false", "no", "n", "f", ""}
_SURELY_SPLITS = re.compile(r"(data|traintest|train)?(split|subset|partition)s?|set")
_PERHAPS_SPLITS = re.compile(r".*(fold|split).*|cv|phase|stage|usage")


class Named(NamedTuple):
    split: str
    rest: str
    """What else the name says: "A" in `trainA`, "bullet" in `bullet_train`, "" in `train_set`."""


@functools.lru_cache(maxsize=4096)
def split_in(name: str) -> Named | None:
    """The split that one word of a name stands for, if one does."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])", " ", name)
    words = re.findall(r"[^\W_]+", re.sub(r"(?i)(hold|held)[ _-]out", r"\1out", spaced))
    found = {at: WORDS[m[1]] for at, w in enumerate(words) if (m := _WORD.fullmatch(w.lower()))}
    if not found:
        return None
    at = min(found)
    rest = [w for n, w in enumerate(words) if n != at and not re.fullmatch(_FILLER, w.lower())]
    return Named(found[at], " ".join(rest))


def settled(splits: Collection[str]) -> dict[str, str]:
    """What each of the splits that a source has is used as."""
    held = "val" if "test" in splits and "val" not in splits else "test"
    return {split: held if split == HELD else split for split in splits}


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


class SplitColumns(NamedTuple):
    splits: list[str | None] | None
    """Each row's split, which is None if its value names none. None if no column gives them."""
    used: list[str]
    notes: list[str]


def in_columns(columns: Mapping[str, Sequence[str]], asked: str | None) -> SplitColumns:
    """Reads the split from the column that was `asked` for, or from those that can hold one.

    `asked` is a column, or `column=value` to test on the rows that have that value.
    """
    if asked is not None:
        return _in_asked(columns, asked)
    worded = {name: s for name, values in columns.items() if (s := _from_words(name, values))}
    if len({tuple(splits) for splits in worded.values()}) > 1:
        if len(named := [name for name in worded if plain(name) == "split"]) != 1:
            raise InputError(f"each of {quoted(worded)} could be the split; set data.split_column.")
        worded = {named[0]: worded[named[0]]}
    if worded:
        return SplitColumns(next(iter(worded.values())), list(worded), [])
    if flags := {name: values for name, values in columns.items() if _is_flag(name, values)}:
        return SplitColumns(_from_flags(flags, sure=False), list(flags), [])
    notes, perhaps = [], []
    for name, values in columns.items():
        if _SURELY_SPLITS.fullmatch(plain(name)) and len(set(values)) > 1:
            raise InputError(_unclear(name, values))
        if _PERHAPS_SPLITS.fullmatch(plain(name)) and 1 < len(set(values)) <= 20:
            notes.append(f"a split is drawn, though {_unclear(name, values)}")
            perhaps.append(name)
    return SplitColumns(None, perhaps, notes)


def candidates(columns: Mapping[str, Sequence[str]]) -> list[str]:
    """The columns that look like splits."""
    return [
        name
        for name, values in columns.items()
        if _from_words(name, values)
        or _is_flag(name, values)
        or _SURELY_SPLITS.fullmatch(plain(name))
    ]


def _in_asked(columns: Mapping[str, Sequence[str]], asked: str) -> SplitColumns:
    name, _, value = (asked, "", "") if asked in columns else asked.partition("=")
    if name not in columns:
        raise InputError(
            f"data.split_column is {asked!r}, but the columns are {quoted(columns, 20)}."
        )
    values = columns[name]
    if value in values and value:
        return SplitColumns(["test" if x == value else "train" for x in values], [name], [])
    if not value and _is_flag(name, values):
        return SplitColumns(_from_flags({name: values}, sure=True), [name], [])
    if not value and (splits := _from_words("split", values)):
        return SplitColumns(splits, [name], [])
    raise InputError(_unclear(name, values))


def _unclear(name: str, values: Sequence[str]) -> str:
    distinct = sorted(set(values))
    return (
        f"{name!r} looks like a split, and its values ({quoted(distinct)}) do not say which rows "
        f"are for testing. Write them as train, val and test; or set data.split_column to "
        f"{f'{name}={distinct[-1]}'!r} to test on that value, or to 'none' to have a split drawn."
    )


def _from_words(name: str, values: Sequence[str]) -> list[str | None] | None:
    """The splits of a column that is mostly such words as "train" and "test"."""
    if len(distinct := set(values)) > 100:
        return None
    sure = bool(_SURELY_SPLITS.fullmatch(plain(name)))
    found = {value: named for value in distinct if (named := split_in(value))}
    kinds = {named.split for named in found.values()}
    # Classes such as `bullet_train` and `crash_test` are not splits.
    rests = [named.rest for named in found.values()]
    if not sure and (len(kinds) < 2 or (all(rests) and len(set(rests)) == len(rests))):
        return None
    if not found or 2 * sum(x in found for x in values) < sum(map(bool, values)):
        return None
    if not sure and len(distinct - set(found) - {""}) > len(found):
        return None
    use = settled(kinds)
    splits = {value: use[named.split] for value, named in found.items()}
    return [splits.get(value, None if value or "train" in kinds else "train") for value in values]


def _is_flag(name: str, values: Sequence[str]) -> bool:
    named = split_in(name)
    if named is None or named.rest.lower() not in ("", "mask", "idx", "index", "indices", "flag"):
        return False
    distinct = {value.lower() for value in set(values)}
    return distinct <= _TRUE | _FALSE and bool(distinct & _TRUE) and bool(distinct & _FALSE)


def _from_flags(flags: Mapping[str, Sequence[str]], sure: bool) -> list[str | None]:
    """From columns such as `is_valid`. A row with no flag trains, unless training has a flag."""
    kinds = {name: named.split for name in flags if (named := split_in(name))}
    use = settled(set(kinds.values()))
    otherwise = "train" if "train" not in use else None if "test" in use.values() else "test"
    raised = {name: [value.lower() in _TRUE for value in flags[name]] for name in flags}
    for name, rows in raised.items():
        if not sure and kinds[name] != "train" and 2 * sum(rows) > len(rows):
            raise InputError(
                f"{name!r} is true of most rows, so it may not mark the {use[kinds[name]]} split. "
                f"Set data.split_column to {name!r} if it does, or to 'none'."
            )
    splits: list[str | None] = []
    for row in zip(*raised.values(), strict=True):
        own = {use[kinds[name]] for name, flag in zip(flags, row, strict=True) if flag}
        splits.append(own.pop() if len(own) == 1 else None if own else otherwise)
    return splits


def in_paths(paths: Sequence[Sequence[str]], labels: Sequence[str]) -> list[str | None] | None:
    """The split of each file, if folders on the way to the files name splits, as in `cat/test`.

    `paths` are those folders. A file under none of them trains if its class has no training
    folder, and is otherwise in no split.
    """
    pairs = set(zip(map(tuple, paths), labels, strict=True))
    named = {name: n for name in {x for path, _ in pairs for x in path} if (n := split_in(name))}
    rests = [{n.rest for n in named.values() if (n.split == "train") == t} for t in (True, False)]
    fitting = {name: n.split for name, n in named.items() if n.rest in rests[0] & rests[1] | {""}}
    found = {
        (path, label): next((fitting[x] for x in path if x in fitting and x != label), None)
        for path, label in pairs
    }
    trained = {label for (_, label), split in found.items() if split == "train"}
    scored = {label for (_, label), split in found.items() if split not in ("train", None)}
    if not (trained & scored or len(scored) > 1):
        return None
    use = settled({split for split in found.values() if split})
    splits = {k: use[s] if s else None if k[1] in trained else "train" for k, s in found.items()}
    return [splits[tuple(path), label] for path, label in zip(paths, labels, strict=True)]
