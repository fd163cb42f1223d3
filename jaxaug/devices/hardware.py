"""What kind of devices there are, or are stood in for by `absent.standing_in`."""

from typing import Literal

import jax

from jaxaug.devices import absent, host


def on_accelerator() -> bool:
    return absent.target() is not None or jax.default_backend() != "cpu"


def fastest_dtype() -> Literal["float32", "bfloat16", "float16"]:
    """TPUs, and GPUs from Ampere on, have bfloat16. The V100 and Colab's T4 have only float16."""
    device = absent.target() or jax.local_devices()[0]
    capability = str(getattr(device, "compute_capability", ""))
    if not on_accelerator() or capability.startswith(("5.", "6.")):
        return "float32"
    return "float16" if capability.startswith("7.") else "bfloat16"


def memory_for_data() -> int:
    """The bytes of images that may stay in memory: a quarter of the device's, or of the host's."""
    stats = jax.local_devices()[0].memory_stats() or {}
    target = absent.target()
    limit = target.memory if target else stats.get("bytes_limit", host.memory())
    return min(limit, host.memory()) // 4


def describe_devices() -> list[str]:
    return [(absent.target() or device).device_kind for device in jax.devices()]


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
