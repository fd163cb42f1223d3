"""Augmentation policies as pytrees, for `jaxaug.augment`. See docs/policies.md."""

from jaxaug.policies.apply import augment
from jaxaug.policies.fixed import (
    auto_augment,
    from_choices,
    from_factors,
    load_policy,
    none,
    ordered_pairs,
    rand_augment,
    schedule,
    trivial_augment,
    uniform,
    uniform_augment,
)
from jaxaug.policies.policy import Candidates, Policy, Schedule, from_spec
from jaxaug.spec.policy import Choice, Stage, Step

__all__ = [
    "Candidates",
    "Choice",
    "Policy",
    "Schedule",
    "Stage",
    "Step",
    "augment",
    "auto_augment",
    "from_choices",
    "from_factors",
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
