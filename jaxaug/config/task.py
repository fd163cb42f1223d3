"""Builds what a search needs from resolved settings and the data."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import msgspec
import numpy as np

from jaxaug import data, usercode
from jaxaug.config import init_from
from jaxaug.config.settings import Settings
from jaxaug.data.feed import spaced_sample
from jaxaug.devices import hardware
from jaxaug.errors import InputError
from jaxaug.learner import Learner, Mixing, Optimization, Preprocess, Scoring
from jaxaug.learner.scores import traced_shape
from jaxaug.models import FOR_MUON_SGD, pretrained
from jaxaug.policies import Policy, Schedule
from jaxaug.search.task import Architecture, Task
from jaxaug.usercode.optimizers import with_plain_state

Statistics = tuple[Any, Any]
"""Each channel's mean and deviation, in levels."""


class Reading(NamedTuple):
    """What a stored run fixes about how its data is read, so that it resumes on the same pixels."""

    size: tuple[int, int] | None = None
    earlier_rules: bool = False
    """Whether the run began before 0.3.0, which changed how pixels are scaled and splits drawn."""
    model: str | None = None
    """The model that a sweep's runs get if they name none, so that they all get the same."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Reading":
        if not stored:
            return cls()
        size = tuple(stored.get("image_shape", ())[:2])  # The earliest runs have none.
        return cls(size or None, stored["earlier_rules"])

    @classmethod
    def of_sweep(cls, stored: Iterable[dict[str, Any]]) -> "Reading":
        """What a sweep's stored runs fix for its new ones, which must be comparable with them."""
        reading = cls()
        for config in stored:
            reading = cls(earlier_rules=config["earlier_rules"])
            name, inherited = config["model"]["name"], config["train"].get("init_from")
            if name in FOR_MUON_SGD and "model.name" in config["automatic"] and not inherited:
                return reading._replace(model=name)
        return reading


def load_data(
    settings: Settings, reading: Reading | None = None, outline: bool = False
) -> data.Dataset:
    options = msgspec.structs.asdict(settings.data)
    for name in ("pad", "border", "flip", "alternate_flips", "cutout"):
        del options[name]
    reading = reading or Reading()
    if (source := init_from.source_of(settings)) and not reading.size:
        reading = reading._replace(size=source.description.image_shape[:2])
    small, large = (128, 224) if settings.model.pretrained else (64, 128)
    return data.load(
        **options,
        outline=outline,
        size=reading.size,
        earlier_rules=reading.earlier_rules,
        largest_side=large if hardware.on_accelerator() else small,
        memory=0 if settings.runtime.stream else hardware.memory_for_data(),
        progress=settings.runtime.progress,
    )


def outline_data(settings: Settings, reading: Reading | None = None) -> data.Dataset:
    """The data, or blank images of its published size if that would have to be downloaded."""
    return load_data(settings, reading, outline=settings.data.dir is None)


def make_task(
    settings: Settings,
    dataset: data.Dataset,
    policy: Policy | Schedule,
    statistics: Statistics,
    final: bool,
) -> Task:
    """A `final` training follows `train.with_validation`."""
    if final and settings.train.with_validation and dataset.val:
        dataset = dataclasses.replace(dataset, train=dataset.train + dataset.val, val=None)
    # Resolved settings have no None left, which their types cannot say.
    train: Any = settings.train
    images: Any = settings.data
    model: Any = settings.model
    source, classes = init_from.source_of(settings), len(dataset.class_names)
    start = init_from.start_for(source, dataset) if source else model.pretrained
    architecture = Architecture(model.name, model.width, model.dtype, start, train.freeze_backbone)
    steps_per_epoch = len(dataset.train) // train.batch_size
    total_steps = max(1, round(train.epochs * steps_per_epoch))
    learner = Learner(
        Preprocess(
            *statistics,
            images.pad,
            images.flip,
            images.cutout,
            reflects=images.border == "reflect",
            flip_period=steps_per_epoch if images.alternate_flips else None,
        ),
        Optimization(
            learning_rate=train.learning_rate,
            weight_decay=train.weight_decay,
            momentum=train.momentum,
            label_smoothing=train.label_smoothing,
            warmup_steps=train.warmup_epochs * steps_per_epoch,
            total_steps=total_steps,
            clip_norm=train.clip_norm,
            nesterov=train.nesterov,
            name=_optimizer(train.optimizer),
            drops=train.drops(),
            drop_factor=train.drop_factor,
            average_decay=train.average_decay,
            parts=train.accumulate,
            linear=train.schedule == "linear",
            batch=train.batch_size,
            remat=settings.runtime.remat,
        ),
        architecture.build(classes, dataset.image_shape),
        Mixing(train.mixup, train.cutmix) if train.mixup or train.cutmix else None,
        _loss(train.loss, classes) if train.loss else None,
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
        dataset.streams,
        architecture,
        settings.data.split_seed,
        Scoring.of(train.metrics, classes),
        train.balanced,
    )


def _optimizer(name: str) -> str | usercode.Pinned:
    if not usercode.is_reference(name):
        return name
    code = usercode.find(name, "optimiser")
    try:
        with_plain_state(code(1.0) if callable(code) else code)
    except TypeError as error:
        raise InputError(f"train.optimizer must need no argument but the rate: {error}.") from None
    return usercode.Pinned.of(code)


def _loss(name: str, classes: int) -> usercode.Pinned:
    if not usercode.is_reference(name):
        raise InputError(
            f"train.loss is a function or its import path, file.py:loss; got {name!r}."
        )
    code, batch = usercode.find(name, "loss"), jax.ShapeDtypeStruct((7, classes), "float32")
    if (shape := traced_shape(code, f"loss {name!r}", batch, batch)) not in ((), (7,), batch.shape):
        raise InputError(f"The loss {name!r} must give a number for each image, and gives {shape}.")
    return usercode.Pinned.of(code)


def channel_statistics(settings: Settings, train: data.Split, reading: Reading) -> Statistics:
    """What the first weights expect, or else those of evenly spaced training images."""
    channels = train.images.shape[3]
    if source := init_from.source_of(settings):
        return np.array(source.description.mean, "f"), np.array(source.description.std, "f")
    if settings.model.pretrained:
        own = pretrained.load(settings.model.pretrained)
        rgb = (pretrained.MEAN, pretrained.STD) if reading.earlier_rules else (own.mean, own.std)
        mean, std = (x.reshape(channels, -1).mean(axis=1) for x in rgb)
        return mean, std
    pixels = spaced_sample(train.images).reshape(-1, channels).T
    counts = np.stack([np.bincount(channel, minlength=256) for channel in pixels]) / pixels.shape[1]
    mean = counts @ np.arange(256)
    std = np.sqrt(np.maximum(counts @ np.arange(256) ** 2 - mean**2, 1))
    return mean.astype(np.float32), std.astype(np.float32)
