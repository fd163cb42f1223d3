"""The factors that suit a data set, and the policy that a state of the rule stands for."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from jaxaug.errors import InputError, lookup
from jaxaug.spec import units
from jaxaug.spec.policy import Border, Choice, Fill, PolicySpec, Stage, Step, as_fill
from jaxaug.spec.space import listed
from jaxaug.tuning import rule
from jaxaug.tuning.factors import FACTORS, NAMES, SYMMETRIES, Factor

_SAMPLE = 64
_PLAIN_SHARE, _PLAIN_LEVELS = 0.6, 12  # So much of the edges, so near one colour, is a background.
_DRAW_SIZE = 14  # TrivialAugment's ops, with the identity.
_DRAW_REACH = 2  # An op of the draw is rare, and reaches so many times as far.
_FADES_BELOW = 0.2  # A weaker factor is applied less often too.


class Row(NamedTuple):
    """A step of the policy."""

    place: str
    op: str
    factor: Factor


class Numbers(NamedTuple):
    """For each row: the ends of its magnitude, and its chance. One of the draw has a weight."""

    low: Any
    high: Any
    chance: Any


@dataclasses.dataclass(frozen=True)
class FactorSpace:
    """The factors that are searched, by name, and what a warp or Cutout uncovers."""

    names: tuple[str, ...] = NAMES
    fill: Fill = 128
    border: Border = "reflect"

    @classmethod
    def suited_to(
        cls, images: Iterable[UInt8[np.ndarray, "H W C"]], exclude: str | Iterable[str] = ()
    ) -> "FactorSpace":
        """A plain background is continued, and any other border reflected. Grey has no colour."""
        images = [np.atleast_3d(image) for image in images]
        is_grey = all((image == image[..., :1]).all() for image in images)
        images = [np.broadcast_to(image, (*image.shape[:2], 3)) for image in images]
        edges = np.concatenate([e for x in images for e in (x[0], x[-1], x[:, 0], x[:, -1])])
        middle = np.median(edges, axis=0)
        is_plain = (np.abs(edges - middle).max(axis=1) <= _PLAIN_LEVELS).mean() >= _PLAIN_SHARE
        colour = middle if is_plain else np.mean([x.mean(axis=(0, 1)) for x in images], axis=0)
        left_out = excluded(exclude) | ({"color"} if is_grey else set())
        if not (names := tuple(name for name in NAMES if name not in left_out)):
            raise InputError("exclude leaves no factor to search.")
        fill = as_fill(*map(round, colour.tolist()))
        return cls(names, fill, "fill" if is_plain else "reflect")

    @property
    def searched(self) -> np.ndarray:
        """For each of `FACTORS`, whether it is."""
        return np.isin(NAMES, self.names)

    @functools.cached_property
    def rows(self) -> list[Row]:
        """Those of the warp, those after the draw, and those of the draw."""
        own = [factor for factor in FACTORS if factor.name in self.names]
        groups = {place: [f for f in own if f.place == place] for place in ("warp", "then")}
        groups["draw"] = [factor for factor in own if factor.in_draw]
        return [Row(place, op, f) for place, group in groups.items() for f in group for op in f.ops]

    def for_training(self, state: rule.State, progress: Any = 0.0, xp: Any = np) -> Numbers:
        """The policy at a share of the way through training."""
        strength = state.strength[self._numbers]
        in_draw = self._each(lambda row: row.place == "draw")
        is_symmetry = self._each(lambda row: row.factor in SYMMETRIES)
        has_range = self._each(lambda row: row.factor.span is not None) & ~is_symmetry
        # Flips and shifts cost a model next to nothing, so they do not wait for it or wind down.
        is_free = is_symmetry | self._each(lambda row: row.factor.name == "shift")
        is_heavy = in_draw | self._each(lambda row: row.factor.is_heavy)
        light, heavy = rule.overall(state, progress, xp)
        chance = self._each(lambda r: 1 / _DRAW_SIZE if r.place == "draw" else r.factor.chance)
        chance = chance * xp.where(is_free, 1, xp.where(is_heavy, heavy, light))
        chance = chance * xp.where(has_range, xp.minimum(strength / _FADES_BELOW, 1), strength)
        reach = xp.minimum(strength * np.where(in_draw, _DRAW_REACH, 1), 1)
        least = self._each(lambda row: row.factor.least)
        return Numbers(self._magnitude(reach * least), self._magnitude(reach), chance)

    def for_probing(self, state: rule.State, factors: Any) -> Numbers:
        """For each number in `factors`, that factor alone at the end of its range. -1 is none."""
        edge = self._magnitude(state.strength[self._numbers])
        stands_for_it = self._each(lambda row: row.place == (row.factor.place or "draw"))
        return Numbers(edge, edge, (factors[..., None] == self._numbers) & stands_for_it)

    def describe(self, numbers: Numbers, keep_unused: bool = False) -> PolicySpec:
        """The policy of these numbers, rounded so that a person can read it."""
        steps: dict[str, list[Step]] = {"warp": [], "then": []}
        choices = []
        for row, *own in zip(self.rows, *(np.asarray(x, float) for x in numbers), strict=True):
            low, high, chance = (round(float(x), 3) for x in own)
            if not (chance or keep_unused):
                continue
            magnitude: Any = low if low == high else (min(low, high), max(low, high))
            magnitude = None if row.factor.span is None else magnitude
            fields = (row.op, magnitude, row.factor.unit, row.factor.sign)
            if row.place == "draw":
                choices.append(Choice((Step(*fields),), chance))
            else:
                steps[row.place].append(Step(*fields, chance))
        rest = Choice((), max(round(1 - sum(choice.weight for choice in choices), 3), 0.0))
        stage = Stage((*choices, rest), 1, 1.0, tuple(steps["warp"]), tuple(steps["then"]))
        return PolicySpec((stage,), "factors", self.fill, "bilinear", self.border)

    @property
    def _numbers(self) -> np.ndarray:
        return self._each(lambda row: NAMES.index(row.factor.name))

    def _magnitude(self, reach: Any) -> Any:
        rest = self._each(lambda row: row.factor.rest)
        return rest + reach * self._each(lambda row: row.factor.span or 0.0)

    def _each(self, function: Any) -> np.ndarray:
        return np.array([function(row) for row in self.rows])


def sample_rows(count: int) -> np.ndarray:
    """Evenly spaced rows of a data set, enough to tell what suits it."""
    return np.linspace(0, count - 1, min(count, _SAMPLE)).astype(int)


def excluded(names: str | Iterable[str]) -> set[str]:
    """The factors that are named, or one of whose ops is. Text may list several, with commas."""
    known = {name: {name} for name in NAMES}
    for op in units.QUANTITIES:
        known[op] = {factor.name for factor in FACTORS if op in factor.ops}
    return {
        factor
        for name in listed(names)
        for factor in lookup(known, name, "factor or op to exclude")
    }
