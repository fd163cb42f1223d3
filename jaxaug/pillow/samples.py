"""Finds the image in what a data set gives, and hands it to Pillow and back.

A sample is an image, or tuples, lists and dicts around one. PyTorch's types are recognised through
`sys.modules`: whoever passes one has imported it.
"""

import copy
import numbers
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from jaxaug.errors import InputError

Path = tuple[Any, ...]
"""The indices and keys that lead to a part of a sample."""

_PLACES = re.compile(r"(\w*_)?((b|bnd)?box(es)?|(keypoint|landmark|polygon|segmentation)s?)", re.I)


def find_image(sample: Any, may_move_pixels: bool) -> tuple[Path, Any]:
    """The sample's one image. Refuses whatever would fall out of step with it."""
    parts = [(path, part) for path, part in _leaves(sample) if _is_spatial(path, part)]
    images = [(path, part) for path, part in parts if _is_image(part)]
    # A plain matrix is a grey image only if nothing else is an image.
    images = images or [(path, part) for path, part in parts if _plain_rank(part) == 2]
    if len(images) != 1:
        raise InputError(
            f"Transform takes one PIL image, uint8 tensor or uint8 array, and found {len(images)} "
            f"in this {type(sample).__name__}. Call it on each image; masks follow jaxaug.augment."
        )
    others = [path for path, _ in parts if path != images[0][0]]
    if others and may_move_pixels:
        raise InputError(
            f"This policy may move pixels, and sample{''.join(f'[{key!r}]' for key in others[0])} "
            "looks like a mask, boxes or points, which would stay behind. Use a policy without "
            "geometric ops, or jaxaug.augment, which moves masks too."
        )
    return images[0]


def replaced(sample: Any, path: Path, value: Any) -> Any:
    """A copy of `sample` with `value` at `path`."""
    if not path:
        return value
    parts = list(sample) if isinstance(sample, tuple) else copy.copy(sample)
    parts[path[0]] = replaced(sample[path[0]], path[1:], value)
    if isinstance(sample, tuple):
        return getattr(sample, "_make", type(sample))(parts)  # A named tuple has `_make`.
    return parts


def through_pillow(function: Callable[[Image.Image], Image.Image], image: Any) -> Any:
    """Applies a function of PIL images to `image`, whose type, layout and device are kept."""
    if isinstance(image, Image.Image):
        return function(image)
    if str(image.dtype).removeprefix("torch.") != "uint8":
        raise InputError(
            f"Transform takes uint8 pixels, got {image.dtype}: put it before ToTensor or ToDtype."
        )
    if _is(image, "torch", "Tensor"):
        pixels = _on_array(function, image.cpu().numpy(), channel_axes=(0, -1))
        tensor = sys.modules["torch"].from_numpy(pixels).to(image.device)
        return tensor.as_subclass(type(image))
    if not isinstance(image, np.ndarray):
        raise InputError(f"Transform takes no {type(image).__name__}: use jaxaug.augment.")
    return _on_array(function, image, channel_axes=(-1, 0))


def _on_array(
    function: Callable[[Image.Image], Image.Image], array: np.ndarray, channel_axes: tuple[int, int]
) -> np.ndarray:
    """The channels are on the first of `channel_axes` that has 1 or 3 of them."""
    if array.ndim == 2:
        return np.array(function(Image.fromarray(array)))
    axis = next((axis for axis in channel_axes if array.shape[axis] in (1, 3)), None)
    if array.ndim != 3 or axis is None:
        raise InputError(f"Transform takes one image of 1 or 3 channels, got {array.shape}.")
    pixels = np.moveaxis(array, axis, -1)
    result = function(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    return np.moveaxis(np.atleast_3d(np.asarray(result)), -1, axis).copy()


def _leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, Mapping | tuple | list) and not _is_table(node):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _leaves(child, (*path, key))
    else:
        yield path, node


def _is_table(part: Any) -> bool:
    """Whether it is a list of rows of numbers, as boxes and points are written."""
    if not isinstance(part, list) or not all(isinstance(row, tuple | list) for row in part):
        return False
    return any(part) and all(isinstance(x, numbers.Real) for row in part for x in row)


def _is_spatial(path: Path, part: Any) -> bool:
    """Whether it has positions in it, by its shape or its key. A label or a name has none."""
    if isinstance(part, Image.Image) or getattr(part, "ndim", 0) >= 2 or _is_table(part):
        return True
    return part is not None and any(isinstance(k, str) and _PLACES.fullmatch(k) for k in path)


def _is_image(part: Any) -> bool:
    tagged = isinstance(part, Image.Image) or _is(part, "torchvision.tv_tensors", "Image")
    return tagged or _plain_rank(part) >= 3


def _plain_rank(part: Any) -> int:
    """The axes of an array or tensor, unless torchvision has tagged it, as a mask for instance."""
    return 0 if _is(part, "torchvision.tv_tensors", "TVTensor") else getattr(part, "ndim", 0)


def _is(part: Any, module: str, name: str) -> bool:
    return isinstance(part, getattr(sys.modules.get(module), name, ()))
