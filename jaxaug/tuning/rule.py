"""The rule of the default search. It needs only a model's outputs, and `xp` is NumPy or JAX's.

A *probe* is a held-out image under one factor, at the end of that factor's range. Its *harm* is how
much worse the model does on it than on the plain image. The *gap* is the share of the model's skill
on its training images that does not carry over to held-out ones. Then:

1. A range widens while its harm is under a tolerance, and narrows while it is over.
2. The tolerance, and the chance of every factor, grow with the gap.
3. A flip or a turn is taken if it changes the answers as often for the better as for the worse.

F is the number of factors, M that of the held-out images, and P that of the probes of each.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxaug.tuning.factors import FACTORS, NAMES, SYMMETRIES

if TYPE_CHECKING:  # `Array` would import JAX.
    from jaxtyping import Array, Bool, Float, Int

FIRST_STRENGTH, LEAST_STRENGTH = 0.25, 0.03
TOLERANCE, TOLERANCE_PER_GAP = 0.03, 0.3
"""The share of its skill that the model may lose at the end of a range."""
LIGHT = ((0.0, 0.2), (0.3, 1.0))
HEAVY = ((0.1, 0.3), (0.0, 1.0))
"""Two gaps, and the share of their full chance that the light and the heavy steps have at each."""
WINDING_DOWN = 0.25
"""Over this last share of training, nothing is learned and those chances fall to 0."""
TAKEN_UNDER, DROPPED_OVER = (0.45, 0.2, 0.2), (0.45, 0.3, 0.3)
"""For each symmetry, limits of harm ÷ change. Mirrors are the most often safe."""
FIRST_TRIED = (2, 3, 3)
"""The update at which each may be taken. A model is slow to learn which way is up."""

_RATE, _PROBES_AT_HALF_RATE = 0.6, 32  # Of a range's logarithm.
_IMAGES_AT_HALF_RATE = 256  # With so many, the gap moves half way to what was measured.
_ADOPTION = 0.4  # The share of the way to full strength that a symmetry goes in an update.
_CAUTION = 1.7  # Over √probes, it is a little more than a standard error of harm ÷ change.
_LEAST_PROBES, _PROBES_REMEMBERED = 60, 400
_LUCK = 0.4  # Over √M, it is the skill that a model may show by chance.
_LEAST_SKILL, _SKILL_AT_FULL_WEIGHT = 0.05, 0.2
_PROBES_IN_DOUBT, _PROBES_ONCE_SETTLED = (6, 3, 3), 0.3  # Of a symmetry, for each of a range.
_GOLDEN = (5**0.5 - 1) / 2  # Steps of it spread the odd probes evenly over the factors.

_IS_SYMMETRY = np.arange(len(FACTORS)) < len(SYMMETRIES)
_LEEWAY = np.array([factor.leeway for factor in FACTORS], np.float32)
_HAS_NO_RANGE = np.array([factor.span is None for factor in FACTORS])
_TAKEN, _DROPPED, _FIRST, _NEED = (
    np.resize(x, len(FACTORS)) for x in (TAKEN_UNDER, DROPPED_OVER, FIRST_TRIED, _PROBES_IN_DOUBT)
)


class Evidence(NamedTuple):
    """For each factor, sums over its recent probes."""

    probes: Float[Array, " F"]
    harm: Float[Array, " F"]
    change: Float[Array, " F"]
    """The harm's size, whichever its sign."""
    skill: Float[Array, " F"]


class State(NamedTuple):
    strength: Float[Array, " F"]
    evidence: Evidence
    gap: Float[Array, ""]
    updates: Int[Array, ""]


class Outputs(NamedTuple):
    """A model's logits, or its log-probabilities, for M held-out and M training images."""

    held_out: Float[Array, "M classes"]
    probes: Float[Array, "P M classes"]
    seen: Float[Array, "M classes"]


def init(searched: Bool[np.ndarray, " F"]) -> State:
    zeros: Any = np.zeros(len(NAMES), np.float32)
    strength: Any = np.where(searched & ~_IS_SYMMETRY, FIRST_STRENGTH * _LEEWAY, zeros)
    return State(strength, Evidence(*[zeros] * 4), np.float32(0), np.int32(0))  # type: ignore[arg-type]


def sizes(passes: float, most_images: int) -> tuple[int, int]:
    """M and P, for about so many forward passes of an image in all."""
    images = min(max(8 * round(passes / 64), 16), 256, most_images)
    return images, min(max(round(passes / images) - 2, 6), 12)


def is_learning(progress: Any) -> Any:
    return progress <= 1 - WINDING_DOWN


def overall(state: State, progress: Any, xp: Any) -> tuple[Any, Any]:
    """The shares of their full chance that the light and the heavy steps have."""
    left = xp.clip((1 - progress) / WINDING_DOWN, 0, 1)
    light, heavy = (xp.interp(state.gap, *map(np.array, own)) for own in (LIGHT, HEAVY))
    return left * light, left * heavy


def lopsidedness(evidence: Evidence, xp: Any) -> tuple[Any, Any]:
    """Harm ÷ change, which is 0 for a true symmetry of the data and at most 1, and its doubt."""
    ratio = evidence.harm / xp.maximum(evidence.change, 1e-6)
    return ratio, _CAUTION / xp.sqrt(xp.maximum(evidence.probes, 1e-6))


def to_probe(
    state: State, searched: Bool[np.ndarray, " F"], images: int, probes: int, xp: Any
) -> Int[Array, "P M"]:
    """The factor of each probe. A symmetry gets many while it is in doubt, and few afterwards."""
    ratio, doubt = lopsidedness(state.evidence, xp)
    in_doubt = (ratio - doubt < _DROPPED) & (state.strength < 0.8)
    need = xp.where(_IS_SYMMETRY, xp.where(in_doubt, _NEED, _PROBES_ONCE_SETTLED), 1)
    edges = xp.cumsum(searched * need)
    places = (np.arange(probes * images) + (0.5 + _GOLDEN * state.updates) % 1) / (probes * images)
    # Neighbours are different images, so no image is wasted on the same flip twice.
    return (places[:, None] * edges[-1] > edges[:-1]).sum(axis=1).reshape(probes, images)


def update(
    state: State,
    factors: Int[Array, "P M"],
    outputs: Outputs,
    labels: tuple[Int[Array, " M"], Int[Array, " M"]],
    xp: Any,
) -> State:
    """One step. `labels` are those of the held-out images and of the training images."""
    harms, skill, gap = _measured(outputs, *labels, xp)
    images = harms.shape[1]
    gap = xp.maximum(state.gap + (gap - state.gap) * images / (images + _IMAGES_AT_HALF_RATE), 0)
    # To a model that may only be guessing, everything looks harmless.
    weight = xp.clip((skill - _LUCK / images**0.5) / _SKILL_AT_FULL_WEIGHT, 0, 1)
    own, harms = weight * (factors.reshape(-1, 1) == np.arange(len(NAMES))), harms.reshape(-1, 1)
    count = own.sum(axis=0)
    found = Evidence(count, (own * harms).sum(0), (own * xp.abs(harms)).sum(0), count * skill)
    evidence = _remembered(state, found, xp)
    after = State(state.strength, evidence, gap, state.updates + 1)
    strength = xp.where(_IS_SYMMETRY, _symmetries(after, weight, xp), _ranges(after, found, xp))
    floats: Any = (x.astype(np.float32) for x in (strength, gap, *evidence))
    strength, gap, *sums = floats
    return State(strength, Evidence(*sums), gap, after.updates)


def _measured(outputs: Outputs, held_out: Any, seen: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Each probe's harm, the model's skill on held-out images, and the gap."""

    def margins(logits: Any, labels: Any) -> Any:
        logits = xp.clip(xp.nan_to_num(logits), -1e6, 1e6)
        is_label = labels[:, None] == np.arange(logits.shape[-1])
        return (logits * is_label).sum(axis=-1) - xp.where(is_label, -1e6, logits).max(axis=-1)

    # A soft accuracy, in units of the model's own margins: its confidence does not matter.
    unit = xp.abs(margins(outputs.held_out, held_out)).mean() + 1e-6

    def scores(logits: Any, labels: Any) -> Any:
        return (1 + xp.tanh(margins(logits, labels) / unit)) / 2

    plain, known = scores(outputs.held_out, held_out), scores(outputs.seen, seen).mean()
    # Guessing is an answer that is given to another image.
    others = (np.arange(len(plain)) + np.arange(1, 9)[:, None] * len(plain) // 9) % len(plain)
    guessing = scores(outputs.held_out[others], held_out).mean()
    gap = (known - plain.mean()) / xp.maximum(known - guessing, 2 * _LEAST_SKILL)
    return plain - scores(outputs.probes, held_out), plain.mean() - guessing, xp.clip(gap, -1, 1)


def _remembered(state: State, found: Evidence, xp: Any) -> Evidence:
    """Adds new evidence to the old, which fades.

    A model that trains on a symmetry stops minding it, right or wrong. It shows only a share of
    the harm, so these are the sums of a least-squares fit that allows for that.
    """
    shown = xp.where(_IS_SYMMETRY, 1 - state.strength, 1)
    new = Evidence._make(shown**2 * x for x in found)._replace(harm=shown * found.harm)
    kept = xp.exp(-new.probes / _PROBES_REMEMBERED)
    return Evidence._make(kept * old + x for old, x in zip(state.evidence, new, strict=True))


def _ranges(state: State, found: Evidence, xp: Any) -> Any:
    harm = found.harm / xp.maximum(found.skill, _LEAST_SKILL * found.probes + 1e-9)
    # An op without a magnitude is probed in full, and its strength is its chance.
    harm = harm * xp.where(_HAS_NO_RANGE, state.strength, 1 / _LEEWAY)
    tolerance = TOLERANCE + TOLERANCE_PER_GAP * state.gap
    rate = _RATE * found.probes / (found.probes + _PROBES_AT_HALF_RATE)
    step = xp.clip(rate * xp.clip((tolerance - harm) / (tolerance + TOLERANCE), -6, 2), -1.2, 0.6)
    return xp.clip(state.strength * xp.exp(step), LEAST_STRENGTH, 1) * (state.strength > 0)


def _symmetries(state: State, weight: Any, xp: Any) -> Any:
    ratio, doubt = lopsidedness(state.evidence, xp)
    can_tell = (state.evidence.skill > state.evidence.change) & (state.updates >= _FIRST)
    can_tell = can_tell & (state.evidence.probes >= _LEAST_PROBES)
    # It is taken by degrees, so that the test goes on for a while and can still take it back.
    more = state.strength + _ADOPTION * weight * (1 - state.strength)
    passes = xp.where(state.strength > 0, ratio < _DROPPED, ratio + doubt < _TAKEN)
    return xp.where(can_tell & passes, more, 0)
