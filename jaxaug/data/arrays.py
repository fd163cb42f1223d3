"""Data sets from arrays, and from `.npz` files of them."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug.data.dataset import SPLIT_SPELLINGS, SPLITS, Dataset, Split
from jaxaug.errors import InputError
from jaxaug.spec.units import MAX_SIDE

_ROLE_SPELLINGS = {"x": ("x", "images", "image", "data"), "y": ("y", "labels", "label", "target")}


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
        x_train: `[N, H, W]`, `[N, H, W, C]` or `[N, C, H, W]` with 1 or 3 channels, as integers
            from 0 to 255 or floats from 0 to 1.
        y_train: Integers or strings, or one-hot rows. The classes are those that appear here.
        class_names: The name of label 0, label 1 and so on.
    """
    given = {"train": (x_train, y_train), "val": (x_val, y_val), "test": (x_test, y_test)}
    arrays = {}
    for name, (x, y) in given.items():
        if (x is None) != (y is None):
            raise InputError(f"x_{name} and y_{name} go together; only one was given.")
        if x is not None:
            arrays[name] = as_levels(x, f"x_{name}"), _labels(y, f"y_{name}")

    classes, shape = np.unique(arrays["train"][1]), arrays["train"][0].shape[1:]
    if len(classes) < 2:
        raise InputError(f"y_train has one class, {classes[0].item()!r}; at least two are needed.")
    splits = {}
    for name, (x, y) in arrays.items():
        if len(x) != len(y):
            raise InputError(f"x_{name} has {len(x)} images but y_{name} has {len(y)} labels.")
        if x.shape[1:] != shape:
            raise InputError(f"x_{name} has images of {x.shape[1:]}, but x_train of {shape}.")
        if unknown := set(y.tolist()) - set(classes.tolist()):
            raise InputError(f"y_{name} has the class {min(unknown)!r}, which y_train lacks.")
        splits[name] = Split.of(x, np.searchsorted(classes, y))
    return Dataset(class_names=_names(classes, class_names), **splits)  # type: ignore[arg-type]


def read_npz(path: Path) -> Dataset:
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = _roles(archive.files)
            if "x_train" not in keys or "y_train" not in keys:
                raise InputError(
                    f"it needs x_train and y_train, or x and y; it has {', '.join(archive.files)}."
                )
            return from_arrays(**{role: archive[key] for role, key in keys.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause.lower():
            cause = "it holds Python objects or is no .npz file, and nothing is ever unpickled"
        raise InputError(f"Cannot read {path}: {cause.rstrip('.')}.") from None


def _roles(keys: list[str]) -> dict[str, str]:
    """Which key is x_train, y_val and so on, whether spelt `X_train` or `train_images`."""
    spellings = {"class_names": "class_names", "classes": "class_names"}
    for role, words in _ROLE_SPELLINGS.items():
        for word in words:
            spellings[word] = f"{role}_train"
            for split in SPLITS:
                for name in SPLIT_SPELLINGS[split]:
                    spellings[f"{word}_{name}"] = spellings[f"{name}_{word}"] = f"{role}_{split}"
    found: dict[str, str] = {}
    for key in keys:
        if (meaning := spellings.get(key.lower())) and found.setdefault(meaning, key) != key:
            raise InputError(f"both {found[meaning]} and {key} could be {meaning}; keep one.")
    return found


def as_levels(images: Any, name: str) -> np.ndarray:
    """Images as uint8[N, H, W, C]. `name` is what to call them in a message."""
    try:
        x = np.asarray(images)
    except ValueError:
        raise InputError(
            f"{name} has images of several sizes; give a folder, or one size."
        ) from None
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim == 4 and x.shape[3] not in (1, 3) and x.shape[1] in (1, 3):
        x = x.transpose(0, 2, 3, 1)
    if x.ndim != 4 or x.shape[3] not in (1, 3) or not x.size or max(x.shape[1:3]) > MAX_SIDE:
        raise InputError(
            f"{name} must be [N, H, W] or [N, H, W, C], with 1 or 3 channels and sides of 1 to "
            f"{MAX_SIDE}; got {np.shape(images)}."
        )
    if x.dtype == np.uint8:
        return x
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, got {x.dtype}.")
    low, high = x.min(), x.max()
    if x.dtype.kind in "bf" and 0 <= low <= high <= 1:
        return np.round(x * np.float32(255)).astype(np.uint8)
    if 0 <= low <= high <= 255 and np.array_equal(levels := x.astype(np.uint8), x):
        return levels
    raise InputError(
        f"{name} spans {low:.4g} to {high:.4g}; images are whole levels from 0 to 255 or floats "
        "from 0 to 1, not normalised."
    )


def _labels(labels: Any, name: str) -> np.ndarray:
    y = np.asarray(labels)
    if y.dtype.kind in "OS":
        y = np.array([v.decode() if isinstance(v, bytes) else v for v in y.ravel().tolist()])
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind != "U" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.dtype.kind == "f" and np.isfinite(y).all() and (y == np.round(y)).all():
        y = y.astype(np.int64)
    if y.ndim != 1 or y.dtype.kind not in "biuU":
        raise InputError(f"{name} must be one integer or string an image, got {y.dtype}{y.shape}.")
    return y


def _names(classes: np.ndarray, class_names: Any) -> tuple[str, ...]:
    if class_names is None or classes.dtype.kind == "U":
        return tuple(map(str, classes.tolist()))
    names = _labels(class_names, "class_names")
    if classes.min() < 0 or classes.max() >= len(names):
        raise InputError(f"class_names has {len(names)} names, but y_train has {classes.tolist()}.")
    return tuple(str(names[int(label)]) for label in classes)
