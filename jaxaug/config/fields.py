"""Makes `ConfigDict`s, changes them by dotted path, and checks them."""

import copy
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from jaxaug import data as data_sets
from jaxaug import files, models, schema, usercode
from jaxaug import search as searches
from jaxaug.config import fixed_policy
from jaxaug.config.search_section import SearchSection, defaults, name_of
from jaxaug.config.settings import Settings
from jaxaug.errors import InputError, lookup, suggest
from jaxaug.learner.optimizer import NAMES


def make_config(
    data: files.PathLike | data_sets.Dataset | None = None,
    model: Any = None,
    search: str | None = None,
    policy: files.PathLike | None = None,
) -> ConfigDict:
    """A locked config: a misspelt field is an error. Fields left `None` follow from the data.

    Args:
        data: A data set's name, a path, or a `jaxaug.data.Dataset`. The default is "digits".
        model: A model's name, or a Flax class or factory as for `jaxaug.models.register`.
        search: "factors", "ohl", "autoaugment", "fast_autoaugment", "pba", "randaugment" or
            "none". The default is "factors", or "none" with a `policy`. If no search is named and
            one of OHL's fields is set, it is OHL with per-image rewards.
        policy: A fixed policy: a function of `jaxaug.policies` by name, or a `policy.json`.

    Example:
        >>> config = jaxaug.make_config(data="digits", model="small", search="ohl")
        >>> config.search.eta_theta = 0.1
    """
    config = ConfigDict(type_safe=False)  # An integer default must not refuse a float.
    for name, value in msgspec.to_builtins(Settings()).items():
        config[name] = ConfigDict(value, type_safe=False) if isinstance(value, dict) else value
    config.search = SearchSection.of(None)
    choose(config.lock(), data, model, search, policy)
    return config


def choose(config: ConfigDict, data: Any, model: Any, search: str | None, policy: Any) -> None:
    """Sets those of `make_config`'s four choices that are not `None`."""
    if isinstance(data, data_sets.Dataset):
        data_sets.register(name := f"arrays:{data.fingerprint}", data)
        data = name
    if search in fixed_policy.FACTORIES and search != "none" and policy is None:
        if (namesake := search.replace("_", "")) in searches.names():
            raise InputError(
                f"{search!r} is a fixed policy, for --policy; the search is {namesake!r}."
            )
        search, policy = None, search
    if data is not None:
        config.data.source = os.fspath(data)
    if model is not None:
        config.model.name = model
    if policy is not None:
        config.policy.name, search = os.fspath(policy), search or "none"
    if search is not None:
        if searches.get(search) is not searches.get(name_of(config.search)):
            config.search = SearchSection.of(search)  # It starts from its own defaults.
        config.search.name = search


def from_file(path: files.PathLike) -> ConfigDict:
    """Calls the `get_config()` of a Python file. `file.py:text` passes it the text."""
    config = _call(path, "get_config")
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} needs a get_config() that returns jaxaug.make_config(...).")
    return config


def sweep_from_file(path: files.PathLike) -> dict[str, Any]:
    """What the file's `get_sweep()` returns, if it has one: arguments of `jaxaug.sweep`."""
    arguments = _call(path, "get_sweep") or {}
    if not isinstance(arguments, Mapping):
        raise InputError(f"{path}: get_sweep() must return a dict of jaxaug.sweep's arguments.")
    return dict(arguments)


def _call(path: files.PathLike, function: str) -> Any:
    name, _, argument = str(path).partition(".py:")
    file = Path(name + ".py" if argument else name)
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"The config {file} is not a Python file that exists.")
    try:
        found = runpy.run_path(str(file)).get(function)
        return found(*filter(None, [argument])) if found else None
    except (AttributeError, KeyError) as error:
        if "config is locked" not in str(error) and "Did you mean" not in str(error):
            raise
        lines = str(error).strip("\"'").replace("\\n", "\n").splitlines()
        advice = [line for line in lines[1:] if line.startswith("Did you mean")]
        raise InputError(
            " ".join([f"{file}: {lines[0].split(' and cannot')[0]}.", *advice])
        ) from None


def override(config: ConfigDict, path: str, value: Any) -> None:
    """Sets a field by its dotted path, such as "search.eta_theta"."""
    known = [*flatten(config.to_dict()), "train.metrics"]  # A dict of metrics is one field.
    if path not in known:
        raise InputError(f"Unknown config field {path!r}; {suggest(path, known)}")
    section, _, name = path.rpartition(".")
    with config.ignore_type():
        (config[section] if section else config)[name] = value


def overridden(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets several fields. The search's name goes first, as it decides which others there are."""
    for path in sorted(overrides, key=lambda path: path != "search.name"):
        override(config, path, overrides[path])
    return config


def as_begun(config: Any, search: str | None) -> Any:
    """The config for a directory that began with a `search`, which it keeps if none is named."""
    section = dict(config.get("search", {}))
    if section.get("name") or search not in searches.UNNAMED or name_of(section) == search:
        return config
    config = copy.deepcopy(config)
    unset = {field: x for field, x in defaults(search).items() if section.get(field) is None}
    if isinstance(config, ConfigDict):
        return overridden(config, {f"search.{field}": x for field, x in unset.items()})
    return {**config, "search": section | unset}


def check(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """A config's settings, with every field present and within its limits."""
    settings = parse(config)
    searches.get(settings.search["name"]).check(search_options(settings))
    if (optimizer := settings.train.optimizer) and not usercode.is_reference(optimizer):
        lookup(dict.fromkeys(NAMES), optimizer, "train.optimizer")
    if settings.train.minutes and settings.train.epochs:
        raise InputError("train.minutes and train.epochs both set the length; unset one of them.")
    if settings.model.name is not None:
        models.find(settings.model.name, settings.model.width)
    return settings


def parse(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """`check`, without looking for any code, so that a stored config imports nothing."""
    fields = _as_text(config.to_dict() if isinstance(config, ConfigDict) else config)
    chosen = dict(fields.get("search", {}))
    kind, asked = searches.get(name := name_of(chosen)), chosen.pop("name", None)
    if not asked:
        chosen = {field: x for field, x in chosen.items() if x is not None}
    for field in chosen.keys() - set(kind.Options.__struct_fields__):
        raise InputError(f"The search {name!r} has no field search.{field}; leave it unset.")
    if asked:
        chosen |= {field: x for field, x in kind.when_named.items() if chosen.get(field) is None}
    options = schema.parse(chosen, kind.Options, "search", lenient=True)
    search = {"name": name, **msgspec.to_builtins(options)}
    settings = schema.parse(fields | {"search": search}, Settings, lenient=True)
    if kind.learns and settings.policy.name != "none":
        raise InputError(
            f"policy.name is {settings.policy.name!r}, but the search {name!r} learns its own "
            "policy: set search.name to none to train with a fixed one."
        )
    return settings


def _as_text(value: Any, path: str = "") -> Any:
    """The same fields, with a reference in the place of each function, class or optimiser."""
    if path in ("train.metrics", "runtime.callbacks"):
        if isinstance(value, Mapping):
            return [f"{name}={_as_text(own)}" for name, own in value.items()]
        several = value.split(",") if isinstance(value, str) else value or ()
        return [*map(_as_text, several if isinstance(several, list | tuple) else [several])]
    if isinstance(value, Mapping):
        return {name: _as_text(own, f"{path}.{name}".lstrip(".")) for name, own in value.items()}
    return usercode.name_of(value) if usercode.is_code(value) else value


def search_options(settings: Settings) -> Any:
    fields = dict(settings.search)
    return schema.parse(fields, searches.get(fields.pop("name")).Options, "search")


def as_json(settings: Settings) -> dict[str, Any]:
    """Each field by its dotted path, as JSON would give it back."""
    return flatten(msgspec.json.decode(msgspec.json.encode(settings)))


def flatten(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
