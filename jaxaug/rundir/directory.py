"""A run's directory: who holds it, which run it belongs to, and its log."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxaug import files
from jaxaug.errors import InputError

VERSION = 3
"""Runs of versions 1 and 2 read their data by earlier rules, and keep to them when they resume."""
# Version 1 had these fields as constant defaults. Read as automatic, they keep their values.
_ONCE_CONSTANT = ("search.estimator", "search.num_replicas", "search.link", "search.reward")
SWEEP_MANIFEST = "sweep.json"


class Log:
    """A file of JSON lines, each with its `round`. Lines that are damaged are passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, line: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as log:
            log.write(json.dumps(_finite(line)) + "\n")
            log.flush()
            os.fsync(log.fileno())  # No checkpoint may be ahead of the log.

    def read(self) -> list[dict[str, Any]]:
        return [*_parsed(self._lines())]

    def last(self) -> dict[str, Any]:
        return next(_parsed(self._lines()[::-1]), {})

    def rewind(self, rounds: int) -> None:
        """Cuts the file after the last whole line of the first `rounds` rounds."""
        lines = self._lines()
        while lines and not any(line["round"] <= rounds for line in _parsed(lines[-1:])):
            lines.pop()
        if self.path.exists():
            os.truncate(self.path, sum(len(line) + 1 for line in lines))

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []


def _parsed(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    for text in lines:
        with contextlib.suppress(ValueError):
            if isinstance(line := json.loads(text), dict) and isinstance(line.get("round"), int):
                yield line


class RunDirectory:
    def __init__(self, path: files.PathLike) -> None:
        self.path = files.local(path)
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
        self.digests = self.path / "digests.npy"
        self.scorecard = self.path / "scorecard.json"
        self.report = self.path / "report.html"
        self.choices = self.path / "choices"
        self.failure = self.path / "failure.txt"  # Only a sweep writes it, in its own folders.

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return files.locked(self.path, wait=False)

    def stored_config(self) -> dict[str, Any]:
        """`read_config`, unless the run failed before its first checkpoint and can be replaced."""
        stored, started = self.read_config(), steps_in(self.checkpoints)
        return stored if started or self.result.exists() or self.weights.exists() else {}

    def read_config(self) -> dict[str, Any]:
        """The config of the run that is here, if one is. Someone else's files are refused."""
        ours = [self.data, self.metrics.path, self.history.path, self.checkpoints, self.retraining]
        ours += [self.weights, self.policy, self.schedule, self.result, self.examples]
        ours += [self.digests, self.scorecard, self.report, self.path / "report"]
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
        return _upgraded(stored)

    def read_digests(self) -> np.ndarray | None:
        """Of the images that the run trained or chose on, sorted. Runs before 0.3.0 have none."""
        try:
            return np.load(self.digests)
        except (OSError, EOFError, ValueError):
            return None

    def store_config(self, config: dict[str, Any]) -> None:
        write_json(self.config, {"run_format": VERSION, **config})

    def rewind(self, rounds: int) -> None:
        """Drops the lines past a checkpoint. Those rounds run again, and write the same lines."""
        self.metrics.rewind(rounds)
        self.history.rewind(rounds)


def _upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Adds what an earlier version of `config.json` left unsaid."""
    if config["run_format"] == 1:
        config["automatic"] += _ONCE_CONSTANT
    if config["run_format"] < 3:
        name, estimator = config["search"]["name"], config["search"].get("estimator")
        report = {"parts": name, "learns": name != "none", "ranks_ops": estimator == "per_image"}
        config |= {"earlier_rules": True, "report": report}
    return config


def steps_in(checkpoints: Path) -> list[Path]:
    """The checkpoints in a folder of them. Each is named after its number of rounds."""
    return [path for path in checkpoints.glob("*") if path.name.isdecimal()]


def write_json(path: Path, content: dict[str, Any]) -> None:
    files.write_text(path, json.dumps(_finite(content), indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _finite(value: Any) -> Any:
    """JSON has no NaN, so a diverged replica's figures are null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
