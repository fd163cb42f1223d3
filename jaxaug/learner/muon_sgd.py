"""The optimiser of `lean` and `fast`: Muon on filters of a fixed norm, and SGD on the rest."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_FILTER_MOMENTUM = 0.6
# SGD's rates for each image of a batch, as multiples of Muon's rate. They are airbench's.
_BIAS_RATE, _HEAD_RATE = 0.053 / 0.24, 0.67 / 0.24


def muon_sgd(rate: Any, momentum: Any, decay: Any, batch: int) -> optax.GradientTransformation:
    """`rate` is the size of Muon's step as a share of the filter's own size.

    Batch norm makes a filter's norm irrelevant, so it is reset at every step.

    Args:
        momentum: Nesterov's, for the biases and the head.
        decay: How much those shrink in a step, for each image of the batch and unit of the rate.
    """

    def sgd(each: float) -> optax.GradientTransformation:
        decayed = optax.add_decayed_weights(decay / each)
        return optax.chain(decayed, optax.trace(momentum, True), optax.scale(-rate * each * batch))

    muon = optax.contrib.scale_by_muon(
        ns_steps=3,
        beta=_FILTER_MOMENTUM,
        weight_dimension_numbers=lambda tree: jax.tree.map(_as_matrix, tree),
    )
    filters = optax.chain(muon, optax.scale(-rate), optax.stateless_with_tree_map(_with_norm_reset))
    # As if the logits were divided by the number of features, and the head were that much larger.
    head = optax.stateless_with_tree_map(lambda gradient, _: gradient / len(gradient) ** 2)
    kinds = {"filter": filters, "head": optax.chain(head, sgd(_HEAD_RATE)), "bias": sgd(_BIAS_RATE)}
    return optax.partition(kinds, lambda params: jax.tree.map(_kind, params))


def _kind(x: Array) -> str:
    return "filter" if x.ndim == 4 else "head" if x.ndim == 2 else "bias"


def _as_matrix(x: Array) -> Any:
    return optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)


def _with_norm_reset(step: Array, kernel: Any) -> Array:
    """Each output's filter gets a norm of 1, on average."""
    return step + kernel * (math.sqrt(kernel.shape[-1]) / jnp.linalg.norm(kernel.ravel()) - 1)
