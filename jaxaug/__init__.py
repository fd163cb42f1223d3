"""Learned and fixed image augmentation in JAX.

Names load on first use, so that `jaxaug.pillow` never imports JAX and `jaxaug.augment` never
imports Flax.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.5.0"

if TYPE_CHECKING:
    from jaxaug import (
        data,
        factors,
        metrics,
        models,
        ohl,
        ops,
        pillow,
        policies,
        preview,
        recipes,
        search,
        spaces,
    )
    from jaxaug.checking.command import check
    from jaxaug.config import make_config
    from jaxaug.errors import InputError, JaxaugError, RunError
    from jaxaug.policies import augment, load_policy
    from jaxaug.process import setup
    from jaxaug.reports import report
    from jaxaug.sweeps import sweep
    from jaxaug.training.classifier import load_model
    from jaxaug.training.dry_run import dry_run
    from jaxaug.training.exporting import export
    from jaxaug.training.loading import load_run
    from jaxaug.training.prediction import evaluate, predict
    from jaxaug.training.runner import run

__all__ = [
    "InputError",
    "JaxaugError",
    "RunError",
    "augment",
    "check",
    "data",
    "dry_run",
    "evaluate",
    "export",
    "factors",
    "load_model",
    "load_policy",
    "load_run",
    "make_config",
    "metrics",
    "models",
    "ohl",
    "ops",
    "pillow",
    "policies",
    "predict",
    "preview",
    "recipes",
    "report",
    "run",
    "search",
    "setup",
    "spaces",
    "sweep",
]

_HOMES = {
    "InputError": "errors",
    "JaxaugError": "errors",
    "RunError": "errors",
    "augment": "policies",
    "check": "checking.command",
    "dry_run": "training.dry_run",
    "export": "training.exporting",
    "load_model": "training.classifier",
    "load_policy": "policies",
    "load_run": "training.loading",
    "setup": "process",
    "make_config": "config",
    "evaluate": "training.prediction",
    "predict": "training.prediction",
    "report": "reports",
    "run": "training.runner",
    "sweep": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxaug' has no attribute {name!r}")
    module = importlib.import_module(f"jaxaug.{_HOMES.get(name, name)}")
    globals()[name] = value = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return __all__
