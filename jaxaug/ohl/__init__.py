"""OHL as pure functions over pytrees, for a training loop of your own. See docs/own_loop.md.

It needs no Flax and no run directory, and works under `jit`, `vmap` and `shard_map`::

    ohl = jaxaug.ohl.reinforce(space="ohl", optimizer=optax.adam(0.05))
    state = ohl.init()
    images, counts = jaxaug.ohl.augment(key, images, ohl.policy(state))  # in each replica
    state = ohl.update(state, counts, rewards)  # counts[N, K], rewards[N]

`paper.py` has the paper's algorithm from top to bottom.
"""

from jaxaug.ohl.core import Rule, State, augment
from jaxaug.ohl.distribution import Distribution
from jaxaug.ohl.estimators.base import Estimator
from jaxaug.ohl.estimators.per_image import PerImage, credit, probe
from jaxaug.ohl.estimators.perturbed import Perturbed
from jaxaug.ohl.factories import per_image, perturbed, reinforce, rule
from jaxaug.ohl.paper import Reinforce

__all__ = [
    "Distribution",
    "Estimator",
    "PerImage",
    "Perturbed",
    "Reinforce",
    "Rule",
    "State",
    "augment",
    "credit",
    "per_image",
    "perturbed",
    "probe",
    "reinforce",
    "rule",
]
