"""What kind of devices there are, and how JAX is set up for them."""

import contextlib
import os

import jax
from jax.experimental.compilation_cache import compilation_cache

from jaxaug import cluster, files, host

_MOST_CPU_DEVICES = 16


def use_every_core() -> None:
    """Makes each CPU core a device, which trains replicas faster than cores that share one.

    JAX allows this only before its first computation. A number that the user chose is kept.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if "device_count" in flags or jax.config.jax_num_cpu_devices > 0:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", min(host.cores(), _MOST_CPU_DEVICES))
        # XLA would warn, and then end the process, when one core waits long for another's replicas.
        for event in ("warn_stuck", "terminate"):
            flags = f"--xla_cpu_collective_call_{event}_timeout_seconds={7 * 24 * 3600} {flags}"
        os.environ["XLA_FLAGS"] = flags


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


def keep_compiled_programs(wanted: bool) -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set up their own."""
    if not cluster.is_alone() and not on_accelerator():
        # In JAX 0.12, CPU hosts deadlock in a program that one has compiled and another has loaded.
        jax.config.update("jax_enable_compilation_cache", False)
    elif wanted and jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        compilation_cache.set_cache_dir(str(files.cache_dir() / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    else:
        return
    compilation_cache.reset_cache()
