"""Builds what a search needs from resolved settings and the data."""

import dataclasses
import math
from typing import Any

import msgspec
import numpy as np

from jaxaug import data, hardware
from jaxaug.config.settings import Settings
from jaxaug.learner import Learner, Preprocess, Recipe
from jaxaug.models import pretrained
from jaxaug.policies import Policy, Schedule
from jaxaug.search.base import Architecture, Task

_STATISTICS_PIXELS = 1 << 22


def load_data(
    settings: Settings, largest_side: int | None = None, outline: bool = False
) -> data.Dataset:
    options = msgspec.structs.asdict(settings.data)
    for name in ("pad", "flip", "cutout"):
        del options[name]
    small, large = (128, 224) if settings.model.pretrained else (64, 128)
    usual_side = large if hardware.on_accelerator() else small
    return data.load(
        **options,
        outline=outline,
        largest_side=largest_side or usual_side,
        memory=0 if settings.runtime.stream else hardware.memory_for_data(),
        progress=settings.runtime.progress,
    )


def outline_data(settings: Settings, largest_side: int | None = None) -> data.Dataset:
    """The data, or blank images of its published size if that would have to be downloaded."""
    return load_data(settings, largest_side, outline=settings.data.dir is None)


def make_task(
    settings: Settings, dataset: data.Dataset, policy: Policy | Schedule, final: bool = False
) -> Task:
    """A `final` training follows `train.with_validation`."""
    statistics = _statistics(dataset.train, bool(settings.model.pretrained))
    if final and settings.train.with_validation and dataset.val:
        dataset = dataclasses.replace(dataset, train=dataset.train + dataset.val, val=None)
    # Resolved settings have no None left, which their types cannot say.
    train: Any = settings.train
    images: Any = settings.data
    model: Any = settings.model
    architecture = Architecture(model.name, model.width, model.dtype, model.pretrained)
    steps_per_epoch = len(dataset.train) // train.batch_size
    total_steps = max(1, round(train.epochs * steps_per_epoch))
    pixels = sum(math.prod(split.images.shape) for split in dataset.splits().values())
    learner = Learner(
        Preprocess(*statistics, images.pad, images.flip, images.cutout),
        Recipe(
            learning_rate=train.learning_rate,
            weight_decay=train.weight_decay,
            momentum=train.momentum,
            label_smoothing=train.label_smoothing,
            warmup_steps=train.warmup_epochs * steps_per_epoch,
            total_steps=total_steps,
            clip_norm=train.clip_norm,
            nesterov=train.nesterov,
            name=train.optimizer,
            drops=train.drops(),
            drop_factor=train.drop_factor,
            average_decay=train.average_decay,
            parts=train.accumulate,
            remat=settings.runtime.remat,
        ),
        architecture.build(len(dataset.class_names), dataset.image_shape),
    )
    return Task(
        learner,
        dataset.train,
        dataset.val,
        policy,
        train.batch_size,
        total_steps,
        train.steps_per_round,
        settings.seed,
        settings.runtime.placement,
        settings.runtime.stream or pixels > hardware.memory_for_data(),
        architecture,
        settings.data.split_seed,
    )


def _statistics(train: data.Split, of_imagenet: bool) -> tuple[Any, Any]:
    """Each channel's mean and deviation, over evenly spaced training images."""
    _, height, width, channels = train.images.shape
    if of_imagenet:
        return tuple(
            x.reshape(channels, -1).mean(axis=1) for x in (pretrained.MEAN, pretrained.STD)
        )
    count = min(len(train), max(64, _STATISTICS_PIXELS // (height * width)))
    rows = np.linspace(0, len(train) - 1, count).astype(int)
    pixels = np.asarray(train.images[rows]).reshape(-1, channels).T
    counts = np.stack([np.bincount(channel, minlength=256) for channel in pixels]) / pixels.shape[1]
    mean = counts @ np.arange(256)
    std = np.sqrt(np.maximum(counts @ np.arange(256) ** 2 - mean**2, 1))
    return mean.astype(np.float32), std.astype(np.float32)
