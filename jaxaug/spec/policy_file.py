"""Reads and writes `policy.json`. docs/policies.md describes the format."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from jaxaug import files, schema
from jaxaug.errors import InputError
from jaxaug.spec import geometry, units
from jaxaug.spec.policy import PolicySpec, Stage, Step

FORMAT = "jaxaug-policy"
VERSION = 3
"""Version 2 adds a stage's `weights`, and version 3 its `warp` and `then`, and `border`. A file is
written in the earliest version that can hold it."""
MAX_BYTES = 256 << 20
_FACTORS = {"warp", "then"}


def load(path: files.PathLike) -> PolicySpec:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"a policy file holds at most {MAX_BYTES >> 20} MiB.")
        return _parse(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def save(spec: PolicySpec, path: files.PathLike) -> None:
    files.write_text(path, dumps(spec))


def dumps(spec: PolicySpec) -> str:
    """JSON with one choice a line, so that people can read, edit and diff it."""
    repeats = [False, *(_same_steps(*pair) for pair in itertools.pairwise(spec.stages))]
    has_factors = spec.border != "fill" or any(stage.warp or stage.then for stage in spec.stages)
    head = {
        "format": FORMAT,
        "version": 3 if has_factors else 2 if any(repeats) else 1,
        "space": spec.space,
        "fill": spec.fill,
        "sampling": spec.sampling,
        **({"border": spec.border} if has_factors else {}),
    }
    fields = "".join(f'  "{name}": {json.dumps(value)},\n' for name, value in head.items())
    stages = ",\n".join(map(_dump_stage, spec.stages, repeats))
    return f'{{\n{fields}  "stages": [\n{stages}\n  ]\n}}\n'


def _same_steps(first: Stage, second: Stage) -> bool:
    one, other = ((s.warp, s.then, [c.steps for c in s.choices]) for s in (first, second))
    return one == other


def _dump_stage(stage: Stage, repeats: bool) -> str:
    if repeats:
        weights = [choice.weight for choice in stage.choices]
        return "    " + json.dumps({"until": stage.until, "draws": stage.draws, "weights": weights})
    choices = [{"weight": c.weight, "steps": [*map(_spell_out, c.steps)]} for c in stage.choices]
    fields = [
        f'"until": {stage.until}',
        _lines("warp", [_spell_out(step, geometry.PARTS) for step in stage.warp]),
        f'"draws": {stage.draws}',
        _lines("choices", choices),
        _lines("then", [*map(_spell_out, stage.then)]),
    ]
    return f"    {{{', '.join(filter(None, fields))}}}"


def _lines(name: str, items: list[dict[str, Any]]) -> str:
    lines = ",\n".join("      " + json.dumps(item) for item in items)
    return f'"{name}": [\n{lines}\n    ]' if items else ""


def _spell_out(step: Step, quantities: Mapping[str, Any] = units.QUANTITIES) -> dict[str, Any]:
    if step.magnitude is None:
        return {"op": step.op, "probability": step.probability}
    quantity = quantities.get(step.op)
    return {
        "op": step.op,
        "magnitude": step.magnitude,
        "unit": step.unit or (quantity.unit if quantity else None),
        "sign": step.sign,
        "probability": step.probability,
    }


def _parse(document: Any) -> PolicySpec:
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f'format: expected "{FORMAT}"; this is not a jaxaug policy.')
    version = document.pop("version", None)
    if version not in range(1, VERSION + 1) or isinstance(version, bool):
        newer = isinstance(version, int) and version > VERSION
        advice = " A newer jaxaug wrote this file: upgrade to read it." if newer else ""
        raise InputError(f"version: expected 1 to {VERSION}, got {version!r}.{advice}")
    stages = document.get("stages")
    if version == 1 or not isinstance(stages, list):
        return schema.parse(document, PolicySpec)
    # A stage that has only weights is checked with a stand-in, and then given its real choices.
    bare = {i: s for i, s in enumerate(stages) if isinstance(s, dict) and "choices" not in s}
    weights = {
        i: schema.parse(stage.pop("weights"), list[schema.NonNegative], f"stages[{i}].weights")
        for i, stage in bare.items()
        if i and "weights" in stage and not _FACTORS & stage.keys()
    }
    for i, stage in bare.items():
        if i in weights or _FACTORS & stage.keys():  # Factors need no choices beside them.
            stage["choices"] = [{"steps": []}]
    spec = schema.parse(document, PolicySpec)
    stages = list(spec.stages)
    for i, own in weights.items():
        try:
            stages[i] = stages[i - 1].reweighted(own, stages[i].until, stages[i].draws)
        except InputError as error:
            raise InputError(f"stages[{i}]: {error}.") from None
    return msgspec.structs.replace(spec, stages=tuple(stages))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise InputError(f"field {max(names, key=names.count)} appears twice in one object.")
    return fields
