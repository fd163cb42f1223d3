"""The only host loop: steps a search, and owns its checkpoints, log and progress bar."""

import contextlib
import time
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxaug.errors import RunError
from jaxaug.rundir.checkpoints import Checkpoint, Checkpoints
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search import Search


def drive(
    search: Search, directory: RunDirectory, checkpoint_seconds: float, progress: bool
) -> Checkpoint:
    """Runs the rounds that are left, and returns the last state with the time that all took."""
    began = time.monotonic()
    with contextlib.closing(Checkpoints(directory.checkpoints)) as checkpoints:
        done = checkpoints.restore(search.init())
        directory.rewind_log(done.rounds)
        origin, saved_at = began - done.seconds, -np.inf
        bar = tqdm(total=search.rounds, initial=done.rounds, unit="round", disable=not progress)
        try:
            for index in range(done.rounds, search.rounds):
                state, metrics = search.step(done.state, index)
                line = {name: _plain(value) for name, value in jax.device_get(metrics).items()}
                if line.pop("diverged", False):
                    checkpoints.save(done)
                    raise RunError(_diverged(done.rounds, directory))
                cost = search.images_trained(index + 1)
                directory.log({"round": index + 1, "images_trained": cost, **line})
                done = Checkpoint(index + 1, time.monotonic() - origin, state)
                if (
                    done.rounds == search.rounds
                    or time.monotonic() >= saved_at + checkpoint_seconds
                ):
                    checkpoints.save(done)
                    saved_at = time.monotonic()
                shown = ("train_loss", "val_accuracy")
                bar.set_postfix({name: line[name] for name in shown if name in line}, refresh=False)
                bar.update()
        except KeyboardInterrupt:
            checkpoints.save(done)
            raise
        finally:
            bar.close()
    return done


def _plain(value: Any) -> Any:
    """Python numbers and lists. A float32 becomes the shortest decimal that stands for it."""
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()


def _diverged(rounds: int, directory: RunDirectory) -> str:
    kept = (
        f" The checkpoint of round {rounds} is kept in {directory.checkpoints}." if rounds else ""
    )
    return (
        f"Every replica diverged in round {rounds + 1}: lower train.learning_rate, or raise "
        f"train.warmup_epochs.{kept}"
    )
