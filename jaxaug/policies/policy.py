"""A policy as a pytree. It samples a plan for each image, and never touches pixels."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxaug import files
from jaxaug._xla import gather, rank
from jaxaug.errors import lookup
from jaxaug.ops import kinds
from jaxaug.ops.executor import Plan
from jaxaug.spec import policy_file, units
from jaxaug.spec.policy import Choice, PolicySpec, Sampling, Sign, Stage, Step, rgb
from jaxaug.spec.space import Space
from jaxaug.trees import static

_SIGNS = get_args(Sign)
_ABSENT = -1  # In `Steps.op`: pads a choice that has fewer steps than the longest.
_NO_MAGNITUDE = -1  # In `Steps.unit`.


class Steps(NamedTuple):
    """The fields of `Step`, for the S steps of each of K choices."""

    op: Int[Array, "K S"]
    low: Float[Array, "K S"]
    high: Float[Array, "K S"]
    unit: Int[Array, "K S"]
    sign: Int[Array, "K S"]
    probability: Float[Array, "K S"]


class _Exportable:
    def to_spec(self) -> PolicySpec:
        raise NotImplementedError

    def save(self, path: files.PathLike) -> None:
        """Writes `policy.json`."""
        policy_file.save(self.to_spec(), path)

    def op_shares(self) -> dict[str, float]:
        """Each op's share of the draws. A step that is skipped counts as identity."""
        return self.to_spec().op_shares()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy(_Exportable):
    """Each image draws `draws` of K weighted choices, and each choice is S steps.

    The arrays are values, so changing them compiles nothing. `ops[0]` is the identity.

    Example:
        >>> policy = jaxaug.policies.uniform("ohl", num_ops=1)
        >>> only_first = policy.with_weights(jnp.zeros(36).at[0].set(1))
        >>> plan, choices = only_first.sample(key, batch=4, height=32, width=32)
        >>> choices.ravel().tolist()
        [0, 0, 0, 0]
    """

    weights: Float[Array, " K"]
    steps: Steps
    draws: Int[Array, ""]
    fill: Int[Array, " 3"]
    ops: tuple[kinds.Op, ...] = static()
    max_draws: int = static()
    sampling: Sampling = static()
    space: str = static()

    def at(self, progress: ArrayLike) -> "Policy":
        """A policy is the same at every point of training."""
        return self

    def with_weights(self, weights: Float[Array, " K"]) -> "Policy":
        return dataclasses.replace(self, weights=weights)

    def sample(
        self, key: PRNGKeyArray, batch: int, height: int, width: int
    ) -> tuple[Plan, Int[Array, "B draws"]]:
        """Draws a plan for `batch` images of a size. Also returns the choices that it drew."""
        bits = self._bits(key, batch)
        choices = _categorical(bits[..., 0], self.weights)
        return self._plan(bits, choices, height, width), choices

    @functools.partial(jax.jit, static_argnums=(3, 4))
    def plan_for(
        self, key: PRNGKeyArray, choices: Int[ArrayLike, "B draws"], height: int, width: int
    ) -> Plan:
        """The plan for choices that are given. Their coins, signs and magnitudes are drawn."""
        choices = jnp.asarray(choices)
        return self._plan(self._bits(key, len(choices)), choices, height, width)

    def _bits(self, key: PRNGKeyArray, batch: int) -> UInt32[Array, "B draws words"]:
        """A word for each choice, and three for each of its steps."""
        shape = (batch, self.max_draws, 1 + 3 * self.steps.op.shape[-1])
        # Drawn flat, the same bits take a third of the time to compile on a CPU.
        return jax.random.bits(key, (math.prod(shape),), jnp.uint32).reshape(shape)

    def _plan(self, bits: Array, choices: Array, height: int, width: int) -> Plan:
        coins, positions, seeds = jnp.split(bits[..., 1:], 3, axis=-1)
        table = jnp.stack([field.astype(jnp.float32) for field in self.steps], axis=1)
        step = Steps(*jnp.moveaxis(gather(table, choices), 2, 0))  # One gather compiles faster.

        in_use = jnp.arange(self.max_draws)[:, None] < self.draws
        op = jnp.where(in_use & (_unit_interval(coins) < step.probability), step.op, 0)
        op = op.astype(jnp.int32)
        magnitude = step.low + (step.high - step.low) * _unit_interval(positions)
        sides = jnp.array([units.side_length(o.name, height, width) for o in self.ops], jnp.float32)
        magnitude *= jnp.where(step.unit > 0, gather(sides, op), 1)
        truncated = jnp.trunc(magnitude + jnp.sign(magnitude) * units.TRUNCATION_SLACK)
        magnitude = jnp.where(step.unit == 2, truncated, magnitude)
        flipped = (step.sign > 0) & (coins & 1 == 1)
        value = (step.sign == 2) + jnp.where(flipped, -magnitude, magnitude)

        op, value, seeds = (
            a.reshape(len(bits), math.prod(a.shape[1:])) for a in (op, value, seeds)
        )
        return Plan(op, value, seeds, self.fill, self.ops, self.sampling)

    def to_spec(self) -> PolicySpec:
        return _to_spec([self], [1.0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Schedule(_Exportable):
    """Policies that take turns over training. Every array in `stages` has a leading stage axis.

    Example:
        >>> stages = [jaxaug.policies.none(), jaxaug.policies.trivial_augment()]
        >>> jaxaug.policies.schedule(stages).at(0.25).op_shares()
        {'identity': 1.0}
    """

    stages: Policy
    ends: Float[Array, " stages"]

    def at(self, progress: ArrayLike) -> Policy:
        """The policy in force at a fraction of training, from 0 to 1, which may be traced."""
        return _row(self.stages, jnp.sum(self.ends[:-1] <= progress))

    def to_spec(self) -> PolicySpec:
        stages = jax.device_get(self.stages)
        each = [jax.tree.map(lambda f, i=i: f[i], stages) for i in range(len(self.ends))]
        return _to_spec(each, [_decimal(end) for end in np.asarray(self.ends)])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Candidates:
    """A policy for each replica. Every array in `policies` has a leading replica axis.

    Example:
        >>> ohl = jaxaug.ohl.perturbed()
        >>> candidates, _ = ohl.explore(ohl.init(), key, 2)
        >>> policy_of_replica_1 = candidates[1]
    """

    policies: Policy

    @classmethod
    def of(cls, space: Space, stages: Sequence[Stage], max_draws: int = 1) -> "Candidates":
        """Candidates of one space and shape share a compiled program, whichever ops they use."""
        spec = PolicySpec((Stage((Choice(()),)),), space.name, space.fill, space.sampling)
        return cls(_stacked(spec, stages, space.ops, max_draws))

    def __getitem__(self, replica: ArrayLike) -> Policy:
        return _row(self.policies, replica)


def _row(policies: Policy, index: ArrayLike) -> Policy:
    return jax.tree.map(lambda field: jnp.asarray(field)[index], policies)


def _unit_interval(bits: UInt32[Array, "..."]) -> Float[Array, "..."]:
    return (bits >> 8).astype(jnp.float32) * 2.0**-24


def _categorical(bits: UInt32[Array, "..."], weights: Float[Array, " K"]) -> Int[Array, "..."]:
    """Inverts the cumulative weights, as integers so that a weight of 0 is never drawn."""
    edges = jnp.cumsum((weights / weights.sum() * 2.0**30).astype(jnp.uint32))
    return rank(edges, jax.lax.rem(bits >> 2, edges[-1])).astype(jnp.int32)


def from_spec(spec: PolicySpec) -> Policy | Schedule:
    """The pytree for a description: a `Policy` if it has one stage, else a `Schedule`.

    Example:
        >>> policy = jaxaug.policies.from_spec(jaxaug.policies.trivial_augment().to_spec())
    """
    spec.require_ops(kinds.REGISTRY, "jaxaug.ops.register")
    used = {step.op for _, step in spec.steps()}
    stages = _stacked(spec, spec.stages, used, max(stage.draws for stage in spec.stages))
    if len(spec.stages) == 1:
        return jax.device_put(jax.tree.map(lambda field: field[0], stages))
    ends = np.array([stage.until for stage in spec.stages], np.float32)
    return jax.device_put(Schedule(stages, ends))  # type: ignore[arg-type]


def _stacked(look: PolicySpec, stages: Sequence[Stage], ops: Iterable[str], draws: int) -> Policy:
    """The stages as rows of one policy's arrays, with the space, fill and sampling of `look`."""
    names = ["identity", *sorted(set(ops) - {"identity"})]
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
    table = np.array([_encode(s, names) if s else (_ABSENT, 0, 0, 0, 0, 0) for s in distinct])
    types = (np.int32, np.float32, np.float32, np.int32, np.int32, np.float32)
    steps = Steps._make(row.astype(kind)[numbers] for row, kind in zip(table.T, types, strict=True))
    each: Any = np.array([stage.draws for stage in stages], np.int32)
    fill: Any = np.array([rgb(look.fill)] * len(stages), np.int32)
    known = tuple(lookup(kinds.REGISTRY, name, "op") for name in names)
    return Policy(weights, steps, each, fill, known, draws, look.sampling, look.space)


def _encode(step: Step, names: list[str]) -> tuple[float, ...]:
    unit = units.LENGTH_UNITS.index(step.unit) if step.unit in units.LENGTH_UNITS else 0
    unit = _NO_MAGNITUDE if step.magnitude is None else unit
    return names.index(step.op), *step.bounds, unit, _SIGNS.index(step.sign), step.probability


def _decode(policy: Policy, *fields: float) -> Step:
    op, low, high, unit, sign, p = fields
    name, unit, sign = policy.ops[int(op)].name, int(unit), int(sign)
    if unit == _NO_MAGNITUDE:
        return Step(name, probability=_decimal(p))
    magnitude = _decimal(low) if low == high else (_decimal(low), _decimal(high))
    length_unit = units.LENGTH_UNITS[unit] if unit else None
    return Step(name, magnitude, length_unit, _SIGNS[sign], _decimal(p))


def _to_spec(policies: list[Policy], ends: list[float]) -> PolicySpec:
    decode = functools.cache(functools.partial(_decode, policies[0]))

    @functools.cache  # The stages of a long schedule often differ only in their weights.
    def rows(table: bytes) -> list[tuple[Step, ...]]:
        fields = np.frombuffer(table).reshape(*policies[0].steps.op.shape, len(Steps._fields))
        return [tuple(decode(*s) for s in row if s[0] != _ABSENT) for row in fields.tolist()]

    stages = []
    for policy, end in zip(jax.device_get(policies), ends, strict=True):
        steps = rows(np.stack(policy.steps, -1, dtype=np.float64).tobytes())
        weights = policy.weights.astype(np.float32).astype(str).astype(float).tolist()
        choices = [Choice(*pair) for pair in zip(steps, weights, strict=True) if any(pair)]
        stages.append(Stage(tuple(choices), int(policy.draws), end))
    red, green, blue = np.asarray(policies[0].fill).tolist()
    fill = red if red == green == blue else (red, green, blue)
    return PolicySpec(tuple(stages), policies[0].space, fill, policies[0].sampling)


def _decimal(value: Any) -> float:
    """The shortest decimal that gives this float32 back: 0.1, not 0.10000000149."""
    return float(str(np.float32(value)))
