"""A policy as a pytree. It samples a plan for each image, and never touches pixels."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxaug import files
from jaxaug._xla import gather, rank
from jaxaug.errors import lookup
from jaxaug.ops import kinds
from jaxaug.ops.executor import Layout, Plan
from jaxaug.policies import encoding
from jaxaug.policies.encoding import Steps
from jaxaug.spec import geometry, policy_file, units
from jaxaug.spec.policy import Choice, PolicySpec, Sampling, Stage, Step, as_fill, rgb
from jaxaug.spec.space import Space
from jaxaug.trees import static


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

    A policy of independent factors also has a `warp` before the draws, and steps after them.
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
    factors: Steps | None = None
    """The steps of the warp, and then those that follow the draws."""
    layout: Layout = static(Layout())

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
        choices = _categorical(bits[0][..., 0], self.weights)
        return self._plan(bits, choices, height, width), choices

    @functools.partial(jax.jit, static_argnums=(3, 4))
    def plan_for(
        self, key: PRNGKeyArray, choices: Int[ArrayLike, "B draws"], height: int, width: int
    ) -> Plan:
        """The plan for choices that are given. Their coins, signs and magnitudes are drawn."""
        choices = jnp.asarray(choices)
        return self._plan(self._bits(key, len(choices)), choices, height, width)

    def _bits(self, key: PRNGKeyArray, batch: int) -> tuple[UInt32[Array, "B draws words"], Array]:
        """A word for each choice and three for each of its steps, and three for each factor."""
        shape = (batch, self.max_draws, 1 + 3 * self.steps.op.shape[-1])
        own, more = math.prod(shape), 3 * (len(self.layout.warp) + len(self.layout.last))
        # Drawn flat, the same bits take a third of the time to compile on a CPU.
        bits = jax.random.bits(key, (own + batch * more,), jnp.uint32)
        return bits[:own].reshape(shape), bits[own:].reshape(batch, more)

    def _plan(self, bits: tuple[Array, Array], choices: Array, height: int, width: int) -> Plan:
        table = jnp.stack([field.astype(jnp.float32) for field in self.steps], axis=1)
        step = Steps(*jnp.moveaxis(gather(table, choices), 2, 0))  # One gather compiles faster.
        in_use = jnp.arange(self.max_draws)[:, None] < self.draws
        sides = jnp.array([units.side_length(o.name, height, width) for o in self.ops], jnp.float32)
        op = jnp.where(in_use, jnp.maximum(step.op, 0), 0).astype(jnp.int32)
        is_on, *rest = _drawn(step, bits[0][..., 1:], gather(sides, op))
        op, value, seeds = (
            a.reshape(len(choices), math.prod(a.shape[1:])) for a in (op * is_on, *rest)
        )
        plan = Plan(op, value, seeds, self.fill, self.ops, self.sampling)
        return self._with_factors(plan, bits[1], height, width) if self.factors else plan

    def _with_factors(self, plan: Plan, bits: Array, height: int, width: int) -> Plan:
        assert self.factors is not None
        parts, last = self.layout.warp, np.array(self.layout.last, np.int32)
        names = [*parts, *(self.ops[op].name for op in last)]
        sides = np.array([units.side_length(name, height, width) for name in names], np.float32)
        is_on, value, seeds = _drawn(self.factors, bits, sides)
        flips = np.array([geometry.PARTS[name] is None for name in parts], bool)
        neutral, count = np.array([*map(geometry.neutral, parts)], np.float32), len(parts)
        return dataclasses.replace(
            plan,
            op=jnp.concatenate([plan.op, is_on[:, count:] * last], axis=1),
            value=jnp.concatenate([plan.value, value[:, count:]], axis=1),
            seed=jnp.concatenate([plan.seed, seeds[:, count:]], axis=1),
            warp=jnp.where(is_on[:, :count], jnp.where(flips, 1, value[:, :count]), neutral)
            if parts
            else None,
            layout=self.layout,
        )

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
        return _to_spec(each, [encoding.decimal(end) for end in np.asarray(self.ends)])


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


def _drawn(step: Steps, bits: Array, sides: ArrayLike) -> tuple[Array, Array, Array]:
    """Whether each step is taken, its value, and its seed, from three words a step."""
    coins, positions, seeds = jnp.split(bits, 3, axis=-1)
    magnitude = step.low + (step.high - step.low) * _unit_interval(positions)
    magnitude *= jnp.where(step.unit > 0, sides, 1)
    truncated = jnp.trunc(magnitude + jnp.sign(magnitude) * units.TRUNCATION_SLACK)
    magnitude = jnp.where(step.unit == 2, truncated, magnitude)
    flipped = (step.sign > 0) & (coins & 1 == 1)
    value = (step.sign == 2) + jnp.where(flipped, -magnitude, magnitude)
    return _unit_interval(coins) < step.probability, value, seeds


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


def described(spec: PolicySpec) -> Policy:
    """`from_spec`, for a description of one stage."""
    policy = from_spec(spec)
    assert isinstance(policy, Policy)
    return policy


def _stacked(look: PolicySpec, stages: Sequence[Stage], ops: Iterable[str], draws: int) -> Policy:
    """The stages as rows of one policy's arrays, with the space, fill and sampling of `look`."""
    names = ["identity", *sorted(set(ops) - {"identity"})]
    weights, steps = encoding.of_choices(stages, names)
    factors, layout = encoding.of_factors(stages, names, look.border == "reflect")
    each: Any = np.array([stage.draws for stage in stages], np.int32)
    fill: Any = np.array([rgb(look.fill)] * len(stages), np.int32)
    known = tuple(lookup(kinds.REGISTRY, name, "op") for name in names)
    return Policy(
        weights, steps, each, fill, known, draws, look.sampling, look.space, factors, layout
    )


def _to_spec(policies: list[Policy], ends: list[float]) -> PolicySpec:
    first = policies[0]
    names = [op.name for op in first.ops]
    decode = functools.cache(functools.partial(encoding.decode, (*names, *geometry.PARTS)))

    @functools.cache  # The stages of a long schedule often differ only in their weights.
    def rows(table: bytes) -> list[tuple[Step, ...]]:
        fields = np.frombuffer(table).reshape(*first.steps.op.shape, len(Steps._fields))
        return [*map(present, fields.tolist())]

    def present(row: list[list[float]]) -> tuple[Step, ...]:
        return tuple(decode(*step) for step in row if step[0] != encoding.ABSENT)

    stages, count = [], len(first.layout.warp)
    for policy, end in zip(jax.device_get(policies), ends, strict=True):
        steps = rows(np.stack(policy.steps, -1, dtype=np.float64).tobytes())
        weights = policy.weights.astype(np.float32).astype(str).astype(float).tolist()
        choices = [Choice(*pair) for pair in zip(steps, weights, strict=True) if any(pair)]
        own = np.stack(policy.factors, -1, dtype=np.float64).tolist() if policy.factors else []
        factors = present(own[:count]), present(own[count:])
        stages.append(Stage(tuple(choices), int(policy.draws), end, *factors))
    fill = as_fill(*np.asarray(first.fill).tolist())
    border: Any = "reflect" if first.layout.reflects else "fill"
    return PolicySpec(tuple(stages), first.space, fill, first.sampling, border)
