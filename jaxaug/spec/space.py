"""A space: a named, frozen table that says what a paper's levels mean."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Literal

import msgspec

from jaxaug import schema
from jaxaug.errors import InputError, lookup
from jaxaug.spec.policy import Choice, Fill, PolicySpec, Sampling, Sign, Stage, Step


@dataclasses.dataclass(frozen=True)
class Stairs:
    """A formula that rounds: `start + step × rounding(count × level / divisor)`, up to `most`.

    It is data rather than a function so that a space can be compared, hashed and pickled.
    """

    count: int
    divisor: int
    start: int = 0
    step: int = 1
    rounding: Literal["floor", "nearest"] = "floor"
    most: float = math.inf

    def __call__(self, level: float) -> float:
        climbed = self.count * (level / self.divisor)
        # The slack keeps a product that should be whole from being floored to one less.
        whole = round(climbed) if self.rounding == "nearest" else math.floor(climbed + 1e-9)
        return float(min(self.most, self.start + self.step * whole))


@dataclasses.dataclass(frozen=True)
class Scale:
    """An op's magnitude at level 0, 1, 2 and so on. `sign` and `unit` are as in `Step`.

    `formula` says what lies between the levels, where that is not a straight line. It is dropped
    if it does not give these magnitudes, as in a copy that was given others.

    Example:
        >>> scale = jaxaug.spaces.Scale("rotate", (5, 15), sign="random")
    """

    op: str
    magnitudes: tuple[float, ...] = ()
    sign: Sign = "fixed"
    unit: str | None = None
    formula: Stairs | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "magnitudes", tuple(map(float, self.magnitudes)))
        if self.formula and any(self.formula(i) != m for i, m in enumerate(self.magnitudes)):
            object.__setattr__(self, "formula", None)
        self.elements()

    def step(self, level: float, probability: float = 1.0) -> Step:
        """The step at a level. A fractional level follows the formula, or else is interpolated."""
        step = self._interpolated(level, probability)
        if self.formula is None:
            return step
        return msgspec.structs.replace(step, magnitude=self.formula(level))

    def _interpolated(self, level: float, probability: float) -> Step:
        if not self.magnitudes:
            return Step(self.op, probability=probability)
        top = len(self.magnitudes) - 1
        if not 0 <= level <= top:
            raise InputError(f"The magnitude of {self.op} is a level from 0 to {top}, got {level}.")
        below, above = self.magnitudes[math.floor(level)], self.magnitudes[math.ceil(level)]
        return Step(self.op, below + (above - below) * (level % 1), *self._rule, probability)

    def at(self, share: float, probability: float = 1.0) -> Step:
        """The step at a share, from 0 to 1, of the way from the first level to the last.

        It is always interpolated: stored searches hold shares, so what one means must not change.
        """
        level = round(share * max(len(self.magnitudes) - 1, 0), 9)
        return self._interpolated(level, probability)

    def span(self, probability: float = 1.0) -> Step:
        """The step that draws its magnitude uniformly between the least and the greatest."""
        if not self.magnitudes:
            return self.step(0, probability)
        low, high = min(self.magnitudes), max(self.magnitudes)
        return Step(self.op, (low, high), *self._rule, probability)

    def elements(self) -> list[Step]:
        return [self.step(level) for level in range(len(self.magnitudes) or 1)]

    @property
    def _rule(self) -> tuple[str | None, Sign]:
        return self.unit, self.sign


@dataclasses.dataclass(frozen=True)
class Space:
    """Ops with their scales, and the fill and sampling that go with them.

    Example:
        >>> space = jaxaug.spaces.Space("turns", [jaxaug.spaces.Scale("rotate", (5, 15))])
        >>> policy = jaxaug.policies.uniform(space)
    """

    name: str
    scales: tuple[Scale, ...]
    fill: Fill = 128
    sampling: Sampling = "nearest"

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(self.scales))
        if not self.scales:
            raise InputError(f"The space {self.name!r} has no ops left.")
        if len(self.ops) < len(self.scales):
            raise InputError(f"The space {self.name!r} lists an op twice.")

    @property
    def ops(self) -> dict[str, Scale]:
        return {scale.op: scale for scale in self.scales}

    def elements(self) -> list[Step]:
        """Every op at every one of its levels."""
        return [step for scale in self.scales for step in scale.elements()]

    def ordered_pairs(self, probability: float = 1.0) -> PolicySpec:
        steps = [msgspec.structs.replace(s, probability=probability) for s in self.elements()]
        choices = tuple(map(Choice, itertools.product(steps, repeat=2)))
        return PolicySpec((Stage(choices),), self.name, self.fill, self.sampling)

    def without(self, ops: str | Iterable[str]) -> "Space":
        """This space less some ops, given as names or as one comma-separated string."""
        names = listed(ops)
        dropped = [lookup(self.ops, name, f"op in the space {self.name!r}:") for name in names]
        return dataclasses.replace(self, scales=tuple(s for s in self.scales if s not in dropped))

    def describe(
        self, *stages: Stage, fill: Fill | None = None, sampling: Sampling | None = None
    ) -> PolicySpec:
        """A policy over this space, with the space's fill and sampling unless others are given."""
        spec = PolicySpec(
            stages, self.name, self.fill if fill is None else fill, sampling or self.sampling
        )
        return schema.parse(msgspec.structs.asdict(spec), PolicySpec)


def listed(names: str | Iterable[str]) -> list[str]:
    """Names that are given one by one, or as one string with commas or spaces between them."""
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)
