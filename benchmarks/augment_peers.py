"""RandAugment (2 ops, magnitude 9, nearest sampling, a draw per image) in other libraries.

Each function takes uint8 images and returns a call that augments them all. The images are put in
the library's own type beforehand, and no result is converted back: both favour the peer.
"""

import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

Call = Callable[[], object]


def on_pillow(transform: Callable[[Image.Image], object], images: np.ndarray) -> Call:
    pictures = [Image.fromarray(image) for image in images]

    def call() -> None:
        for picture in pictures:
            transform(picture)

    return call


def torchvision(images: np.ndarray) -> Call:
    from torchvision.transforms import v2

    return on_pillow(v2.RandAugment(2, 9), images)


def torchvision_v1(images: np.ndarray) -> Call:
    from torchvision import transforms

    return on_pillow(transforms.RandAugment(2, 9), images)


def torchvision_factors(images: np.ndarray) -> Call:
    """The nearest that torchvision has to `FACTORS` in augment.py, less the reflected border."""
    from torchvision.transforms import v2

    def half(transform: object) -> object:
        return v2.RandomApply([transform], 0.5)

    tones = [v2.RandomPosterize(6, 1), v2.RandomAutocontrast(1), v2.RandomEqualize(1)]
    tones += [v2.RandomAdjustSharpness(1.5, 1)]
    bilinear = v2.InterpolationMode.BILINEAR
    steps = [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(15, (0.125, 0.125), (0.8, 1.2), 10, bilinear),
        half(v2.RandomChoice(tones)),
        *(half(v2.ColorJitter(**{name: 0.4})) for name in ("brightness", "contrast", "saturation")),
        v2.PILToTensor(),
        v2.RandomErasing(0.5, (0.04, 0.16), (1, 1)),
    ]
    return on_pillow(v2.Compose(steps), images)


def timm(images: np.ndarray) -> Call:
    """Level 3 of 10. Each op is applied, as in the other libraries; timm would skip half."""
    from timm.data.auto_augment import rand_augment_transform

    settings = {"interpolation": Image.Resampling.NEAREST}
    return on_pillow(rand_augment_transform("rand-m3-n2-inc1-p1.0", settings), images)


def bare_pillow(images: np.ndarray) -> Call:
    """The same 14 ops with no library around them."""

    def affine(image: Image.Image, *matrix: float) -> Image.Image:
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    enhancers = (getattr(ImageEnhance, n) for n in ("Color", "Contrast", "Brightness", "Sharpness"))
    ops = [
        lambda im, s: im,
        lambda im, s: affine(im, 1, 0.09 * s, 0, 0, 1, 0),
        lambda im, s: affine(im, 1, 0, 0, 0.09 * s, 1, 0),
        lambda im, s: affine(im, 1, 0, int(0.136 * im.width) * s, 0, 1, 0),
        lambda im, s: affine(im, 1, 0, 0, 0, 1, int(0.136 * im.height) * s),
        lambda im, s: im.rotate(9 * s),
        *(lambda im, s, enhancer=e: enhancer(im).enhance(1 + 0.27 * s) for e in enhancers),
        lambda im, s: ImageOps.posterize(im, 7),
        lambda im, s: ImageOps.solarize(im, 178),
        lambda im, s: ImageOps.autocontrast(im),
        lambda im, s: ImageOps.equalize(im),
    ]

    def transform(image: Image.Image) -> Image.Image:
        for op in random.choices(ops, k=2):
            image = op(image, 1 if random.random() < 0.5 else -1)
        return image

    return on_pillow(transform, images)


def dali(images: np.ndarray) -> Call:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import rand_augment

    @pipeline_def(
        batch_size=len(images),
        num_threads=1,
        device_id=None,
        enable_conditionals=True,
        prefetch_queue_depth=1,
        exec_async=False,  # Or it would go on working during another library's turn.
        exec_pipelined=False,
    )
    def pipeline() -> object:
        batch = fn.external_source(lambda: images, layout="HWC", no_copy=True)
        return rand_augment.rand_augment(
            batch, n=2, m=9, shape=images.shape[1:3], interp_type=types.INTERP_NN
        )

    built = pipeline()
    built.build()
    return built.run


PEERS = {
    "torchvision v2": torchvision,
    "torchvision v1": torchvision_v1,
    "timm": timm,
    "bare Pillow": bare_pillow,
    "DALI": dali,
}
