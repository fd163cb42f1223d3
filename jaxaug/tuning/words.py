"""What the default search found, in plain words."""

import numpy as np

from jaxaug.tuning import rule
from jaxaug.tuning.factors import FACTORS, SYMMETRIES, Factor
from jaxaug.tuning.space import FactorSpace

NEARLY_OFF = 0.125
_ENOUGH_PROBES = 30
_LIMITS = {
    "zoom": "±{:.0%}",
    "aspect": "±{:.0%}",
    "shear": "{:.2f}",
    "rotate": "{:.0f}°",
    "shift": "{:.0%} of the side",
    "brightness": "±{:.0%}",
    "contrast": "±{:.0%}",
    "color": "±{:.0%}",
    "blur": "σ = {:.1f} px",
    "cutout": "{:.0%} of the side",
}


def findings(space: FactorSpace, state: rule.State) -> list[str]:
    """Sentences that claim only what the probes showed."""
    if not state.updates:
        return ["The run was too short for the search to test anything."]
    return [*filter(None, [_symmetries(space, state), *_ranges(space, state), _overall(state)])]


def _symmetries(space: FactorSpace, state: rule.State) -> str:
    ratios, doubts = rule.lopsidedness(state.evidence, np)
    verdicts: dict[str, list[str]] = {}
    for factor, strength, ratio, doubt in zip(
        SYMMETRIES, state.strength, ratios, doubts, strict=False
    ):
        if strength:
            verdict = "are safe: the model did about as well on images that had them"
        elif ratio - doubt > 0.15:
            verdict = "are not safe: the model did worse on images that had them"
        else:
            verdict = "are off, as there was too little evidence that they are safe"
        if factor.name in space.names:
            verdicts.setdefault(verdict, []).append(factor.words)
    return " ".join(f"{_listed(own).capitalize()} {verdict}." for verdict, own in verdicts.items())


def _ranges(space: FactorSpace, state: rule.State) -> list[str]:
    chances = space.for_training(state).chance
    used = {
        row.factor for row, x in zip(space.rows, chances, strict=True) if x and row.place != "draw"
    }
    own = [
        (factor, strength, count)
        for factor, strength, count in zip(
            FACTORS, state.strength, state.evidence.probes, strict=True
        )
        if factor.name in space.names and factor not in SYMMETRIES
    ]
    wide = [_limit(f, strength) for f, strength, _ in own if strength > NEARLY_OFF and f in used]
    off = [factor.words for factor, strength, _ in own if strength <= NEARLY_OFF]
    are_few = any(count < _ENOUGH_PROBES for *_, count in own)
    return [
        f"The policy has {_listed(wide)}." if wide else "",
        f"Nearly off, as even a little made the model worse on new images: {_listed(off)}."
        if off
        else "",
        "The run was short, so these ranges rest on few tests." * are_few,
    ]


def _overall(state: rule.State) -> str:
    heavy = rule.overall(state, 0.0, np)[1]
    gap = f"About {float(state.gap):.0%} of the model's skill on its training images did not"
    if not heavy:
        return f"{gap} carry over to new ones. That is little, so the policy is light."
    return (
        f"{gap} carry over to new ones, so the policy also has Cutout and a draw from "
        f"TrivialAugment's ops, at {heavy:.0%} of their full chance."
    )


def _limit(factor: Factor, strength: float) -> str:
    reach = factor.rest + strength * (factor.span or 0)
    return f"{factor.words} up to {_LIMITS[factor.name].format(reach)}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
