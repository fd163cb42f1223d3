"""What kind of devices there are."""

import jax

from jaxaug.devices import host


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_fast_bfloat16() -> bool:
    """True of TPUs, and of GPUs from Ampere on. Colab's T4 is older, and would emulate it."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", "8"))
    return on_accelerator() and not capability.startswith(("5.", "6.", "7."))


def memory_for_data() -> int:
    """The bytes of images that may stay in memory: a quarter of the device's, or of the host's."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return min(stats.get("bytes_limit", host.memory()), host.memory()) // 4


def describe_devices() -> list[str]:
    return [device.device_kind for device in jax.devices()]


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
