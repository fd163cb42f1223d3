"""θ, and the distribution over ordered pairs of elements that it stands for."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxaug import policies
from jaxaug.errors import InputError
from jaxaug.ohl import paper
from jaxaug.spaces import Space
from jaxaug.trees import static

Term = Literal["op", "element", "pair"]
Prior = Literal["elements", "ops"]
Theta = Any
"""The paper's E×E array if "pair" is the only term, and otherwise an array for each term."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Distribution:
    """Pair (i, j) has the logit u_i + u_j + pair_ij, where u_i = op_(op of i) + element_i.

    `terms` says which of the three kinds of parameter θ has. The paper's has only "pair".

    Example:
        >>> ohl = jaxaug.ohl.reinforce()
        >>> state = ohl.init()
        >>> ohl.distribution.log_probabilities(state.theta).shape
        (1296,)
    """

    pairs: policies.Policy
    op_of: Int[Array, " E"]
    log_prior: Float[Array, " K"]
    """Up to a constant. θ = 0 stands for the prior."""
    terms: tuple[Term, ...] = static()
    link: paper.Link = static()

    @classmethod
    def over(
        cls,
        space: Space,
        terms: tuple[Term, ...],
        link: paper.Link,
        prior: Prior,
        strength: float,
    ) -> "Distribution":
        levels = np.array([len(scale.elements()) for scale in space.scales])
        op_of: Any = np.repeat(np.arange(len(levels), dtype=np.int32), levels)
        each = -np.log(levels, dtype=np.float32)[op_of] * (prior == "ops")
        pairs = policies.ordered_pairs(space, probability=strength)
        return cls(pairs, op_of, np.add.outer(each, each).ravel(), terms, link)

    def zeros(self) -> Theta:
        count = len(self.op_of)
        shapes = {"op": (int(self.op_of[-1]) + 1,), "element": (count,), "pair": (count, count)}
        theta = {term: np.zeros(shapes[term], np.float32) for term in self.terms}
        return theta["pair"] if self.terms == ("pair",) else theta

    def logits(self, theta: Theta) -> Float[Array, " K"]:
        if self.terms == ("pair",):
            return theta.ravel()
        each = jnp.zeros(len(self.op_of)) + theta.get("element", 0)
        each += theta["op"][self.op_of] if "op" in theta else 0
        return (each[:, None] + each + theta.get("pair", 0)).ravel()

    def log_probabilities(self, theta: Theta) -> Float[Array, " K"]:
        return paper.log_probabilities(self.logits(theta), self.link, self.log_prior)

    def policy(self, theta: Theta) -> policies.Policy:
        return self.pairs.with_weights(jnp.exp(self.log_probabilities(theta)))

    def gradient(
        self, theta: Theta, counts: Float[Array, "N K"], advantages: Float[Array, " N"]
    ) -> Theta:
        """The score-function gradient. A term gets the evidence of every pair that it is in."""
        if (shape := jnp.shape(counts)) != (len(advantages), len(self.log_prior)):
            raise InputError(
                f"counts must be [N, K] = [{len(advantages)}, {len(self.log_prior)}], with a row "
                f"for each reward; got {list(shape)}."
            )
        logits, pull_back = jax.vjp(self.logits, theta)
        by_pair = paper.score_gradient(logits, counts, advantages, self.link, self.log_prior)
        return pull_back(by_pair)[0]

    def divergence(self, theta: Theta) -> Float[Array, ""]:
        """KL(p_θ ‖ prior)."""
        log_p = self.log_probabilities(theta)
        return jnp.sum(jnp.exp(log_p) * (log_p - jax.nn.log_softmax(self.log_prior)))
