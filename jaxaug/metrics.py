"""Figures for `train.metrics` and `search.reward`. One of your own has the same signature.

Each is given the logits and the labels of a whole split, and runs inside compiled code.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

__all__ = ["calibration_error", "worst_class_accuracy"]


def worst_class_accuracy(
    logits: Float[Array, "images classes"], labels: Int[Array, " images"]
) -> Float[Array, ""]:
    """The lowest recall of any class that has an image.

    Example:
        >>> logits, labels = jnp.array([[9.0, 0.0], [9.0, 0.0]]), jnp.array([0, 1])
        >>> float(jaxaug.metrics.worst_class_accuracy(logits, labels))
        0.0
    """
    classes = logits.shape[-1]
    seen = jnp.bincount(labels, length=classes)
    right = jnp.bincount(labels, (logits.argmax(-1) == labels) * 1.0, length=classes)
    return jnp.min(right / seen.clip(min=1), where=seen > 0, initial=1)


def calibration_error(
    logits: Float[Array, "images classes"], labels: Int[Array, " images"], bins: int = 15
) -> Float[Array, ""]:
    """The expected calibration error (Guo et al., arXiv 1706.04599). Lower is better.

    Images are put in equal bins by the model's confidence. It is the mean, over the images, of
    the gap between the confidence and the accuracy of their bin.

    Example:
        >>> logits, labels = jnp.array([[9.0, 0.0], [9.0, 0.0]]), jnp.array([0, 1])
        >>> round(float(jaxaug.metrics.calibration_error(logits, labels)), 2)
        0.5
    """
    confidence = jax.nn.softmax(logits).max(-1)
    place = jnp.clip(jnp.ceil(confidence * bins).astype(jnp.int32) - 1, 0, bins - 1)
    gaps = jnp.bincount(place, confidence - (logits.argmax(-1) == labels), length=bins)
    return jnp.abs(gaps).sum() / len(labels)
