"""The optimiser of the weights."""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxaug.learner.muon_sgd import muon_sgd
from jaxaug.trees import static
from jaxaug.usercode import Pinned
from jaxaug.usercode.optimizers import with_plain_state

T = TypeVar("T")
NAMES = ("sgd", "rmsprop", "adamw", "muon", "muon_sgd")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Optimization:
    """An optimiser, a linear warm-up, and a decay along a cosine or in steps.

    The gradient is clipped first. For SGD and RMSProp, weight decay is then added to the gradient
    of every parameter, as in PyTorch. AdamW and Muon shrink the kernels directly.

    Attributes:
        name: One of `NAMES`, an Optax transformation, or a function that makes one from a rate.
        drops: The fractions of training at which the rate is multiplied by `drop_factor`. With
            none, it falls to 0 along a cosine or, if `linear`, a straight line.
        average_decay: Of the moving average of the weights, which is what is scored. 0 keeps none.
        parts: A batch goes through the model in this many parts, whose gradients are averaged.
        remat: Whether the gradient computes activations again in place of keeping them.
        batch: The images of a step, which `muon_sgd` needs to know.
    """

    learning_rate: float
    weight_decay: float
    momentum: float
    label_smoothing: float
    warmup_steps: float
    total_steps: int
    clip_norm: float = static()
    nesterov: bool = static()
    name: str | Pinned = static("sgd")
    drops: tuple[float, ...] = static(())
    drop_factor: float = 0.1
    average_decay: float = static(0.0)
    parts: int = static(1)
    remat: bool = static(False)
    linear: bool = static(False)
    batch: int = 1

    def rate(self, step: Int[Array, ""]) -> Float[Array, ""]:
        warm = self.learning_rate * jnp.minimum((step + 1) / jnp.maximum(self.warmup_steps, 1), 1)
        if self.drops:
            passed = jnp.sum(step >= jnp.round(jnp.array(self.drops) * self.total_steps))
            return warm * self.drop_factor**passed
        span = jnp.maximum(self.total_steps - self.warmup_steps, 1)
        cooled = jnp.clip((step - self.warmup_steps) / span, 0, 1)
        if self.linear:
            return warm * (1 - cooled)
        return warm * 0.5 * (1 + jnp.cos(jnp.pi * cooled))

    def optimizer(self, step: Int[Array, ""]) -> optax.GradientTransformationExtraArgs:
        clips = self.clip_norm and self.name != "muon_sgd"
        clip = optax.clip_by_global_norm(self.clip_norm) if clips else optax.identity()
        return optax.chain(clip, *self._after_clipping(self.rate(step)))

    def _after_clipping(self, rate: Any) -> list[optax.GradientTransformation]:
        decay, momentum = self.weight_decay, self.momentum
        if isinstance(self.name, Pinned):
            own = self.name.code
            if callable(own):
                own = own(rate, **({"weight_decay": decay} if takes_decay(own) else {}))
            return [with_plain_state(own)]
        if self.name == "muon_sgd":
            return [muon_sgd(rate, momentum, decay, self.batch)]
        if self.name == "adamw":
            return [optax.adamw(rate, momentum, weight_decay=decay, mask=_kernels)]
        if self.name == "muon":  # Scaled to AdamW's steps, so that one rate suits both.
            options = {"muon_weight_dimension_numbers": _matrices, "consistent_rms": 0.2}
            return [optax.contrib.muon(rate, beta=momentum, weight_decay=decay, **options)]
        decayed, descend = optax.add_decayed_weights(decay), optax.scale(-rate)
        if self.name == "sgd":
            return [decayed, optax.trace(momentum, self.nesterov), descend]
        # RMSProp as TensorFlow's, with EfficientNet's settings.
        return [
            decayed,
            optax.scale_by_rms(0.9, 1e-3, initial_scale=1),
            descend,
            optax.trace(momentum),
        ]

    def as_plain_sgd(self, batch: int) -> "Optimization":
        usual = {"weight_decay": 5e-4, "momentum": 0.9, "label_smoothing": 0.0, "linear": False}
        return dataclasses.replace(self, name="sgd", learning_rate=0.1 * batch / 128, **usual)  # type: ignore[arg-type]

    def averaged(self, average: T, weights: T, step: Int[Array, ""]) -> T:
        """The decay starts low, so that a short run's average forgets its first weights."""
        share = 1 - jnp.minimum(self.average_decay, (1 + step) / (10 + step))

        def move(old: Array, new: Array) -> Array:
            floating = jnp.issubdtype(new.dtype, jnp.floating)
            return (old + share * (new - old)).astype(new.dtype) if floating else new

        return jax.tree.map(move, average, weights)


def takes_decay(factory: Any) -> bool:
    """Whether a user's function names `weight_decay`, and has not been given one already."""
    given = factory.keywords if isinstance(factory, functools.partial) else {}
    return "weight_decay" in inspect.signature(factory).parameters.keys() - given.keys()


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _matrices(params: Any) -> Any:
    """For Muon, each kernel as a matrix from its inputs to its outputs. The rest go to Adam."""

    def axes(x: Array) -> Any:
        inputs = tuple(range(max(x.ndim - 4, 0), x.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, x.ndim - 1) if inputs else None

    return jax.tree.map(axes, params)
