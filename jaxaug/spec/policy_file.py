"""Reads and writes `policy.json`. docs/policies.md describes the format."""

import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from jaxaug import files, schema
from jaxaug.errors import InputError
from jaxaug.spec import units
from jaxaug.spec.policy import PolicySpec, Stage, Step

FORMAT = "jaxaug-policy"
VERSION = 2
"""Version 2 adds a stage's `weights`. A file that needs none is written as version 1."""
MAX_BYTES = 256 << 20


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
    head = {
        "format": FORMAT,
        "version": VERSION if any(repeats) else 1,
        "space": spec.space,
        "fill": spec.fill,
        "sampling": spec.sampling,
    }
    fields = "".join(f'  "{name}": {json.dumps(value)},\n' for name, value in head.items())
    stages = ",\n".join(map(_dump_stage, spec.stages, repeats))
    return f'{{\n{fields}  "stages": [\n{stages}\n  ]\n}}\n'


def _same_steps(first: Stage, second: Stage) -> bool:
    return [choice.steps for choice in first.choices] == [choice.steps for choice in second.choices]


def _dump_stage(stage: Stage, repeats: bool) -> str:
    if repeats:
        weights = [choice.weight for choice in stage.choices]
        return "    " + json.dumps({"until": stage.until, "draws": stage.draws, "weights": weights})
    choices = ",\n".join(
        "      " + json.dumps({"weight": choice.weight, "steps": [*map(_spell_out, choice.steps)]})
        for choice in stage.choices
    )
    return f'    {{"until": {stage.until}, "draws": {stage.draws}, "choices": [\n{choices}\n    ]}}'


def _spell_out(step: Step) -> dict[str, Any]:
    if step.magnitude is None:
        return {"op": step.op, "probability": step.probability}
    quantity = units.QUANTITIES.get(step.op)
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
    weights = {
        i: schema.parse(stage.pop("weights"), list[schema.NonNegative], f"stages[{i}].weights")
        for i, stage in enumerate(stages)
        if i and isinstance(stage, dict) and "weights" in stage and "choices" not in stage
    }
    for i in weights:
        stages[i]["choices"] = [{"steps": []}]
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
