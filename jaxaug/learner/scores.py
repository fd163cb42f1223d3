"""How replicas are scored on a split: the usual sums, a reward, and the user's own metrics."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxaug import metrics, usercode
from jaxaug.errors import InputError, lookup

_FROM_SUMS = ("accuracy", "balanced_accuracy", "loss")
_REWARDS = (*_FROM_SUMS, "worst_class_accuracy")

Outputs = tuple[Float[Array, "images classes"], Int[Array, " images"]]
"""Each image's logits and label."""


class Scores(NamedTuple):
    """Sums over the images of each class. A leading axis, if any, is the replica."""

    seen: Float[Array, "*N classes"]
    correct: Float[Array, "*N classes"]
    loss_sum: Float[Array, "*N classes"]
    reward: Any = None
    metrics: dict[str, Array] | None = None

    @property
    def accuracy(self) -> Float[Array, "*N"]:
        return self.correct.sum(-1) / self.seen.sum(-1)

    @property
    def balanced_accuracy(self) -> Float[Array, "*N"]:
        """The mean recall of the classes that were seen."""
        return (self.correct / self.seen.clip(min=1)).sum(-1) / (self.seen > 0).sum(-1)

    @property
    def loss(self) -> Float[Array, "*N"]:
        return self.loss_sum.sum(-1) / self.seen.sum(-1)

    def logged(self) -> dict[str, Array]:
        """The figures of a line of `metrics.jsonl`."""
        own = {name: getattr(self, name) for name in _FROM_SUMS} | (self.metrics or {})
        return {f"val_{name}": value for name, value in own.items()}


@dataclasses.dataclass(frozen=True)
class Scoring:
    """What is worked out once a whole split has been scored. It is part of the compiled program."""

    reward: str | usercode.Pinned = "accuracy"
    metrics: tuple[tuple[str, usercode.Pinned], ...] = ()

    @classmethod
    def of(cls, names: Iterable[str], classes: int) -> "Scoring":
        """Each name is one of `jaxaug.metrics` or a reference, perhaps after "label="."""
        found = {}
        for name in names:
            label, _, reference = name.rpartition("=")
            label = label or usercode.plain(reference).replace(":", ".").rpartition(".")[2]
            if label in found or label in _FROM_SUMS or not label.isidentifier():
                raise InputError(
                    f"train.metrics: {label!r} cannot name a metric; give a dict of names and "
                    "functions, or NAME=file.py:function."
                )
            found[label] = _function(reference, metrics.__all__, "metric", classes)
        return cls(metrics=tuple(found.items()))

    def rewarding(self, name: str, classes: int) -> "Scoring":
        reward = name if name in _FROM_SUMS else _function(name, _REWARDS, "reward", classes)
        return dataclasses.replace(self, reward=reward)

    @property
    def needs_logits(self) -> bool:
        return bool(self.metrics) or not isinstance(self.reward, str)

    def completed(self, scores: Scores, outputs: Any) -> Scores:
        """One replica's scores, with its reward and its metrics."""
        if isinstance(self.reward, str):
            reward = -scores.loss if self.reward == "loss" else getattr(scores, self.reward)
        else:
            reward = jnp.float32(self.reward.code(*outputs))
        return scores._replace(reward=reward, metrics=self.measured(outputs))

    def measured(self, outputs: Any) -> dict[str, Array]:
        return {name: jnp.float32(metric.code(*outputs)) for name, metric in self.metrics}


def _function(name: str, known: Iterable[str], what: str, classes: int) -> usercode.Pinned:
    """A function of (logits, labels), which is tried on shapes alone before anything compiles."""
    if usercode.is_reference(name):
        function = usercode.find(name, what)
    else:
        function = getattr(metrics, lookup({own: own for own in known}, name, what))
    logits, labels = (
        jax.ShapeDtypeStruct((7, classes), "float32"),
        jax.ShapeDtypeStruct((7,), "int32"),
    )
    if (shape := traced_shape(function, f"{what} {name!r}", logits, labels)) != ():
        raise InputError(f"The {what} {name!r} must give one number, and gives {shape}.")
    return usercode.Pinned.of(function)


def traced_shape(function: Any, what: str, *arguments: Any) -> tuple[int, ...] | str:
    try:
        result = jax.eval_shape(lambda *own: function(*own), *arguments)
    except (TypeError, ValueError, IndexError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The {what} must take two arrays and work under jax.jit, but: {cause}"
        ) from error
    return getattr(result, "shape", f"a {type(result).__name__}")
