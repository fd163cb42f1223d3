"""Writes a run's ResNet as a folder that timm loads."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxaug import files
from jaxaug.data.decode import CENTRE
from jaxaug.errors import InputError
from jaxaug.models.pretrained import resnets
from jaxaug.models.pretrained.checkpoint import Arrays, to_torch
from jaxaug.models.resnet import STAGES
from jaxaug.rundir import weights as weights_file
from jaxaug.rundir.weights import Description

_MARK = {"exported_by": "jaxaug"}
"""In both files, so that a later export knows what it may replace."""


def export(run: files.PathLike, out_folder: files.PathLike) -> Path:
    """Writes `model.safetensors` and `config.json`, and returns their folder.

    `timm.create_model(f"local-dir:{folder}", pretrained=True)` then gives the run's logits.

    Args:
        run: The directory or the `weights.npz` of a ResNet that has ImageNet's stem.
        out_folder: Is made if need be. Only the files of an earlier export are replaced.

    Example:
        >>> folder = jaxaug.export("runs/tuned", "exported")  # doctest: +SKIP
    """
    stored, description = weights_file.read(weights_file.located(run))
    arrays = {path.partition("/")[2]: array for path, array in stored.items()}
    depth = _depth(description, arrays)
    tensors = {key: to_torch(arrays[name]) for name, key in resnets.names(depth, "timm").items()}
    config = json.dumps(_MARK | _timm_config(depth, description), indent=2)
    folder = files.local(out_folder)
    weights_path, config_path = folder / "model.safetensors", folder / "config.json"
    try:
        _refuse_if_foreign(weights_path)
        _refuse_if_foreign(config_path)
        with files.atomic_write(weights_path) as file:
            file.write(safetensors.numpy.save(tensors, _MARK | {"format": "pt"}))
        files.write_text(config_path, config + "\n")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}; choose another.") from None
    return folder


def _depth(description: Description, arrays: Arrays) -> int:
    """The ResNet's depth. Refuses any model that timm does not have."""
    name = description.model
    depth = int(match[1]) if (match := re.fullmatch(r"resnet(\d+)(_imagenet)?", name)) else 0
    # A user's own model may have been registered under one of our names.
    if depth not in STAGES or arrays.keys() != resnets.names(depth, "timm").keys():
        raise InputError(
            f"Only jaxaug's ResNets can be exported, and this run's model is {name!r}. "
            "jaxaug.load_model and `jaxaug predict` use any model."
        )
    side, _, _, width = arrays["stem/conv/kernel"].shape
    if side != 7:
        raise InputError(
            f"This {name} has the stem for small images, which timm's has not. To export one, "
            f"train with model.name={name}_imagenet, or from model.pretrained."
        )
    if width != 64:
        raise InputError(f"This {name} has a model.width of {width}, and timm's has 64.")
    return depth


def _timm_config(depth: int, description: Description) -> dict[str, Any]:
    """The model, and how timm's transform frames and normalises an image as we do."""
    height, width, channels = description.image_shape
    cropped = description.framing.resized_crop
    return {
        "architecture": f"resnet{depth}",
        "num_classes": len(description.class_names),
        "label_names": description.class_names,
        "model_args": {"in_chans": channels},
        "pretrained_cfg": {
            "input_size": [channels, height, width],
            "interpolation": "bilinear",
            "crop_mode": "center" if cropped else "squash",
            "crop_pct": CENTRE if cropped else 1.0,
            "mean": np.divide(description.mean, 255).tolist(),
            "std": np.divide(description.std, 255).tolist(),
            "first_conv": "conv1",
            "classifier": "fc",
        },
    }


def _refuse_if_foreign(path: Path) -> None:
    if (path.exists() or path.is_symlink()) and not _is_ours(path):
        raise InputError(
            f"{path} exists and is not from an export; choose another folder, or delete it."
        )


def _is_ours(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            fields = json.loads(path.read_bytes())
        else:
            with safetensors.safe_open(path, "numpy") as file:
                fields = file.metadata()
    except (OSError, ValueError, safetensors.SafetensorError):
        return False
    return isinstance(fields, dict) and _MARK.items() <= fields.items()
