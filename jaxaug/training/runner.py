"""`jaxaug.run`: from a config to a finished run directory."""

import contextlib
import errno
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxaug import files, process, reports, usercode
from jaxaug.config import fields, idle
from jaxaug.data import summary
from jaxaug.devices import cluster, hardware
from jaxaug.errors import InputError, JaxaugError, RunError
from jaxaug.rundir.directory import RunDirectory, steps_in, write_json
from jaxaug.rundir.result import Result
from jaxaug.training import budget, finishing, host_loop, interruptions
from jaxaug.training.host_loop import Callback, Loop, Spent
from jaxaug.training.job import Job

_EXAMPLES = 4


def run(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains, and searches if the config says so. Called again, it resumes or returns at once.

    It calls `jaxaug.setup()`, unless you have.

    Args:
        callbacks: Functions that are given each round's line of `metrics.jsonl`, as a dict.

    Raises:
        InputError: The config, the data or the directory cannot be used. Nothing was compiled.
        RunError: Training diverged, or memory or disk ran out. The last checkpoint is kept.

    Example:
        >>> config = jaxaug.make_config(data="digits", model="small", search="none")
        >>> config.model.width, config.train.epochs = 4, 1
        >>> result = jaxaug.run(config, "runs/digits")
        >>> result.test_images
        359
    """
    began, directory = time.monotonic(), RunDirectory(workdir)
    with faults_explained(directory), interruptions.handled():
        begun = directory.stored_config().get("search", {}).get("name")
        asked = fields.check(fields.as_begun(config, begun))
        process.before_training(asked.runtime.compilation_cache)
        callbacks, job = all_callbacks(callbacks, asked.runtime.callbacks), Job(asked, directory)
        idle.refuse(job.idle)
        if job.needs_timing:
            job.check()
            budget.fit(job, began)
        if not cluster.as_first(job.finished() and not finishing.lost_files(directory)):
            with job.claimed():
                if cluster.as_first(has_work_left(job)):
                    _introduce(job)
                    with start(job, callbacks) as loop:
                        finish(job, loop)
        if asked.runtime.report and cluster.is_first() and not directory.report.exists():
            reports.of_run(directory)
        cluster.wait_for_all()
        return Result.read(directory.result)


def all_callbacks(given: Sequence[Callback], named: Sequence[str]) -> list[Callback]:
    """Those given from Python, and then those that `runtime.callbacks` names."""
    if not isinstance(given, Sequence) or not all(map(callable, given)):
        raise InputError("callbacks is a list of functions, each of which takes a dict of metrics.")
    return [*given, *(usercode.find(name, "callback") for name in named)]


def has_work_left(job: Job) -> bool:
    """Whether the run is unfinished, or has lost files that its last checkpoint gives back."""
    directory = job.directory
    if not directory.result.exists():
        return True
    if not (lost := finishing.lost_files(directory)):
        return False
    what = f"{directory.path} is finished, but {' and '.join(lost)} cannot be read"
    last = directory.retraining if job.workload.retrains else directory.checkpoints
    if not (steps_in(last) and steps_in(directory.checkpoints)):
        raise RunError(
            f"{what}, and its last checkpoint is gone too. Put back a good copy, or delete "
            "result.json to train again."
        )
    print(f"{what}; the last checkpoint gives it back.", file=sys.stderr)
    return True


def describe_data(job: Job) -> tuple[dict[str, Any], list[str]]:
    """Stores what the report needs to know of the data. Returns those facts, and any warnings."""
    facts, train = summary.summarize(job.dataset), job.dataset.train
    write_json(job.directory.data, facts)
    rows = np.unique(train.labels, return_index=True)[1][:_EXAMPLES]  # Of different classes.
    with files.atomic_write(job.directory.examples) as file:
        np.save(file, np.asarray(train.images[rows]))
    seen = [split.digests for split in (train, job.dataset.val) if split]
    with files.atomic_write(job.directory.digests) as file:
        np.save(file, np.unique(np.concatenate(seen)))
    chooses = job.workload.replicas > 1 and job.workload.task.val is not None
    return facts, list(summary.warnings(facts, searches=chooses))


def _introduce(job: Job) -> None:
    """Says what is about to be trained on. Warnings are printed even without `runtime.progress`."""
    if not cluster.is_first():
        return
    settings: Any = job.settings
    (facts, lines), train = describe_data(job), settings.train
    plan = (
        f"Training {settings.model.name} for {train.epochs:.4g} epochs at batch "
        f"{train.batch_size}: {sum(job.images_to_train()):,} images in all."
    )
    for line in [*summary.count_table(facts), *lines, plan] if settings.runtime.progress else lines:
        print(line, file=sys.stderr)


def start(job: Job, callbacks: Sequence[Callback]) -> Loop:
    job.directory.report.unlink(missing_ok=True)
    return Loop(
        job.search, job.directory, job.settings.runtime.checkpoint_seconds, Spent(), callbacks
    )


def finish(job: Job, loop: Loop, in_sweep: bool = False) -> None:
    """Ends the search, retrains if it left no model, and writes the run's files.

    In a sweep, a run shows no progress of its own, and its report is the page alone.
    """
    directory, runtime = job.directory, job.settings.runtime
    progress = runtime.progress and not in_sweep and cluster.is_first()
    host_loop.drive(loop, progress, "Searching" if job.workload.retrains else None)
    outcome, spent = job.search.export(loop.done.state), loop.spent
    spec = outcome.policy.to_spec()
    if cluster.is_first():
        finishing.save_policy(spec, loop)
    if outcome.weights is None:
        final = job.retraining(outcome.policy)
        with Loop(
            final, directory, runtime.checkpoint_seconds, spent, loop.callbacks
        ) as retraining:
            host_loop.drive(retraining, progress, "Retraining")
        outcome, spent = final.export(retraining.done.state), retraining.spent
    assert outcome.weights is not None
    tested = finishing.save_and_score(job, outcome.weights)
    if cluster.is_first():
        finishing.save_result(job, loop, spent, tested, spec)
        if runtime.report:
            reports.of_run(directory, not in_sweep, spec)


@contextlib.contextmanager
def faults_explained(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except JaxaugError:
        raise
    except Exception as error:
        # Orbax's storage layer reports a full disk in words, and as exhausted resources.
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full or any(s in str(error) for s in ("No space left", "quota", "File too large")):
            raise RunError(
                f"The disk is full. Free some space for {directory.path} and run the same command "
                "again; it resumes from the last checkpoint."
            ) from error
        if hardware.is_out_of_memory(error):
            raise RunError(
                "The device ran out of memory. Lower train.batch_size, search.num_replicas or "
                "model.width, raise train.accumulate, or set runtime.remat."
            ) from error
        raise
