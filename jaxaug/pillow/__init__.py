"""Any jaxaug policy on PIL images, tensors and arrays, without JAX. See docs/pytorch.md."""

from jaxaug.pillow.transform import Transform, register
from jaxaug.pillow.tuner import Tuner

__all__ = ["Transform", "Tuner", "register"]
