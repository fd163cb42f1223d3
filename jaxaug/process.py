"""`jaxaug.setup`: the one place where jaxaug changes anything for the whole process."""

import contextlib
import os

import jax
from jax.experimental.compilation_cache import compilation_cache as jax_cache

from jaxaug import files
from jaxaug._xla import switch
from jaxaug.devices import cluster, hardware, host

_MOST_CPU_DEVICES = 16
_was_set_up = False


def setup(
    *, cpu_devices: bool = True, compilation_cache: bool = True, workarounds: bool | None = None
) -> None:
    """Prepares this process for training. Call it first, before JAX has computed anything.

    The `jaxaug` command calls it. So do `jaxaug.run` and `jaxaug.sweep`, unless you have. Nothing
    else in jaxaug changes a setting of the process.

    Args:
        cpu_devices: Makes each CPU core, up to 16, a JAX device, which trains replicas faster than
            cores that share one. It also adds two flags to `XLA_FLAGS`, without which XLA ends a
            process whose cores wait long for each other. A number that you chose is kept.
        compilation_cache: Keeps compiled programs in jaxaug's cache folder, unless JAX has one.
        workarounds: False turns off every workaround for the compiler, and leaves plain JAX. The
            default leaves them as they are: on, unless `JAXAUG_WORKAROUNDS` is 0.

    Example:
        >>> jaxaug.setup(cpu_devices=False, compilation_cache=False)  # Change nothing, ever.
    """
    global _was_set_up
    _was_set_up = True
    if cpu_devices:
        _use_every_core()
    if compilation_cache and jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax_cache.set_cache_dir(str(files.cache_dir() / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        jax_cache.reset_cache()
    if workarounds is not None:
        switch.turn(workarounds)


def before_training(compilation_cache: bool) -> None:
    if not _was_set_up:
        setup(compilation_cache=compilation_cache)
    if not cluster.is_alone() and not hardware.on_accelerator():
        # In JAX 0.12, CPU hosts deadlock in a program that one has compiled and another has loaded.
        jax.config.update("jax_enable_compilation_cache", False)
        jax_cache.reset_cache()


def _use_every_core() -> None:
    flags = os.environ.get("XLA_FLAGS", "")
    if "device_count" in flags or jax.config.jax_num_cpu_devices > 0:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(RuntimeError):  # JAX has computed already.
        jax.config.update("jax_num_cpu_devices", min(host.cores(), _MOST_CPU_DEVICES))
        for event in ("warn_stuck", "terminate"):
            flags = f"--xla_cpu_collective_call_{event}_timeout_seconds={7 * 24 * 3600} {flags}"
        os.environ["XLA_FLAGS"] = flags
