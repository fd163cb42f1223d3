"""Chooses among ways to do the same work, by a short timing on this device, and remembers."""

import contextlib
import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

import jax

import jaxaug
from jaxaug import files

Name = TypeVar("Name", bound=str)
Work = Callable[[], Any]
"""Starts some compiled work, and returns its arrays."""
Record = dict[str, Any]
"""A question and what it was asked on, the `choice`, and each trial's `seconds`."""

_LEAST_GAIN = 0.05  # Over the usual way. Less may be noise, and would differ from day to day.
_TURNS, _TURN_SECONDS = 3, 0.02
_AGREEING_MILLISECONDS = 60_000
_chosen: dict[Path, Record] = {}
_runs: list[Path] = []


def may_time() -> bool:
    """Only on an accelerator that is really there, and unless `JAXAUG_TIMING` is 0."""
    return jax.local_devices()[0].platform != "cpu" and os.environ.get("JAXAUG_TIMING") != "0"


def fastest(question: str, trials: Mapping[Name, Callable[[], Work]], usual: Name) -> Name:
    """The name of the fastest trial. It is timed once for each kind of device and version of JAX.

    It may be called while JAX is tracing. All hosts get the same answer.

    Args:
        question: All that the answer depends on besides the device, such as shapes, in words that
            are the same on every host.
        trials: For each name, a function that prepares its work. One that fails is passed over.
        usual: The answer where nothing may be timed, and where nothing else is clearly faster.
    """
    if len(trials) < 2 or not may_time() or (jax.process_count() > 1 and not _coordinator()):
        return usual
    question = f"{question}: {' or '.join(trials)}"
    device = jax.local_devices()[0]
    about: Record = {"question": question, "device": device.device_kind, "jax": jax.__version__}
    about |= {"backend": device.client.platform_version, "jaxaug": jaxaug.__version__}
    cached = files.cache_dir() / "choices" / f"{_digest(about)}.json"
    in_runs = [folder / cached.name for folder in _runs]
    stored = {path: _stored(path, trials) for path in (*in_runs, cached)}
    earlier = [*map(stored.get, in_runs), _chosen.get(cached), stored[cached]]
    known = [record for record in earlier if record]
    record = about | (known[0] if known else _by_timing(trials, usual))
    record["choice"] = _agreed(question, record["choice"])
    _chosen[cached] = record
    for path in stored:
        if record.get("seconds") and stored[path] != record:
            with contextlib.suppress(OSError):
                files.write_text(path, json.dumps(record))
    return record["choice"]


@contextlib.contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    """Keeps choices in a run's folder too. They hold when it resumes, even if the cache is gone."""
    _runs.append(folder)
    try:
        yield
    finally:
        _runs.remove(folder)


def choices() -> dict[str, str]:
    """Every question that this process has answered by a timing, now or earlier."""
    return {record["question"]: record["choice"] for record in _chosen.values()}


def seconds(work: Mapping[Name, Work], turn: float = _TURN_SECONDS) -> dict[Name, float]:
    """The least seconds that a call of each takes. Call each once before, to compile it.

    They take turns of at least `turn` seconds, so that a noisy spell hits them all alike.
    """
    least = dict.fromkeys(work, math.inf)
    for _ in range(_TURNS):
        for name, call in work.items():
            calls, began = 0, time.perf_counter()
            while not calls or time.perf_counter() - began < turn:
                jax.block_until_ready(call())
                calls += 1
            least[name] = min(least[name], (time.perf_counter() - began) / calls)
    return least


def _by_timing(trials: Mapping[Name, Callable[[], Work]], usual: str) -> Record:
    # What JAX is tracing, and the mesh that it is in, are the calling thread's alone.
    with futures.ThreadPoolExecutor(1) as thread:
        times = thread.submit(_timed, trials).result()
    return {"choice": _best(times, usual), "seconds": times}


def _timed(trials: Mapping[Name, Callable[[], Work]]) -> dict[str, float]:
    times: dict[str, float] = {}
    for name, prepare in trials.items():
        # Such as for want of memory. A fault that is not this trial's own shows in the real work.
        with contextlib.suppress(Exception):
            times[name] = _alone(prepare())
    return times


def _alone(work: Work) -> float:
    """Trials do not take turns, so that only one holds memory at a time."""
    jax.block_until_ready(work())
    return seconds({"": work})[""]


def _best(times: dict[str, float], usual: str) -> str:
    handicapped = {name: t * (1 - _LEAST_GAIN * (name == usual)) for name, t in times.items()}
    return min(handicapped, key=handicapped.__getitem__, default=usual)


def _stored(path: Path, names: Mapping[Name, Any]) -> Record | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        if (record := json.loads(path.read_bytes()))["choice"] in names:
            return record
    return None


def _agreed(question: str, own: str) -> str:
    """The choice of the host that was first to make one.

    No host waits for another, as it would in a collective, so one may ask what the others never do.
    """
    if jax.process_count() == 1:
        return own
    key = f"jaxaug/choices/{_digest(question)}"
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # Another host has set it.
        _coordinator().key_value_set(key, own)
    return _coordinator().blocking_key_value_get(key, _AGREEING_MILLISECONDS)


def _coordinator() -> Any:
    """The store that `jax.distributed` shares among the hosts, if it was started."""
    from jax._src import distributed

    return distributed.global_state.client


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
