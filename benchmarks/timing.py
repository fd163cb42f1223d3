"""What every benchmark shares: a fair clock, images, a description of the machine, and tables."""

import importlib.metadata
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import jax
import numpy as np
from sklearn.datasets import load_sample_images

from jaxaug import host


def side_by_side(
    work: Mapping[str, Callable[[], object]], repeats: int = 5, least_seconds: float = 0.1
) -> dict[str, float]:
    """Median seconds a call. Contenders take turns, so that a noisy spell hits them all alike.

    Each callable must wait for its own result. One call of each is made first and not counted.
    """
    for call in work.values():
        call()
    samples: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(repeats):
        for name, call in work.items():
            calls, start = 0, time.perf_counter()
            while not calls or time.perf_counter() - start < least_seconds:
                call()
                calls += 1
            samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def photographs(count: int, side: int) -> np.ndarray:
    """Crops of scikit-learn's two photographs."""
    rng = np.random.default_rng(0)
    photos = load_sample_images().images
    corners = rng.integers(0, (427 - side, 640 - side), (count, 2))
    crops = [photos[i % 2][y : y + side, x : x + side] for i, (y, x) in enumerate(corners)]
    return np.stack(crops)


def describe_machine(*packages: str) -> None:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("jax", *packages)]
    processor = names[0] if names else platform.processor()
    print(
        f"{processor}, {host.cores()} core(s); JAX on {jax.devices()[0].device_kind}",
        *versions,
        sep="; ",
    )


def header(*columns: str) -> None:
    print()
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells: object) -> None:
    """Prints a Markdown row at once, so that a benchmark cut short has still said something."""
    print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def rates(images: int, seconds: Iterable[float]) -> list[float]:
    return [images / each for each in seconds]


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
