"""Turns the steps of a description into a policy's arrays, and back."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from jaxtyping import Array, Float, Int

from jaxaug.ops.executor import Layout
from jaxaug.spec import geometry, units
from jaxaug.spec.policy import Sign, Stage, Step

_SIGNS = get_args(Sign)
ABSENT = -1  # In `Steps.op`: pads a choice that has fewer steps than the longest.
_NO_MAGNITUDE = -1  # In `Steps.unit`.


class Steps(NamedTuple):
    """The fields of `Step`, for the S steps of each of K choices, or for a list of steps."""

    op: Int[Array, "*K S"]
    low: Float[Array, "*K S"]
    high: Float[Array, "*K S"]
    unit: Int[Array, "*K S"]
    sign: Int[Array, "*K S"]
    probability: Float[Array, "*K S"]


def of_choices(stages: Sequence[Stage], names: list[str]) -> tuple[Any, Steps]:
    """The weights and the steps of the choices, with a row for each stage."""
    count = max(len(stage.choices) for stage in stages)
    length = max(len(choice.steps) for stage in stages for choice in stage.choices)

    weights: Any = np.zeros((len(stages), count), np.float32)
    numbers = np.zeros((*weights.shape, length), np.int32)
    distinct: dict[Step | None, int] = {None: 0}
    for i, stage in enumerate(stages):
        own = np.array([choice.weight for choice in stage.choices])
        # Keeps the weights within float32.
        weights[i, : len(own)] = own if 1e-12 < own.max() < 1e12 else own / own.max()
        numbers[i, : len(own)] = [
            [distinct.setdefault(step, len(distinct)) for step in choice.steps]
            + [0] * (length - len(choice.steps))
            for choice in stage.choices
        ]
    return weights, _table([_encode(step, names) for step in distinct], numbers)


def of_factors(stages: Sequence[Stage], names: list[str], reflects: bool) -> tuple[Any, Layout]:
    """The steps around the draws, with a row for each stage, and where each of them stands."""
    warp, warps = _aligned([stage.warp for stage in stages])
    then, thens = _aligned([stage.then for stage in stages])
    drawn = {step.op for stage in stages for choice in stage.choices for step in choice.steps}
    last = tuple(map(names.index, then))
    layout = Layout(warp, reflects, last, frozenset(i for i in last if names[i] not in drawn))
    if not warp + then:
        return None, layout
    parts = [""] * len(names) + [*geometry.PARTS]  # They are numbered after the ops.
    rows = [
        [*(_encode(s, parts) for s in before), *(_encode(s, names) for s in after)]
        for before, after in zip(warps, thens, strict=True)
    ]
    return _table(rows, ...), layout


def _aligned(lists: list[tuple[Step, ...]]) -> tuple[tuple[str, ...], list[list[Step | None]]]:
    """Gives lists of steps one sequence of ops. Each has `None` where the step is another's."""
    keys = [tuple(step.op for step in steps) for steps in lists]
    distinct = list(dict.fromkeys(keys))
    rows = [
        [step for key in distinct for step in (steps if key == own else [None] * len(key))]
        for steps, own in zip(lists, keys, strict=True)
    ]
    return sum(distinct, ()), rows


def _table(encoded: Iterable[Any], index: Any) -> Steps:
    types = (np.int32, np.float32, np.float32, np.int32, np.int32, np.float32)
    fields = np.moveaxis(np.array(encoded), -1, 0)
    return Steps._make(row.astype(kind)[index] for row, kind in zip(fields, types, strict=True))


def _encode(step: Step | None, names: list[str]) -> tuple[float, ...]:
    if step is None:
        return ABSENT, 0, 0, 0, 0, 0
    unit = units.LENGTH_UNITS.index(step.unit) if step.unit in units.LENGTH_UNITS else 0
    unit = _NO_MAGNITUDE if step.magnitude is None else unit
    return names.index(step.op), *step.bounds, unit, _SIGNS.index(step.sign), step.probability


def decode(names: Sequence[str], *fields: float) -> Step:
    op, low, high, unit, sign, p = fields
    name, unit, sign = names[int(op)], int(unit), int(sign)
    if unit == _NO_MAGNITUDE:
        return Step(name, probability=decimal(p))
    magnitude = decimal(low) if low == high else (decimal(low), decimal(high))
    length_unit = units.LENGTH_UNITS[unit] if unit else None
    return Step(name, magnitude, length_unit, _SIGNS[sign], decimal(p))


def decimal(value: Any) -> float:
    """The shortest decimal that gives this float32 back: 0.1, not 0.10000000149."""
    return float(str(np.float32(value)))
