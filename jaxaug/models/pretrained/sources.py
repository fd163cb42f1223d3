"""Finds and reads pretrained weights and their configs, on this machine or on Hugging Face."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug.errors import InputError

# The statistics of ImageNet, in levels, for weights whose config gives none.
MEAN, STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def tensors(source: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError, numpy

    try:
        return numpy.load_file(_weights_file(source))
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(
            f"model.pretrained: cannot read {source} as safetensors: {error}."
        ) from None


def config(source: str) -> dict[str, Any]:
    """The fields of `config.json`, or none if there is no such file."""
    with _reading(f"config.json of {source}"):
        return _fields(source, "config.json")


def statistics(source: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation in the first config that gives them, or else ImageNet's."""
    for name, read in (("config.json", _timms), ("preprocessor_config.json", _transformers)):
        with _reading(f"the mean and std in {name} of {source}"):
            if found := read(_fields(source, name)):
                return found
    return MEAN, STD


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors share no base but this.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"model.pretrained: cannot read {what}: {reason}") from None


def _fields(source: str, name: str) -> dict[str, Any]:
    path = _config_file(source, name)
    return json.loads(path.read_bytes()) if path else {}


def _local_weights(source: str) -> Path | None:
    """The weights' file on this machine, or None if `source` is a repository."""
    path = Path(source).expanduser()
    if path.exists() or path.suffix == ".safetensors":
        return path / "model.safetensors" if path.is_dir() else path
    return None


def _weights_file(source: str) -> Path:
    if path := _local_weights(source):
        return path
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # Its errors share no base but this.
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"model.pretrained: {source!r} is no file here, and Hugging Face said: {reason}"
        ) from None


def _config_file(source: str, name: str) -> Path | None:
    """The file `name` beside the weights, or None if it is known not to be there."""
    if weights := _local_weights(source):
        path = weights.with_name(name)
        return path if path.exists() or path.is_symlink() else None
    import huggingface_hub as hub
    from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hub.hf_hub_download(source, name))
    except LocalEntryNotFoundError:  # The hub did not answer. The cache may recall a "no".
        if hub.try_to_load_from_cache(source, name) is None:
            raise
    except EntryNotFoundError:
        pass
    return None


def _timms(config: dict[str, Any]) -> tuple[np.ndarray, np.ndarray] | None:
    config = config.get("pretrained_cfg", config)  # Older ones have its fields at the top.
    return _in_levels(config.get("mean"), config.get("std"))


def _transformers(config: dict[str, Any]) -> tuple[np.ndarray, np.ndarray] | None:
    white = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    if not config.get("do_normalize", True):
        return _in_levels(0, 1, white)
    return _in_levels(config.get("image_mean"), config.get("image_std"), white)


def _in_levels(mean: Any, std: Any, white: float = 255) -> tuple[np.ndarray, np.ndarray] | None:
    """Converts from a config's unit, in which 1 stands for the level `white`."""
    if mean is None and std is None:
        return None
    pair = [np.float32(white) * np.array(x, np.float32) for x in (mean, std)]
    usable = all(x.shape in ((), (1,), (3,)) and np.isfinite(x).all() for x in pair)
    if not usable or (pair[1] <= 0).any():
        raise ValueError(f"each is one number or three, and std is positive; got {mean} and {std}.")
    return np.resize(pair[0], 3), np.resize(pair[1], 3)
