"""Reads a ResNet's weights, as timm and torchvision name them, from a safetensors file."""

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxaug.errors import InputError
from jaxaug.models.adapter import Weights
from jaxaug.models.resnet import STAGES

# The statistics of ImageNet, in levels, for weights whose config gives none.
MEAN, STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_LAYERS = {"1": "first", "2": "second", "3": "third"}
_NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


class Pretrained(NamedTuple):
    model: str
    """The name of the model that the weights are of."""
    arrays: dict[str, np.ndarray]
    mean: np.ndarray
    """float32[3], in levels of 0 to 255. The weights expect `(image - mean) / std`."""
    std: np.ndarray

    def fitting(self, like: Weights) -> Weights:
        """The arrays that take the place of `like`'s. A head for other classes is left out."""
        arrays = dict(self.arrays)
        if like.params["stem/conv/kernel"].shape[2] == 1:  # Grey is equal red, green and blue.
            arrays["stem/conv/kernel"] = arrays["stem/conv/kernel"].sum(axis=2, keepdims=True)
        for name, leaf in (like.params | like.stats).items():
            if name not in arrays or arrays[name].shape != leaf.shape:
                if not name.startswith("head/"):
                    raise InputError(
                        f"model.pretrained does not fit {self.model}: it has no {name} of "
                        f"{leaf.shape}."
                    )
                arrays.pop(name, None)
        return Weights(*({name: arrays[name] for name in part if name in arrays} for part in like))


@functools.cache
def load(source: str) -> Pretrained:
    """`source` is a file, a folder with `model.safetensors`, or a repository on Hugging Face."""
    from safetensors import SafetensorError, numpy

    try:
        tensors = numpy.load_file(_weights_file(source))
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(
            f"model.pretrained: cannot read {source} as safetensors: {error}."
        ) from None
    blocks = sorted(
        {tuple(map(int, m.groups())) for k in tensors if (m := re.match(r"layer(\d)\.(\d+)\.", k))}
    )
    stages = tuple(sum(stage == number for stage, _ in blocks) for number in range(1, 5))
    bottleneck = "layer1.0.conv3.weight" in tensors
    depths = [
        depth for depth, own in STAGES.items() if own == stages and (depth >= 50) == bottleneck
    ]
    if not depths:
        raise InputError(
            f"model.pretrained: {source} is not timm's or torchvision's ResNet-18, -50 or -200."
        )
    arrays = {}
    for key, tensor in tensors.items():
        if name := _our_name(key, blocks):
            axes = (2, 3, 1, 0) if tensor.ndim == 4 else None  # PyTorch has the outputs first.
            arrays[name] = np.ascontiguousarray(tensor.transpose(axes), np.float32)
        elif not key.endswith("num_batches_tracked"):
            raise InputError(f"model.pretrained: {source} has {key}, which a plain ResNet has not.")
    return Pretrained(f"resnet{depths[0]}_imagenet", arrays, *_statistics(source))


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


def _statistics(source: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation in the first config that gives them, or else ImageNet's."""
    for name, read in (("config.json", _timms), ("preprocessor_config.json", _transformers)):
        try:
            path = _config_file(source, name)
            if path and (found := read(json.loads(path.read_bytes()))):
                return found
        except Exception as error:  # The hub's errors share no base but this.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"model.pretrained: cannot read the mean and std in {name} of {source}: {reason}"
            ) from None
    return MEAN, STD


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


def _our_name(key: str, blocks: list[tuple[int, ...]]) -> str | None:
    match = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.|fc)(\d?)\.(\w+)", key)
    if not match or match[5] not in _NORM:
        return None
    stage, index, kind, number, field = match.groups()
    if kind == "fc":
        return "head/kernel" if field == "weight" else "head/bias"
    layer = "shortcut" if kind == "downsample." else _LAYERS.get(number)
    owner = f"blocks/{blocks.index((int(stage), int(index)))}/{layer}" if stage else "stem"
    return (
        f"{owner}/conv/kernel"
        if kind == "conv" or number == "0"
        else f"{owner}/norm/{_NORM[field]}"
    )
