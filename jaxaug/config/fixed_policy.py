"""Builds the fixed policy that `config.policy` names."""

import inspect
from collections.abc import Callable
from pathlib import Path

import msgspec

from jaxaug import policies
from jaxaug.config import settings
from jaxaug.errors import InputError, suggest

FACTORIES: dict[str, Callable[..., policies.Policy]] = {
    "none": policies.none,
    "auto_augment": policies.auto_augment,
    "rand_augment": policies.rand_augment,
    "trivial_augment": policies.trivial_augment,
    "uniform_augment": policies.uniform_augment,
    "uniform": policies.uniform,
}


def build(config: settings.FixedPolicy) -> policies.Policy | policies.Schedule:
    arguments = {k: v for k, v in msgspec.structs.asdict(config).items() if v is not None}
    name = arguments.pop("name")
    factory = FACTORIES.get(name)
    path = Path(name).expanduser()
    if factory is None and not path.exists():
        raise InputError(f"policy.name: {name!r} is no file or policy; {suggest(name, FACTORIES)}")
    accepted = set(inspect.signature(factory).parameters) if factory else set()
    accepted |= {"fill", "sampling"} if "look" in accepted else set()
    if unused := sorted(arguments.keys() - accepted):
        raise InputError(f"policy.{unused[0]} has no meaning for the policy {name!r}.")
    if factory:
        return factory(**arguments)
    return policies.load_policy(path / "policy.json" if path.is_dir() else path)
