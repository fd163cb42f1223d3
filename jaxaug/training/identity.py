"""Decides whether a directory's stored run is the one that a config asks for.

Fields are compared by value. Data, policies and first weights are compared by content, and so is
the user's own code, whatever it is called.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from jaxaug import models, spaces, usercode
from jaxaug import search as searches
from jaxaug.config import fields
from jaxaug.config.settings import Settings
from jaxaug.errors import InputError
from jaxaug.ops.single import REGISTERED
from jaxaug.spec.policy import PolicySpec

# These do not change the result. Files may move: their content is compared instead.
_FREE = ("runtime.", "data.dir", "data.source", "policy.name", "train.init_from", "published")
_READ_OTHERWISE = " If the files are the same, jaxaug 0.2.0 misread their splits or labels."


def record(
    asked: Settings, resolved: Settings, contents: dict[str, str], policy: PolicySpec
) -> dict[str, Any]:
    """What `config.json` holds. `contents` has a fingerprint of each file that a field names."""
    before, after = fields.as_json(asked), fields.as_json(resolved)
    automatic = [path for path in after if before[path] != after[path]]
    code = {what: usercode.fingerprint(own) for what, own in _users_code(after, policy)}
    return msgspec.to_builtins(resolved) | {
        "automatic": automatic,
        "contents": contents,
        "code": code,
    }


def _users_code(values: dict[str, Any], policy: PolicySpec) -> Iterator[tuple[str, Any]]:
    """Everything that the run executes and that is not jaxaug's own, each with what to call it."""
    used = {step.op for _, step in policy.steps()}
    for path, value in values.items():
        if value is None or path.startswith(_FREE):
            continue
        if path in ("model.name", "search.child_model"):
            if not models.is_built_in(value):
                yield path, models.find(value)
        elif path == "search.name" and not searches.is_built_in(value):
            yield path, searches.get(value)
        elif path == "search.space" and not spaces.is_built_in(value):
            used |= spaces.get(value).ops.keys()
            yield path, spaces.get(value)
        elif path.startswith(("train.", "search.")):
            names = filter(usercode.is_reference, value if isinstance(value, list) else [value])
            if code := [usercode.find(name.rpartition("=")[2], path) for name in names]:
                yield path, code
    yield from ((f"op {name!r}", own) for name in sorted(used) if (own := REGISTERED.get(name)))


def inherit(asked: Settings, stored: dict[str, Any]) -> Settings:
    """Keeps the values that were automatic, so that a run resumes alike on another device."""
    settings, values = msgspec.to_builtins(asked), fields.flatten(stored)
    for path in stored.get("automatic", ()):
        section, name = path.split(".")
        # Code that a directory names is never imported unless the config names it too.
        if settings[section].get(name, False) is None and not usercode.is_reference(values[path]):
            settings[section][name] = values[path]
    return msgspec.convert(settings, Settings)


def require_same(now: dict[str, Any], stored: dict[str, Any], workdir: Path) -> None:
    """Refuses a run that differs. A field newer than the stored run had its default then."""
    for difference in _differences(now, stored):
        raise InputError(f"{workdir} holds a run {difference}")


def _differences(now: dict[str, Any], stored: dict[str, Any]) -> Iterator[str]:
    before, after = (fields.as_json(_settings(config)) for config in (stored, now))
    newer, advice = set(now["automatic"]) - fields.flatten(stored).keys(), "choose another workdir."
    for path, value in after.items():
        differs = usercode.plain(before.get(path)) != usercode.plain(value)
        if differs and not path.startswith(_FREE) and path not in newer:
            yield f"with {path}={before.get(path)!r}, not {value!r}; {advice}"
    for path in sorted(now["contents"].keys() | stored["contents"].keys()):
        if stored["contents"].get(path) != now["contents"].get(path):
            note = _READ_OTHERWISE * (stored["earlier_rules"] and path == "data.source")
            yield (
                f"whose {path}, {before[path]!r}, had other content than {after[path]!r} has now; "
                f"{advice}{note}"
            )
    ours, theirs = now["code"], stored.get("code", now["code"])  # None was stored before 0.3.0.
    for what in sorted(ours.keys() | theirs.keys()):
        if what not in ours or what not in theirs or not usercode.agree(ours[what], theirs[what]):
            name = f", {usercode.plain(after[what])!r}," if what in after else ""
            yield f"whose {what}{name} has been redefined since; put it back, or {advice}"


def _settings(config: dict[str, Any]) -> Settings:
    sections = {name: config[name] for name in Settings.__struct_fields__ if name in config}
    return fields.parse(sections)
