"""The versions, devices and settings that a bug report needs."""

import collections
import importlib.metadata
import os
import platform
import re
import shutil
from collections.abc import Iterator

import jax

import jaxaug
from jaxaug.checking.findings import Finding
from jaxaug.devices import hardware, host

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy", "pillow")
_DRIVERS = re.compile(r"jax[-_](cuda|rocm)\d*[-_]plugin|libtpu|nvidia[-_]cudnn[-_]cu\d+")
_SETTINGS = ("XLA_FLAGS", "JAX_PLATFORMS", "JAXAUG_WORKAROUNDS", "JAXAUG_TIMING")


def describe() -> Iterator[Finding]:
    installed = (package.name or "" for package in importlib.metadata.distributions())
    drivers = sorted(set(filter(_DRIVERS.fullmatch, installed)))
    versions = [f"{name} {importlib.metadata.version(name)}" for name in (*_PACKAGES, *drivers)]
    yield Finding("Versions", ", ".join([f"jaxaug {jaxaug.__version__}", *versions]))
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("Host", f"{system}, {host.cores()} core(s), {host.memory() / 1e9:.0f} GB")
    if settings := [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]:
        yield Finding("Settings", "; ".join(settings))
    yield Finding("Devices", _devices())
    if not hardware.on_accelerator() and shutil.which("nvidia-smi"):
        yield Finding("Devices", "NVIDIA's driver is installed, but JAX uses only the CPU.")


def _devices() -> str:
    kinds = collections.Counter(hardware.describe_devices())
    parts = [f"{count} × {kind}" for kind, count in kinds.items()]
    if hardware.on_accelerator():
        device = jax.local_devices()[0]
        if limit := (device.memory_stats() or {}).get("bytes_limit"):
            parts.append(f"{limit / 1e9:.0f} GB each")
        parts.append(" ".join(device.client.platform_version.split()))
    return ", ".join(parts)
