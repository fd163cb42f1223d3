"""The only host loop: steps a search, and owns its checkpoints, log and progress bar."""

import contextlib
import math
import shutil
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxaug import cluster
from jaxaug.errors import RunError
from jaxaug.rundir.checkpoints import Checkpoint, Checkpoints
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search import Search
from jaxaug.search.base import Metrics

MOST_HISTORY = 1 << 22
"""The weights that a schedule may hold. A longer or wider search keeps every few rounds'."""


class Spent(NamedTuple):
    """What the search took, when this loop is the retraining that follows it."""

    rounds: int = 0
    images: int = 0
    seconds: float = 0.0


class Loop:
    """A search in a directory, at its last checkpoint. Ctrl-C inside `with` keeps every round."""

    def __init__(
        self, search: Search, directory: RunDirectory, checkpoint_seconds: float, before: Spent
    ) -> None:
        began = time.monotonic()
        self.search, self._directory, self._before = search, directory, before
        self._folder = directory.retraining if before.rounds else directory.checkpoints
        self._checkpoints, self._period = Checkpoints(self._folder), checkpoint_seconds
        self.done = self._checkpoints.restore(search.init())
        self._saved_at = -np.inf
        if not self.finished and cluster.is_first():
            directory.rewind(before.rounds + self.done.rounds)
            if not before.rounds:  # A retraining belongs to the search that came before it.
                shutil.rmtree(directory.retraining, ignore_errors=True)
            self.done = self.done._replace(seconds=self.done.seconds + time.monotonic() - began)

    @property
    def finished(self) -> bool:
        return self.done.rounds == self.search.rounds

    @property
    def spent(self) -> Spent:
        own = (self.done.rounds, self.search.images_trained(self.done.rounds), self.done.seconds)
        return Spent._make(sum(pair) for pair in zip(self._before, own, strict=True))

    def record(self, state: Any, metrics: Metrics, seconds: float) -> dict[str, Any]:
        """Logs a round's result and checkpoints it when that is due. Returns the logged line."""
        began, metrics = time.monotonic(), jax.device_get(metrics)
        if metrics.pop("diverged", False):
            self.save()
            raise RunError(self._diverged())
        rounds, before = self.done.rounds + 1, self._before
        line = {"round": before.rounds + rounds}
        progress, weights = metrics.pop("history", (0, ()))
        stride = math.ceil(self.search.rounds * len(weights) / MOST_HISTORY)
        if stride and (rounds - 1) % stride == 0 and cluster.is_first():
            self._directory.history.append(
                line | {"from": _plain(progress), "weights": _plain(weights)}
            )
        line["images_trained"] = before.images + self.search.images_trained(rounds)
        line |= {"stage": "retraining"} if before.rounds else {}  # type: ignore[dict-item]
        line |= {name: _plain(value) for name, value in metrics.items()}
        if cluster.is_first():
            self._directory.metrics.append(line)
        self.done = Checkpoint(
            rounds, self.done.seconds + seconds + time.monotonic() - began, state
        )
        if self.finished or cluster.as_first(time.monotonic() >= self._saved_at + self._period):
            self.save()
        return line

    def save(self) -> None:
        began = time.monotonic()
        self._checkpoints.save(self.done)
        self._saved_at = time.monotonic()
        if not self.finished:
            self.done = self.done._replace(seconds=self.done.seconds + self._saved_at - began)

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with contextlib.closing(self._checkpoints):
            if kind is KeyboardInterrupt and cluster.is_alone():  # Saving needs every host.
                self.save()

    def _diverged(self) -> str:
        rounds = self._before.rounds + self.done.rounds
        kept = f" The checkpoint of round {rounds} is kept in {self._folder}."
        return (
            f"Every replica diverged in round {rounds + 1}: lower train.learning_rate, or raise "
            f"train.warmup_epochs.{kept if self.done.rounds else ''}"
        )


def drive(loop: Loop, progress: bool, title: str | None = None) -> None:
    """Runs the rounds that are left."""
    bar = tqdm(
        desc=title,
        total=loop.search.rounds,
        initial=loop.done.rounds,
        unit="round",
        disable=not progress,
    )
    with bar:
        while not loop.finished:
            began = time.monotonic()
            state, metrics = loop.search.step(loop.done.state, loop.done.rounds)
            metrics = jax.device_get(metrics)
            line = loop.record(state, metrics, time.monotonic() - began)
            shown = ("train_loss", "val_accuracy")
            bar.set_postfix({name: line[name] for name in shown if name in line}, refresh=False)
            bar.update()


def _plain(value: Any) -> Any:
    """Python numbers and lists. A float32 becomes the shortest decimal that stands for it."""
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
