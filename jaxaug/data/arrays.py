"""Data sets from arrays."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxaug.data import labels
from jaxaug.data.dataset import Dataset, Split
from jaxaug.data.stacks import as_array, channels_last, chunks, scale_of, spans_of
from jaxaug.data.tone import Scale, Tone
from jaxaug.errors import InputError


class Part(NamedTuple):
    """The rows of an array of images that are in one split."""

    images: Any
    labels: np.ndarray
    """For every row of `images`, as are `groups`."""
    rows: np.ndarray
    groups: np.ndarray | None = None


def from_arrays(
    x_train: Any,
    y_train: Any,
    x_val: Any = None,
    y_val: Any = None,
    x_test: Any = None,
    y_test: Any = None,
    *,
    class_names: Any = None,
) -> Dataset:
    """A data set of images and their labels. Splits that are left out are made when it is used.

    Args:
        x_train: `[N, H, W]`, `[N, H, W, C]` or `[N, C, H, W]` with 1 or 3 channels, as levels
            from 0 to 255, floats from 0 to 1 or deeper values. They decide the scale of all splits.
        y_train: Integers or strings, or one-hot rows. The classes are those that appear here.
        class_names: The name of label 0, label 1 and so on.

    Example:
        >>> dataset = jaxaug.data.from_arrays(images, ["cat", "dog", "cat", "dog"])
        >>> config = jaxaug.make_config(data=dataset)
    """
    given = {"train": (x_train, y_train), "val": (x_val, y_val), "test": (x_test, y_test)}
    return from_parts(parts_of(given), class_names, keeps_unscaled=True)


def parts_of(given: Mapping[str, tuple[Any, Any]]) -> dict[str, Part]:
    """Checks each split's images and labels against each other."""
    parts = {}
    for name, (x, y) in given.items():
        if (x is None) != (y is None):
            raise InputError(f"x_{name} and y_{name} go together; only one was given.")
        if x is not None:
            x, y = as_array(x, f"x_{name}"), _labels(y, f"y_{name}")
            if not x.shape or x.shape[0] != len(y):
                count = x.shape[0] if x.shape else "no"
                raise InputError(f"x_{name} has {count} images but y_{name} has {len(y)} labels.")
            parts[name] = Part(x, y, np.arange(len(y)))
    return parts


def from_parts(
    parts: Mapping[str, Part],
    class_names: Any,
    earlier_rules: bool = False,
    keeps_unscaled: bool = False,
) -> Dataset:
    """Scales the images alike, drops those without a label, and numbers the classes."""
    skipped: dict[str, str] = {}
    if not earlier_rules:
        parts = {name: labelled(part, name, skipped) for name, part in parts.items()}
    parts = {name: part for name, part in parts.items() if len(part.rows) or name == "train"}
    numbers, names, notes = _classes(parts, class_names, earlier_rules)
    images = {name: _taken(part, f"x_{name}") for name, part in parts.items()}
    spans = {name: spans_of(x, f"x_{name}") for name, x in images.items()}
    tone = Tone(per_file=True) if earlier_rules else Tone.fitting(spans["train"])
    splits = {}
    for name, part in parts.items():
        x, shape = images[name], images["train"].shape[1:]
        if x.shape[1:] != shape:
            raise InputError(f"x_{name} has images of {x.shape[1:]}, but x_train of {shape}.")
        if x.dtype != np.uint8:
            scale = scale_of(x, spans[name], tone)
            x = np.concatenate([scale.levels(chunk) for chunk in chunks(x)])
        splits[name] = dataclasses.replace(
            Split.of(x, numbers[name]),
            names=part.rows,
            groups=None if part.groups is None else part.groups[part.rows, None],
            unscaled=part.images if keeps_unscaled and spans[name] else None,
        )
    usual = {tone.integers, tone.floats} <= {None, Scale(0, 1), Scale(0, 255)}
    notes += [] if usual else tone.notes()
    return Dataset(class_names=names, skipped=skipped, notes=tuple(notes), tone=tone, **splits)  # type: ignore[arg-type]


def labelled(part: Part, name: str, skipped: dict[str, str], classes: Collection[str] = ()) -> Part:
    """Leaves out the rows whose label means "none", and adds them to `skipped`."""
    y = part.labels[part.rows]
    distinct = {str(label): label for label in np.unique(y).tolist()}
    missing = [distinct[x] for x in labels.missing_among(distinct, classes)]
    drop = np.isin(y, missing)
    for row, label in zip(part.rows[drop].tolist(), y[drop].tolist(), strict=True):
        skipped[f"image {row} of x_{name}"] = f"unlabelled ({label!r})"
    return part._replace(rows=part.rows[~drop])


def names_of(classes: np.ndarray, class_names: Any) -> tuple[str, ...]:
    """The name of each of these labels."""
    if class_names is None or classes.dtype.kind == "U":
        return tuple(map(str, classes.tolist()))
    names = _labels(class_names, "class_names")
    if len(classes) and (classes.min() < 0 or classes.max() >= len(names)):
        raise InputError(f"class_names has {len(names)} names, but y_train has {classes.tolist()}.")
    return tuple(str(names[int(label)]) for label in classes)


def _classes(
    parts: Mapping[str, Part], class_names: Any, earlier_rules: bool
) -> tuple[dict[str, np.ndarray], tuple[str, ...], list[str]]:
    """Each split's labels as class numbers, the classes' names, and notes on them."""
    given, notes = {name: part.labels[part.rows] for name, part in parts.items()}, []
    if all(y.dtype.kind == "U" for y in given.values()) and not earlier_rules:
        merged = labels.class_of(
            given["train"].tolist(), np.concatenate([*given.values()]).tolist()
        )
        given = {name: np.array([merged[x] for x in y.tolist()]) for name, y in given.items()}
        notes = list(labels.notes(merged))
    classes = np.unique(given["train"])
    if len(classes) < 2:
        which = f"one class, {classes[0].item()!r}" if len(classes) else "no labelled image"
        raise InputError(f"y_train has {which}; at least two classes are needed.")
    for name, y in given.items():
        if unknown := set(y.tolist()) - set(classes.tolist()):
            raise InputError(f"y_{name} has the class {min(unknown)!r}, which y_train lacks.")
    numbers = {name: np.searchsorted(classes, y) for name, y in given.items()}
    return numbers, names_of(classes, class_names), notes


def _taken(part: Part, name: str) -> np.ndarray:
    x = channels_last(np.asarray(part.images), name)
    return x if len(part.rows) == len(x) else x[part.rows]


def _labels(given: Any, name: str) -> np.ndarray:
    """One integer or string an image. NaN and an all-zero one-hot row become -1."""
    y = np.asarray(given)
    if not y.size:
        raise InputError(f"{name} is empty; it needs a label for each image.")
    if y.dtype.kind in "OS":
        values = (v.decode() if isinstance(v, bytes) else v for v in y.ravel().tolist())
        y = np.array(["" if v is None else v for v in values])
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind != "U" and np.isin(y, (0, 1)).all():
        if (several := int((y.sum(1) > 1).sum())) > 0:
            raise InputError(f"{name} gives {several} images several classes; each needs one.")
        y = np.where(y.any(1), y.argmax(1), -1)
    if y.dtype.kind == "f" and not np.isinf(y).any() and (np.nan_to_num(y) % 1 == 0).all():
        y = np.nan_to_num(y, nan=-1).astype(np.int64)
    if y.ndim != 1 or y.dtype.kind not in "biuU":
        raise InputError(f"{name} must be one integer or string an image, got {y.dtype}{y.shape}.")
    return y
