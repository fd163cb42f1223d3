"""`train.minutes`: the width and the length that fit a time on this device.

They are chosen once, and `config.json` records them, so a resumed run is the same run.
"""

import time
from typing import Any

import jax

from jaxaug.devices import cluster
from jaxaug.errors import InputError
from jaxaug.models import FOR_MUON_SGD
from jaxaug.search.rounds import CompiledSearch
from jaxaug.training import estimate
from jaxaug.training.job import Job

_WIDTHS = (32, 48, 64, 96, 128)
_IMAGES_FOR_A_WIDTH, _EPOCHS_FOR_A_WIDTH = 400_000, 100
"""A wider net is taken only if there is still time to train it on the lesser of these."""
_ROUNDS = 20
_FINISHING_SECONDS = 6  # Compiling the classifier, and the report.


def plan(job: Job, seconds: float) -> None:
    """Sizes a job by the dry run's estimate."""
    if not isinstance(job.search, CompiledSearch):
        raise InputError(
            f"train.minutes times one training, and the search {job.name!r} has several; set "
            "train.epochs, and see --dry-run for the time."
        )
    if job.settings.model.name in FOR_MUON_SGD and job.may_choose_width:
        enough = min(_IMAGES_FOR_A_WIDTH, _EPOCHS_FOR_A_WIDTH * len(job.dataset.train))
        for width in (w for w in _WIDTHS if w > job.settings.model.width):  # type: ignore[operator]
            narrower = job.settings.model.width
            job.choose(width=width)
            if _steps_in(job, seconds) * job.task.batch_size < enough:
                job.choose(width=narrower)
                break
    steps, rounds = _steps_in(job, seconds), job.kind.rounds_wanted(job.options) or _ROUNDS
    each = job.asked.train.steps_per_round or min(max(steps // rounds, 8), 1000)
    _set_rounds(job, max(steps // each, 2), each)


def fit(job: Job, began: float) -> None:
    """Plans a job, times one real round, and sets its length to end when the time is up."""
    deadline = began + 60 * float(job.asked.train.minutes or 0)
    plan(job, deadline - began)
    search: Any = job.search
    state, runner = search.init(), search.runner
    if runner.streams:
        jax.block_until_ready(search.step(state, 0))
    else:  # Compiling alone spares a round.
        function, constants = search.round()
        jax.jit(function).lower(runner.population, constants, state, *runner.chunks(0)).compile()
    start = time.monotonic()
    jax.block_until_ready(search.step(state, 0))
    each, steps = time.monotonic() - start, job.task.steps_per_round
    # Scoring an image takes about a third as long as training on one.
    testing = len(job.dataset.test or ()) / 3 / search.images_trained(1) * each
    rounds = (deadline - time.monotonic() - testing - _FINISHING_SECONDS) / each
    _set_rounds(job, cluster.greatest(max(int(rounds), 1)), steps)


def _steps_in(job: Job, seconds: float) -> int:
    return cluster.greatest(int(job.task.total_steps * seconds / estimate.of_job(job).seconds))


def _set_rounds(job: Job, rounds: int, steps: int) -> None:
    """Whole rounds, so that the program that was timed is the one that runs."""
    each_epoch = len(job.task.train) // job.task.batch_size
    job.choose(epochs=rounds * steps / each_epoch, steps_per_round=steps)
