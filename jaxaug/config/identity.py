"""Decides whether a directory's stored run is the one that a config asks for."""

from pathlib import Path
from typing import Any

import msgspec

from jaxaug.config import fields
from jaxaug.config.settings import Settings
from jaxaug.errors import InputError

# These do not change the result. Files may move: their content is compared instead.
_FREE = ("runtime.", "data.dir", "data.source", "policy.name", "published")
_READ_OTHERWISE = " If the files are the same, jaxaug 0.2.0 misread their splits or labels."


def record(asked: Settings, resolved: Settings, contents: dict[str, str]) -> dict[str, Any]:
    """What `config.json` holds. `contents` has a fingerprint of the data and of the policy."""
    before, after = fields.as_json(asked), fields.as_json(resolved)
    automatic = [path for path in after if before[path] != after[path]]
    return msgspec.to_builtins(resolved) | {"automatic": automatic, "contents": contents}


def inherit(asked: Settings, stored: dict[str, Any]) -> Settings:
    """Keeps the values that were automatic, so that a run resumes alike on another device."""
    settings, values = msgspec.to_builtins(asked), fields.flatten(stored)
    for path in stored.get("automatic", ()):
        section, name = path.split(".")
        if settings[section].get(name, False) is None:
            settings[section][name] = values[path]
    return msgspec.convert(settings, Settings)


def require_same(now: dict[str, Any], stored: dict[str, Any], workdir: Path) -> None:
    """Refuses a run that differs. A field newer than the stored run had its default then."""
    before, after = (fields.as_json(_settings(config)) for config in (stored, now))
    newer = set(now["automatic"]) - fields.flatten(stored).keys()
    for path, value in after.items():
        if before.get(path) != value and not path.startswith(_FREE) and path not in newer:
            raise InputError(
                f"{workdir} holds a run with {path}={before.get(path)!r}, not {value!r}; "
                "choose another workdir."
            )
    note = _READ_OTHERWISE if stored["earlier_rules"] else ""
    for path, fingerprint in now["contents"].items():
        if stored["contents"][path] != fingerprint:
            raise InputError(
                f"{workdir} holds a run whose {path}, {before[path]!r}, had other content than "
                f"{after[path]!r} has now; choose another workdir.{note}"
            )


def _settings(config: dict[str, Any]) -> Settings:
    sections = {name: config[name] for name in Settings.__struct_fields__ if name in config}
    return fields.parse(sections)
