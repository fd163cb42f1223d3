"""A run's directory: who holds it, which run it belongs to, and its log."""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxaug import files
from jaxaug.errors import BusyError, InputError

VERSION = 2
"""Version 1 had these fields as constant defaults. Read as automatic, they keep their values."""
_ONCE_CONSTANT = ("search.estimator", "search.num_replicas", "search.link", "search.reward")
SWEEP_MANIFEST = "sweep.json"


class Log:
    """A file of JSON lines, each with its `round`. A last line that was cut short is ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, line: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as log:
            log.write(json.dumps(_finite(line)) + "\n")
            log.flush()
            os.fsync(log.fileno())  # No checkpoint may be ahead of the log.

    def read(self) -> list[dict[str, Any]]:
        return [self._parse(line) for line in self._lines()]

    def last(self) -> dict[str, Any]:
        return next(map(self._parse, reversed(self._lines())), {})

    def rewind(self, rounds: int) -> None:
        if self.path.exists():
            kept = itertools.takewhile(
                lambda x: self._parse(x)["round"] <= rounds, self._lines()[:rounds]
            )
            os.truncate(self.path, sum(len(line) + 1 for line in kept))

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            return json.loads(line)
        except ValueError as error:
            raise InputError(f"{self.path} has a line that is not JSON: {error}.") from None


class RunDirectory:
    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.data = self.path / "data.json"
        self.metrics = Log(self.path / "metrics.jsonl")
        self.history = Log(self.path / "history.jsonl")
        self.checkpoints = self.path / "checkpoints"
        self.retraining = self.path / "retraining"
        self.weights = self.path / "weights.npz"
        self.policy = self.path / "policy.json"
        self.schedule = self.path / "schedule.json"
        self.result = self.path / "result.json"
        self.examples = self.path / "examples.npy"
        self.report = self.path / "report.html"
        self.failure = self.path / "failure.txt"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock if this process is killed."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"Another run is using {self.path}; choose another workdir.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a workdir: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def stored_config(self) -> dict[str, Any]:
        """The config of the run that is here, if one is. Someone else's files are refused.

        A run that failed before its first checkpoint has nothing to lose, and does not count.
        """
        ours = [self.data, self.metrics.path, self.history.path, self.checkpoints, self.retraining]
        ours += [self.weights, self.policy, self.schedule, self.result, self.examples]
        ours += [self.report, self.path / "report"]
        stored = read_json(self.config) if self.config.exists() else None
        if not isinstance(stored, dict) or "run_format" not in stored:
            if (self.path / SWEEP_MANIFEST).exists():
                raise InputError(
                    f"{self.path} is a sweep and not a jaxaug run; choose another workdir."
                )
            if taken := [path.name for path in (self.config, *ours) if path.exists()]:
                raise InputError(
                    f"{self.path} has a {taken[0]} but is not a jaxaug run; choose another workdir."
                )
            return {}
        if stored["run_format"] not in range(1, VERSION + 1):
            raise InputError(
                f"{self.config}: run_format is {stored['run_format']!r}, and this jaxaug reads "
                f"1 to {VERSION}; upgrade to open it."
            )
        if stored["run_format"] == 1 and stored["search"]["name"] == "ohl":
            stored["automatic"] += _ONCE_CONSTANT
        started = any(path.name.isdecimal() for path in self.checkpoints.glob("*"))
        return stored if started or self.result.exists() or self.weights.exists() else {}

    def store_config(self, config: dict[str, Any]) -> None:
        write_json(self.config, {"run_format": VERSION, **config})

    def rewind(self, rounds: int) -> None:
        """Drops the lines past a checkpoint. Those rounds run again, and write the same lines."""
        self.metrics.rewind(rounds)
        self.history.rewind(rounds)


def write_json(path: Path, content: dict[str, Any]) -> None:
    files.write_text(path, json.dumps(_finite(content), indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _finite(value: Any) -> Any:
    """JSON has no NaN, so a diverged replica's figures are null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
