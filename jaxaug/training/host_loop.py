"""The only host loop: steps a search, and owns its checkpoints, log and progress bar."""

import contextlib
import math
import shutil
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxaug.devices import cluster
from jaxaug.errors import RunError
from jaxaug.rundir.checkpoints import Checkpoint, Checkpoints
from jaxaug.rundir.directory import RunDirectory, steps_in
from jaxaug.search import Search
from jaxaug.search.protocol import Metrics
from jaxaug.spec import policy_file
from jaxaug.training import interruptions
from jaxaug.training.pace import Pace

MOST_HISTORY = 1 << 22
"""The weights that a schedule may hold. A longer or wider search keeps every few rounds'."""


Callback = Callable[[dict[str, Any]], object]


class Spent(NamedTuple):
    """What the search took, when this loop is the retraining that follows it."""

    rounds: int = 0
    images: int = 0
    seconds: float = 0.0


class Loop:
    """A search in a directory, at its last checkpoint.

    Ctrl-C or SIGTERM inside `with` saves every finished round, and the policy so far.
    """

    def __init__(
        self,
        search: Search,
        directory: RunDirectory,
        checkpoint_seconds: float | None,
        before: Spent,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        began = time.monotonic()
        self.search, self.directory, self._before = search, directory, before
        self._folder = directory.retraining if before.rounds else directory.checkpoints
        self._checkpoints = Checkpoints(self._folder)
        self.done = self._checkpoints.restore(search.init())
        self._pace, self.callbacks = Pace(checkpoint_seconds, time.monotonic()), callbacks
        if not self.finished and cluster.is_first():
            directory.rewind(before.rounds + self.done.rounds)
            if not before.rounds:  # A retraining belongs to the search that came before it.
                for step in steps_in(directory.retraining):
                    shutil.rmtree(step)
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
        metrics = jax.device_get(metrics)
        with interruptions.held():
            line = self._record(state, metrics, seconds)
        interruptions.stop_if_asked()
        return line

    def announce(self, line: dict[str, Any]) -> None:
        """Hands the first host's callbacks a logged line. If one raises, the round is kept."""
        try:
            for callback in self.callbacks if cluster.is_first() else ():
                callback(dict(line))
        except Exception:
            if cluster.is_alone():
                self.save()
            raise

    def _record(self, state: Any, metrics: Metrics, seconds: float) -> dict[str, Any]:
        began = time.monotonic()
        if metrics.pop("diverged", False):
            self.save()
            raise RunError(self._diverged())
        rounds, before = self.done.rounds + 1, self._before
        line = {"round": before.rounds + rounds}
        progress, weights = metrics.pop("history", (0, ()))
        if len(weights) and rounds in self._with_history(len(weights)) and cluster.is_first():
            self.directory.history.append(
                line | {"from": _plain(progress), "weights": _plain(weights)}
            )
        line["images_trained"] = before.images + self.search.images_trained(rounds)
        line |= {"stage": "retraining"} if before.rounds else {}  # type: ignore[dict-item]
        line |= {name: _plain(value) for name, value in metrics.items()}
        if cluster.is_first():
            self.directory.metrics.append(line)
        self.done = Checkpoint(
            rounds, self.done.seconds + seconds + time.monotonic() - began, state
        )
        if self.finished or cluster.as_first(self._pace.is_due(time.monotonic())):
            self.save()
        return line

    def _with_history(self, choices: int) -> range:
        """The rounds whose policies are logged."""
        rounds = self.search.rounds
        return range(1, rounds + 1, math.ceil(rounds * choices / MOST_HISTORY))

    def history_has_gaps(self, lines: list[dict[str, Any]]) -> bool:
        """Whether `history.jsonl` of a finished search has lost any of its lines."""
        if not lines:
            return self.directory.history.path.exists()
        expected = self._with_history(len(lines[0]["weights"]))
        return [line["round"] for line in lines] != list(expected)

    def save(self) -> None:
        began = time.monotonic()
        self._checkpoints.save(self.done)
        self._pace.saved(began, ended := time.monotonic())
        if self.finished:
            self._pace.close()
        else:
            self.done = self.done._replace(seconds=self.done.seconds + ended - began)

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._pace.close()
        with contextlib.closing(self._checkpoints), interruptions.held():
            if kind in interruptions.STOPS and interruptions.were_agreed():
                self.save()
                self._save_policy_so_far()

    def _save_policy_so_far(self) -> None:
        if self._before.rounds or not self.done.rounds or self.directory.result.exists():
            return
        policy = self.search.policy_so_far(self.done.state, self.done.rounds)
        if policy is not None and cluster.is_first():
            policy_file.save(policy.to_spec(), self.directory.policy)

    def _diverged(self) -> str:
        rounds = self._before.rounds + self.done.rounds
        kept = f" The checkpoint of round {rounds} is kept in {self._folder}."
        workload = self.search.workload
        narrow = workload is not None and workload.task.learner.model.in_float16
        wider = " The model may not fit in float16: try model.dtype=float32." * narrow
        return (
            f"Every replica diverged in round {rounds + 1}: lower train.learning_rate, or raise "
            "train.warmup_epochs. A reward that is not finite counts as diverging too."
            f"{wider}{kept if self.done.rounds else ''}"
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
    # Several hosts can stop only together, so there a signal waits for the end of the round.
    with bar, contextlib.nullcontext() if cluster.is_alone() else interruptions.held():
        while not loop.finished:
            began = time.monotonic()
            state, metrics = loop.search.step(loop.done.state, loop.done.rounds)
            metrics = jax.device_get(metrics)
            line = loop.record(state, metrics, time.monotonic() - began)
            loop.announce(line)
            shown = ("train_loss", "val_accuracy")
            bar.set_postfix({name: line[name] for name in shown if name in line}, refresh=False)
            bar.update()


def _plain(value: Any) -> Any:
    """Python numbers and lists. A float32 becomes the shortest decimal that stands for it."""
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
