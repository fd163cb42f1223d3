"""The policies that need no search.

Every factory takes `exclude` (ops to leave out), and `fill` and `sampling`, which otherwise come
from its space.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict, Unpack

import msgspec

from jaxaug import files, schema, spaces
from jaxaug.errors import InputError, lookup
from jaxaug.policies.policy import Policy, Schedule, described, from_spec
from jaxaug.spec import policy_file
from jaxaug.spec.autoaugment_tables import TABLES
from jaxaug.spec.policy import Border, Choice, Fill, PolicySpec, Sampling, Stage, Step
from jaxaug.spec.space import Space


class FillAndSampling(TypedDict, total=False):
    fill: Fill | None
    sampling: Sampling | None


Ops = str | Iterable[str]


def none() -> Policy:
    """Changes nothing.

    Example:
        >>> jaxaug.policies.none().op_shares()
        {'identity': 1.0}
    """
    return from_choices([Choice(())])


def auto_augment(
    dataset: str = "imagenet",
    *,
    convention: str | Space = "torchvision",
    exclude: Ops = (),
    **look: Unpack[FillAndSampling],
) -> Policy:
    """One of AutoAugment's published policies: "cifar10", "svhn" or "imagenet".

    `convention` says what its levels mean: "torchvision", "google", "timm", or any space.

    Example:
        >>> policy = jaxaug.policies.auto_augment("cifar10", exclude=["invert"])
    """
    space = _convention("autoaugment", convention, ("google", "timm")).without(exclude)
    choices = [
        Choice(tuple(space.ops[op].step(level, p) for op, p, level in row if op in space.ops))
        for row in lookup(TABLES, dataset, "AutoAugment policy")
    ]
    return _build(space, choices, 1, look)


def rand_augment(
    num_ops: int = 2,
    magnitude: float = 9,
    *,
    convention: str | Space = "torchvision",
    probability: float | None = None,
    exclude: Ops = (),
    **look: Unpack[FillAndSampling],
) -> Policy:
    """RandAugment: `num_ops` ops drawn with replacement, all at level `magnitude`.

    Args:
        convention: "torchvision" (levels 0 to 30), "timm" or "timm_increasing" (0 to 10), "google"
            (tenths of the range, 0 to 30), or any space.
        probability: The chance that a drawn op is applied: 0.5 under timm's conventions, else 1.

    Example:
        >>> policy = jaxaug.policies.rand_augment(num_ops=2, magnitude=9)
    """
    others = ("google", "timm", "timm_increasing")
    space = _convention("randaugment", convention, others).without(exclude)
    stage = rand_augment_stage(space, num_ops, magnitude, probability)
    return described(space.describe(stage, **look))


def rand_augment_stage(
    space: Space, num_ops: int, magnitude: float, probability: float | None = None
) -> Stage:
    if probability is None:
        probability = 0.5 if space.name.startswith("randaugment_timm") else 1.0
    choices = tuple(Choice((scale.step(magnitude, probability),)) for scale in space.scales)
    return Stage(choices, schema.parse(num_ops, schema.Natural, "num_ops"))


def trivial_augment(
    space: str | Space = "wide", *, exclude: Ops = (), **look: Unpack[FillAndSampling]
) -> Policy:
    """TrivialAugment: one op at one level, both uniform, from "wide", "standard" or any space.

    Example:
        >>> policy = jaxaug.policies.trivial_augment("wide", fill=128)
    """
    name = f"trivialaugment_{space}" if space in ("wide", "standard") else space
    table = spaces.get(name).without(exclude)
    levels = [scale.elements() for scale in table.scales]
    choices = [Choice((step,), 1 / len(steps)) for steps in levels for step in steps]
    return _build(table, choices, 1, look)


def uniform_augment(
    space: str | Space = "autoaugment",
    *,
    num_ops: int = 2,
    exclude: Ops = (),
    **look: Unpack[FillAndSampling],
) -> Policy:
    """UniformAugment: each draw has a uniform op, probability and continuous magnitude.

    A probability that is itself drawn uniformly for each image is a probability of one half.

    Example:
        >>> policy = jaxaug.policies.uniform_augment(num_ops=2)
    """
    table = spaces.get(space).without(exclude)
    return _build(table, [Choice((scale.span(0.5),)) for scale in table.scales], num_ops, look)


def uniform(
    space: str | Space = "ohl",
    *,
    num_ops: int = 2,
    probability: float = 1.0,
    prior: Literal["elements", "ops"] = "elements",
    exclude: Ops = (),
    **look: Unpack[FillAndSampling],
) -> Policy:
    """`num_ops` elements, each drawn uniformly from every op of a space at every level.

    Args:
        probability: The chance that a drawn element is applied.
        prior: With "ops", every op is equally likely, however many levels it has.

    Example:
        >>> policy = jaxaug.policies.uniform("ohl", num_ops=2, probability=0.5)
    """
    table = spaces.get(space).without(exclude)
    by_op = lookup({"elements": False, "ops": True}, prior, "prior")
    choices = [
        Choice(
            (msgspec.structs.replace(step, probability=probability),),
            1 / len(steps) if by_op else 1.0,
        )
        for steps in (scale.elements() for scale in table.scales)
        for step in steps
    ]
    return _build(table, choices, num_ops, look)


def ordered_pairs(
    space: str | Space = "ohl", *, probability: float = 1.0, exclude: Ops = ()
) -> Policy:
    """A choice for every ordered pair of E elements: choice `i × E + j` is element i, then j.

    Each of the two is applied with `probability`.

    Example:
        >>> jaxaug.policies.ordered_pairs("ohl").weights.shape
        (1296,)
    """
    probability = schema.parse(probability, schema.Fraction, "probability")
    return described(spaces.get(space).without(exclude).ordered_pairs(probability))


def from_choices(
    choices: Iterable[Choice | Sequence[Step]], *, draws: int = 1, **look: Unpack[FillAndSampling]
) -> Policy:
    """A policy written by hand. A plain sequence of steps is a choice of weight 1.

    Args:
        draws: How many choices each image draws.

    Example:
        >>> turn = jaxaug.policies.Step("rotate", 15, sign="random")
        >>> policy = jaxaug.policies.from_choices([[turn], []])  # Half of the images are turned.
    """
    rows = tuple(c if isinstance(c, Choice) else Choice(tuple(c)) for c in choices)
    given = {name: value for name, value in look.items() if value is not None}
    stage = {"choices": rows, "draws": draws}
    return described(schema.parse({"stages": [stage], **given}, PolicySpec))


def from_factors(
    warp: Sequence[Step] = (),
    draw: Policy | None = None,
    then: Sequence[Step] = (),
    *,
    fill: Fill | None = None,
    sampling: Sampling = "bilinear",
    border: Border = "reflect",
) -> Policy:
    """A policy of independent steps, each taken with its own probability, as the default search's.

    Args:
        warp: Geometric steps, which are merged and resample the image once.
        draw: A policy that runs after the warp, such as `trivial_augment()`.
        then: Steps that run last.
        fill: The default is that of `draw`, or 128.
        border: What the warp uncovers: the image's "reflect"ion, or the "fill".

    Example:
        >>> Step = jaxaug.policies.Step
        >>> warp = [Step("flip_left_right", probability=0.5), Step("zoom", (0.8, 1.2))]
        >>> draw, then = jaxaug.policies.trivial_augment(), [Step("cutout", 0.5, "side")]
        >>> policy = jaxaug.policies.from_factors(warp, draw, then)
    """
    inner = (draw or none()).to_spec()
    own = inner.stages[0]
    stage = Stage(own.choices, own.draws, 1.0, (*warp, *own.warp), (*own.then, *then))
    look = {"fill": inner.fill if fill is None else fill, "sampling": sampling, "border": border}
    return described(schema.parse({"stages": [stage], **look}, PolicySpec))


def schedule(policies: Sequence[Policy], until: Sequence[float] | None = None) -> Policy | Schedule:
    """Policies in turn over training: for equal times, or each `until` a fraction of it.

    Example:
        >>> stages = [jaxaug.policies.none(), jaxaug.policies.trivial_augment()]
        >>> policy = jaxaug.policies.schedule(stages, until=[0.3, 1.0]).at(0.5)
    """
    until = [(i + 1) / len(policies) for i in range(len(policies))] if until is None else until
    if not policies or len(until) != len(policies):
        raise InputError("A schedule needs at least one policy, and one `until` for each.")
    specs = [policy.to_spec() for policy in policies]
    active = [spec for spec in specs if spec.op_shares() != {"identity": 1.0}] or specs
    if len({(spec.fill, spec.sampling) for spec in active}) > 1:
        raise InputError("A schedule has one fill and sampling: pass the same to each policy.")
    borders = {spec.border for spec in specs if spec.stages[0].warp} or {active[0].border}
    if len(borders) > 1:
        raise InputError("A schedule has one border: pass the same to each policy with a warp.")
    stages = [
        msgspec.structs.replace(spec.stages[0], until=float(end))
        for spec, end in zip(specs, until, strict=True)
    ]
    space = "+".join(dict.fromkeys(spec.space for spec in active))
    own = {"stages": tuple(stages), "space": space, "border": borders.pop()}
    return from_spec(msgspec.structs.replace(active[0], **own))


def load_policy(path: files.PathLike) -> Policy | Schedule:
    """Reads a `policy.json`, as a `Schedule` if it has several stages and otherwise a `Policy`.

    Example:
        >>> jaxaug.policies.trivial_augment().save("policy.json")
        >>> policy = jaxaug.load_policy("policy.json")
    """
    spec = policy_file.load(path)
    try:
        return from_spec(spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _convention(family: str, convention: str | Space, others: tuple[str, ...]) -> Space:
    if isinstance(convention, Space) or convention in spaces.names():
        return spaces.get(convention)
    named = {"torchvision": family} | {other: f"{family}_{other}" for other in others}
    return spaces.get(lookup(named, convention, "convention"))


def _build(space: Space, choices: list[Choice], draws: int, look: FillAndSampling) -> Policy:
    draws = schema.parse(draws, schema.Natural, "num_ops")
    return described(space.describe(Stage(tuple(choices), draws), **look))
