"""The parts of a run's report that belong to its search.

A search names its module here in `Search.report`. They are kept apart from the search's own code,
which needs JAX, so that a report can be built without it.
"""

import types
from collections.abc import Mapping
from typing import Any

from jaxaug.reports.searches import factors, ohl, randaugment
from jaxaug.spec.policy import PolicySpec

_MODULES = {"factors": factors, "ohl": ohl, "randaugment": randaugment}


def module_of(config: Mapping[str, Any]) -> types.ModuleType | None:
    """It has `add_to(page, config, lines, spec, start)`, and perhaps `choices(config)`."""
    return _MODULES.get(config["report"].get("parts"))


def choices(config: Mapping[str, Any]) -> PolicySpec | None:
    """What the weights in `history.jsonl` are of, if the search's module can say."""
    return getattr(module_of(config), "choices", lambda _: None)(config)
