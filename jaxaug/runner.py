"""`jaxaug.run`: from a config to a finished run directory."""

import contextlib
import errno
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxaug import classifier, cluster, files, hardware, host_loop, replicas, reports
from jaxaug.config import fields
from jaxaug.config.job import Job
from jaxaug.data import Split, summary
from jaxaug.errors import JaxaugError, RunError
from jaxaug.host_loop import Loop, Spent
from jaxaug.learner import Scores
from jaxaug.models import Weights
from jaxaug.rundir.directory import RunDirectory, write_json
from jaxaug.rundir.result import ITERATION, Result
from jaxaug.search import Task
from jaxaug.search.population import Population
from jaxaug.spec import policy_file
from jaxaug.spec.policy import PolicySpec

_EXAMPLES = 4


def run(config: ConfigDict | Mapping[str, Any], workdir: files.PathLike) -> Result:
    """Trains, and searches if the config says so. Called again, it resumes or returns at once.

    Raises:
        InputError: The config, the data or the directory cannot be used. Nothing was compiled.
        RunError: Training diverged, or memory or disk ran out. The last checkpoint is kept.
    """
    asked, directory = fields.check(config), RunDirectory(workdir)
    with faults_explained(directory):
        job = Job(asked, directory)
        if not cluster.as_first(job.finished()):
            with job.claimed():
                if not directory.result.exists():
                    _introduce(job)
                    with start(job) as loop:
                        finish(job, loop)
        if cluster.is_first() and not directory.report.exists():
            reports.of_run(directory)
        cluster.wait_for_all()
        return Result.read(directory.result)


def describe_data(job: Job) -> tuple[dict[str, Any], list[str]]:
    """Stores what the report needs to know of the data. Returns those facts, and any warnings."""
    facts, train = summary.summarize(job.dataset), job.dataset.train
    write_json(job.directory.data, facts)
    rows = np.unique(train.labels, return_index=True)[1][:_EXAMPLES]  # Of different classes.
    with files.atomic_write(job.directory.examples) as file:
        np.save(file, np.asarray(train.images[rows]))
    chooses = job.workload.replicas > 1 and job.workload.task.val is not None
    return facts, list(summary.warnings(facts, searches=chooses))


def _introduce(job: Job) -> None:
    """Says what is about to be trained on. Warnings are printed even without `runtime.progress`."""
    if not cluster.is_first():
        return
    settings: Any = job.settings
    (facts, lines), train = describe_data(job), settings.train
    plan = (
        f"Training {settings.model.name} for {train.epochs:g} epochs at batch {train.batch_size}: "
        f"{sum(job.images_to_train()):,} images in all."
    )
    for line in [*summary.count_table(facts), *lines, plan] if settings.runtime.progress else lines:
        print(line, file=sys.stderr)


def start(job: Job) -> Loop:
    for outdated in (job.directory.failure, job.directory.report):
        outdated.unlink(missing_ok=True)
    return Loop(job.search, job.directory, job.settings.runtime.checkpoint_seconds, Spent())


def finish(job: Job, loop: Loop, in_sweep: bool = False) -> None:
    """Ends the search, retrains if it left no model, and writes the run's files.

    In a sweep, a run shows no progress of its own, and its report is the page alone.
    """
    directory, runtime = job.directory, job.settings.runtime
    progress = runtime.progress and not in_sweep and cluster.is_first()
    host_loop.drive(loop, progress, "Searching" if job.workload.retrains else None)
    outcome, searched = job.search.export(loop.done.state), loop.spent
    spec = outcome.policy.to_spec()
    if cluster.is_first():
        policy_file.save(spec, directory.policy)
        _save_schedule(spec, directory)
    if outcome.weights is None:
        final = job.retraining(outcome.policy)
        with Loop(final, directory, runtime.checkpoint_seconds, searched) as loop:
            host_loop.drive(loop, progress, "Retraining")
        outcome = final.export(loop.done.state)
    assert outcome.weights is not None and job.dataset.test is not None
    if cluster.is_first():
        classifier.save(directory.weights, outcome.weights, _description(job))
    test = _score(job.task, outcome.weights, job.dataset.test)
    if cluster.is_first():
        _save_result(directory, test, loop.spent, searched, spec)  # It marks the run as finished.
        reports.of_run(directory, not in_sweep, spec)


def _save_result(
    directory: RunDirectory, test: Scores, spent: Spent, searched: Spent, spec: PolicySpec
) -> None:
    result = Result(
        test_accuracy=float(test.accuracy),
        test_balanced_accuracy=float(test.balanced_accuracy),
        test_loss=float(test.loss),
        val_accuracy=directory.metrics.last().get("val_accuracy"),
        images_trained=spent.images,
        iterations_at_1024=spent.images / ITERATION,
        retraining_images=spent.images - searched.images,
        seconds=round(spent.seconds, 2),
        op_shares=spec.op_shares(),
    )
    write_json(directory.result, vars(result))


def _save_schedule(final: PolicySpec, directory: RunDirectory) -> None:
    """Writes the policies that the rounds trained under, if the search logged them all."""
    lines = directory.history.read()
    if lines and lines[0]["from"] == 0:
        ends = [*(line["from"] for line in lines[1:]), 1.0]
        spec = final.reweighted([line["weights"] for line in lines], ends)
        policy_file.save(spec, directory.schedule)


def _description(job: Job) -> classifier.Description:
    dataset, preprocess = job.dataset, job.task.learner.preprocess
    return classifier.Description(
        str(job.settings.model.name),
        job.settings.model.width,
        list(dataset.class_names),
        list(dataset.image_shape),
        dataset.resized_crop,
        np.asarray(preprocess.mean).tolist(),
        np.asarray(preprocess.std).tolist(),
    )


def _score(task: Task, weights: Weights, split: Split) -> Scores:
    placement = replicas.place(1) if cluster.is_alone() else task.place(1)
    population = Population.create(task.learner, task.seed, placement)
    single = placement.put(jax.tree.map(lambda x: np.asarray(x)[None], weights))
    scores = population.evaluate(single, task.feed(split, placement).evaluation())
    return jax.tree.map(lambda x: np.asarray(x, np.float64)[0], scores)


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
