"""Augmentation policies as pytrees, for `jaxaug.augment`. See docs/policies.md."""

from jaxaug.policies.apply import augment
from jaxaug.policies.fixed import (
    auto_augment,
    from_choices,
    load_policy,
    none,
    ordered_pairs,
    rand_augment,
    schedule,
    trivial_augment,
    uniform,
    uniform_augment,
)
from jaxaug.policies.policy import Policy, Schedule, from_spec
from jaxaug.spec.policy import Choice, Step

__all__ = [
    "Choice",
    "Policy",
    "Schedule",
    "Step",
    "augment",
    "auto_augment",
    "from_choices",
    "from_spec",
    "load_policy",
    "none",
    "ordered_pairs",
    "rand_augment",
    "schedule",
    "trivial_augment",
    "uniform",
    "uniform_augment",
]
