"""The description of a policy, by name and in natural units."""

import collections
import hashlib
import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from jaxaug.errors import InputError, suggest
from jaxaug.schema import Fraction, NonNegative, Record
from jaxaug.spec import geometry, units

MAX_SLOTS = 32

Sampling = Literal["nearest", "bilinear", "bicubic"]
Border = Literal["fill", "reflect"]
Sign = Literal["fixed", "random", "around_one"]
# msgspec misreads the bounds of a number that shares a union with a tuple, so `Fill` and
# `Step.magnitude` are checked by hand.
Fill = int | tuple[int, int, int]


class Step(Record, frozen=True):
    """One op, applied with some probability.

    Attributes:
        magnitude: A number, or the two ends of a range to draw from uniformly.
        unit: The op's natural unit unless given. A length may be a fraction of the side instead.
        sign: How magnitude m becomes the op's value: m itself ("fixed"), ±m ("random"), or
            1 ± m ("around_one"), either way with equal chance.

    Example:
        >>> step = jaxaug.policies.Step("rotate", (5, 15), sign="random", probability=0.5)
    """

    op: str
    magnitude: float | tuple[float, float] | None = None
    unit: str | None = None
    sign: Sign = "fixed"
    probability: Fraction = 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        magnitude = self.magnitude or 0.0
        return magnitude if isinstance(magnitude, tuple) else (magnitude, magnitude)

    def __post_init__(self) -> None:
        if not all(abs(bound) < 1e30 for bound in self.bounds):
            raise InputError(f"field magnitude must be finite, got {self.magnitude}")
        # Any other is a user's op. Whoever runs the policy checks that it is registered.
        if self.op in units.QUANTITIES:
            self.check(units.QUANTITIES[self.op])

    def check(self, quantity: units.Quantity | None) -> None:
        """Refuses a magnitude or a unit that does not suit what the op's value means."""
        if quantity is None:
            if self.magnitude is not None:
                raise InputError(f"field magnitude has no meaning for {self.op}")
            return
        if self.magnitude is None:
            raise InputError(f"field magnitude is missing for {self.op}")
        allowed = units.LENGTH_UNITS if quantity.side else (quantity.unit,)
        if self.unit not in (None, *allowed):
            raise InputError(f"field unit must be {' or '.join(allowed)}, got {self.unit!r}")
        for magnitude, flipped in itertools.product(self.bounds, (False, True)):
            try:
                units.check_value(self.op, signed(magnitude, self.sign, flipped), quantity)
            except InputError as error:
                raise InputError(f"field magnitude is out of range: {error}") from None


def signed(magnitude: float, sign: Sign, flipped: bool) -> float:
    """The value that a magnitude takes under a sign rule, for one toss of its coin."""
    if sign == "fixed":
        return magnitude
    return (sign == "around_one") + (-magnitude if flipped else magnitude)


class Choice(Record, frozen=True):
    """Steps that run in order when this choice is drawn. Weights need not sum to 1.

    Example:
        >>> choice = jaxaug.policies.Choice((jaxaug.policies.Step("equalize"),), weight=3)
    """

    steps: tuple[Step, ...]
    weight: NonNegative = 1.0


class Stage(Record, frozen=True):
    """Each image draws `draws` choices, independently, until this fraction of training.

    Attributes:
        warp: Geometric steps that come before the draws. They are merged, and resample only once.
        then: Steps that come after the draws.

    Example:
        >>> [stage] = jaxaug.policies.rand_augment(num_ops=2).to_spec().stages
        >>> stage.draws, stage.until
        (2, 1.0)
    """

    choices: Annotated[tuple[Choice, ...], msgspec.Meta(min_length=1)]
    draws: Annotated[int, msgspec.Meta(ge=0, le=MAX_SLOTS)] = 1
    until: Fraction = 1.0
    warp: tuple[Step, ...] = ()
    then: Annotated[tuple[Step, ...], msgspec.Meta(max_length=MAX_SLOTS)] = ()

    def __post_init__(self) -> None:
        if not 0 < sum(choice.weight for choice in self.choices) < float("inf"):
            raise InputError("field weight must be positive for at least one of the choices")
        if self.draws * max(len(choice.steps) for choice in self.choices) > MAX_SLOTS:
            raise InputError(f"field draws × steps gives an image more than {MAX_SLOTS} ops")
        ops = [step.op for step in self.warp]
        for step in self.warp:
            if step.op not in geometry.PARTS:
                raise InputError(f"field warp takes {', '.join(geometry.PARTS)}; got {step.op!r}")
            if ops.count(step.op) > (3 if step.op == "rotate" else 1):
                raise InputError(f"field warp has {step.op} too often")
            step.check(geometry.PARTS[step.op])

    def reweighted(self, weights: list[float], until: float, draws: int | None = None) -> "Stage":
        if len(weights) != len(self.choices):
            raise InputError(f"field weights needs {len(self.choices)} numbers, one a choice")
        choices = map(Choice, (choice.steps for choice in self.choices), weights)
        draws = self.draws if draws is None else draws
        return Stage(tuple(choices), draws, until, self.warp, self.then)


class PolicySpec(Record, frozen=True):
    """A policy with one stage, or a schedule with several.

    Attributes:
        space: The space or magnitude convention that the numbers came from. It is a label: the
            steps alone say what happens.
        fill: The grey level or RGB colour of pixels that an op uncovers.
        border: What a stage's `warp` uncovers: the fill, or the image's reflection.
    """

    stages: Annotated[tuple[Stage, ...], msgspec.Meta(min_length=1)]
    space: str = "custom"
    fill: Fill = 128
    sampling: Sampling = "nearest"
    border: Border = "fill"

    def __post_init__(self) -> None:
        rgb(self.fill)
        ends = [0.0] + [stage.until for stage in self.stages]
        if ends[-1] != 1 or any(a >= b for a, b in itertools.pairwise(ends)):
            raise InputError("field until must rise from each of the stages to the next, up to 1")

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Every distinct step outside a warp, with the path in the file where it first stands."""
        seen = set()
        for i, stage in enumerate(self.stages):
            lists = {f"choices[{j}].steps": choice.steps for j, choice in enumerate(stage.choices)}
            for name, steps in (lists | {"then": stage.then}).items():
                for k, step in enumerate(steps):
                    if step not in seen:
                        seen.add(step)
                        yield f"stages[{i}].{name}[{k}]", step

    def digest(self) -> str:
        """Tells policies apart. Stored runs hold it, so a field that is not used must not count."""
        text = repr(self).replace(", warp=(), then=()", "").replace(", border='fill'", "")
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def reweighted(self, weights: list[list[float]], ends: list[float]) -> "PolicySpec":
        """A schedule over the first stage's choices, with a row of weights for each stage."""
        stages = map(self.stages[0].reweighted, weights, ends)
        return msgspec.structs.replace(self, stages=tuple(stages))

    def require_ops(self, known: collections.abc.Collection[str], register: str) -> None:
        """Refuses a step whose op is not in `known`. `register` is the way to add one."""
        for path, step in self.steps():
            if step.op not in known:
                raise InputError(
                    f"{path}.op: unknown op {step.op!r}; {suggest(step.op, known)} "
                    f"An op of your own needs {register} first."
                )

    def op_shares(self) -> dict[str, float]:
        """Each op's share of the draws, over all of training. A skipped step is an identity."""
        shares: dict[str, float] = collections.defaultdict(float)
        start = 0.0
        for stage in self.stages:
            span, start = stage.until - start, stage.until
            scale = span * stage.draws / sum(c.weight for c in stage.choices)
            lists = [(scale * c.weight, c.steps or (Step("identity"),)) for c in stage.choices]
            for weight, steps in [*lists, (span, stage.warp + stage.then)]:
                for step in steps:
                    shares[step.op] += weight * step.probability
                    if step.probability < 1:
                        shares["identity"] += weight * (1 - step.probability)
        total = sum(shares.values())
        return {op: shares[op] / total for op in sorted(shares)} if total else {"identity": 1.0}


def rgb(fill: Fill) -> tuple[int, int, int]:
    levels = fill if isinstance(fill, tuple) else (fill,) * 3
    if not all(0 <= level <= 255 for level in levels):
        raise InputError(f"field fill holds levels from 0 to 255, got {fill}")
    return levels


def as_fill(red: int, green: int, blue: int) -> Fill:
    """The inverse of `rgb`: a grey is written as one level."""
    return red if red == green == blue else (red, green, blue)


def luma(red: Any, green: Any, blue: Any) -> Any:
    """Pillow's grey level for a colour. Works on integer arrays too."""
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16
