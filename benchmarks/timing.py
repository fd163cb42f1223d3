"""What every benchmark shares: a fair clock, images, a description of the machine, and tables."""

import importlib.metadata
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxaug.checking.samples import photographs as photographs
from jaxaug.devices import host


class Round(NamedTuple):
    """A round of OHL as on CIFAR-10: each replica's steps, then a ninth as many images to score."""

    model: str
    replicas: int
    batch: int
    steps: int
    side: int = 32

    @property
    def sizes(self) -> tuple[int, int]:
        """Of the training and the validation split."""
        return self.batch * self.steps, max(10, self.batch * self.steps // 9)

    @property
    def images(self) -> int:
        return self.replicas * self.batch * self.steps


def seconds(function: Callable[..., object], *args: object, **options: object) -> float:
    began = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - began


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
    return {name: statistics.median(times) for name, times in samples.items()}


def labelled(side: int, *sizes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Splits of photographs, with labels of ten classes that mean nothing."""
    arrays = photographs(sum(sizes), side), np.arange(sum(sizes)) % 10
    return list(zip(*(np.split(array, np.cumsum(sizes)[:-1]) for array in arrays), strict=True))


def describe_machine(*packages: str) -> None:
    import jax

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


def rates(images: int, times: Iterable[float]) -> list[float]:
    return [images / each for each in times]


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
