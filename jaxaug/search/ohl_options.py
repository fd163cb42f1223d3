"""The fields of `config.search` for OHL. One that is `None` follows from the estimator."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from jaxaug.errors import InputError
from jaxaug.schema import NonNegative, Positive, Record
from jaxaug.search import reinforce
from jaxaug.search.base import Replicas
from jaxaug.search.population import Reward
from jaxaug.search.theta import Prior

Estimator = Literal["reinforce", "per_image", "perturbed"]
ThetaOptimizer = Literal["adam", "sgd"]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Terms = Literal["pair", "element", "op", "op+element", "element+pair", "op+element+pair"]

_PAPER = {"num_replicas": 8, "link": "sigmoid", "reward": "accuracy", "terms": "pair"}
_PAPER |= {"kl_weight": 0.0, "prior": "elements", "strength": 1.0}
_SHARED_EVIDENCE = _PAPER | {"link": "softmax", "terms": "op+element"}
DEFAULTS: dict[str, dict[str, Any]] = {
    "reinforce": _PAPER,
    "per_image": _SHARED_EVIDENCE
    | {"num_replicas": 1, "kl_weight": 0.1, "strength": 0.75, "space": "ohl_extended"},
    "perturbed": _SHARED_EVIDENCE,
}


class OhlOptions(Record, frozen=True):
    estimator: Estimator | None = None
    eta_theta: NonNegative = 0.05
    num_replicas: Replicas | None = None
    baseline: reinforce.Baseline = "mean"
    optimizer: ThetaOptimizer = "adam"
    link: reinforce.Link | None = None
    reward: Reward | None = None
    space: str | None = None
    exclude: str | tuple[str, ...] = ()
    terms: Terms | None = None
    prior: Prior | None = None
    kl_weight: NonNegative | None = None
    strength: Share | None = None
    probe_share: Share = 0.25
    sigma: Positive = 0.5
    shuffle_rewards: bool = False

    def __post_init__(self) -> None:
        alone = self.num_replicas == 1 and self.baseline in reinforce.NEED_SEVERAL_REPLICAS
        if self.estimator == "reinforce" and alone and self.eta_theta:
            raise InputError(
                "field num_replicas is 1, but the reinforce estimator compares replicas: use 2 or "
                "more, set estimator to per_image, or set eta_theta to 0 for a uniform policy"
            )
        if self.estimator == "perturbed" and (self.num_replicas or 0) % 2:
            raise InputError("field num_replicas must be even: the perturbed estimator pairs them")

    def automatic(self, customs: Mapping[str, Any]) -> dict[str, Any]:
        """The values for the fields that are `None`."""
        estimator = self.estimator or "per_image"
        usual = {"estimator": estimator, "space": customs.get("space", "ohl_extended")}
        return usual | DEFAULTS[estimator]
