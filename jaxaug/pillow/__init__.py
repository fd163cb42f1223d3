"""Any jaxaug policy on PIL images, without JAX. See docs/pytorch.md."""

from jaxaug.pillow.transform import Transform, register

__all__ = ["Transform", "register"]
