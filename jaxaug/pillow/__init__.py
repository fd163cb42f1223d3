"""Any jaxaug policy on PIL images, tensors and arrays, without JAX. See docs/pytorch.md."""

from jaxaug.pillow.transform import Transform, register

__all__ = ["Transform", "register"]
