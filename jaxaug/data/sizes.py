"""Chooses the one size to which a set of image files is resized."""

import contextlib
import math
import statistics

import numpy as np

from jaxaug.data import decode
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Store

_SAMPLE = 200


def usual_size(store: Store, numbers: np.ndarray, options: ReadOptions) -> tuple[int, int]:
    """The median height and width of a sample, shrunk in proportion to fit `largest_side`.

    Where that would leave little of one side, the result has as many pixels as a square of
    `largest_side` instead.
    """
    if options.size:
        return options.size[0], options.size[1]
    sizes, most = _sampled(store, numbers), options.largest_side
    width, height = (statistics.median_low(side) for side in zip(*sizes, strict=True))
    short, long = sorted((width, height))
    scale = min(1, most / long)
    if not options.earlier_rules:
        wide, tall = sum(w >= 2 * h for w, h in sizes), sum(h >= 2 * w for w, h in sizes)
        if min(wide, tall) >= len(sizes) / 5:
            side = min(most, round(math.sqrt(statistics.median_low(w * h for w, h in sizes))))
            return side, side
        if round(short * scale) < min(short, most // 4):
            short = min(short, max(most // 4, round(most * math.sqrt(short / long))))
            long = min(long, most * most // short)
            return (short, long) if height < width else (long, short)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _sampled(store: Store, numbers: np.ndarray) -> list[tuple[int, int]]:
    """The width and height of some images. The scan reports those that cannot be read."""
    sizes = []
    for number in np.random.RandomState(0).permutation(numbers):
        with contextlib.suppress(Exception), store.open(int(number)) as image:
            sizes.append(decode.upright_size(image))
        if len(sizes) == _SAMPLE:
            break
    return sizes or [(1, 1)]
