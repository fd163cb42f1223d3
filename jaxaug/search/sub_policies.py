"""AutoAugment's kind of policy: sub-policies of two steps, of which each image draws one."""

import numpy as np
from jaxtyping import Float

from jaxaug.policies import Policy, Schedule, from_spec
from jaxaug.spaces import Space
from jaxaug.spec.policy import Choice, Stage

SUB_POLICIES, STEPS = 5, 2
COORDINATES = SUB_POLICIES * STEPS * 3
"""Each step has an op's number, then a probability and a level, both from 0 to 1."""


def stage(space: Space, points: Float[np.ndarray, "*policies coordinates"]) -> Stage:
    """One candidate, or the concatenation of several."""
    rows = np.reshape(points, (-1, STEPS, 3)).tolist()
    steps = [[space.scales[int(op)].at(level, p) for op, p, level in row] for row in rows]
    return Stage(tuple(Choice(tuple(row)) for row in steps))


def concatenated(
    space: Space, points: Float[np.ndarray, "policies coordinates"]
) -> Policy | Schedule:
    return from_spec(space.describe(stage(space, points)))
