"""The files of a finished run: writing them, and noticing when one has been lost or damaged."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxaug import trees
from jaxaug.config import init_from
from jaxaug.data import Split
from jaxaug.data.feed import Feed
from jaxaug.devices import cluster
from jaxaug.errors import InputError
from jaxaug.learner import Scoring
from jaxaug.models import Weights
from jaxaug.rundir import headline
from jaxaug.rundir import weights as weights_file
from jaxaug.rundir.directory import RunDirectory, read_json, write_json
from jaxaug.rundir.result import ITERATION, Result
from jaxaug.rundir.scorecard import Scorecard, Tally
from jaxaug.spec import policy_file
from jaxaug.spec.policy import PolicySpec
from jaxaug.training import classifier
from jaxaug.training.host_loop import Loop, Spent
from jaxaug.training.job import Job

_TRAINING_SAMPLE = 1000


class Tested(NamedTuple):
    scorecard: Scorecard
    metrics: dict[str, float]
    train_accuracy: float | None = None


def save_policy(spec: PolicySpec, loop: Loop) -> None:
    """Writes the final policy and, if the log has them all, those that the rounds trained under."""
    directory = loop.directory
    if not (directory.result.exists() and directory.policy.exists()):  # It may have been edited.
        policy_file.save(spec, directory.policy)
    if (lines := directory.history.read()) and not loop.history_has_gaps(lines):
        ends = [*(line["from"] for line in lines[1:]), 1.0]
        schedule = spec.reweighted([line["weights"] for line in lines], ends)
        policy_file.save(schedule, directory.schedule)


def save_and_score(job: Job, weights: Weights) -> Tested:
    """Writes the weights, and scores them on the test split just as `jaxaug.evaluate` would."""
    dataset, preprocess = job.dataset, job.task.learner.preprocess
    description = weights_file.Description(
        str(job.settings.model.name),
        job.settings.model.width,
        list(dataset.class_names),
        dataset.framing,
        np.asarray(preprocess.mean).tolist(),
        np.asarray(preprocess.std).tolist(),
    )
    if cluster.is_first():
        weights_file.save(job.directory.weights, trees.by_path(weights), description)
    assert dataset.test is not None
    model = job.task.learner.model
    if model.in_float16:  # As `load_model` will run it, where no image can overflow.
        wide = dataclasses.replace(job.task.architecture, dtype="float32", pretrained=None)
        model = wide.build(model.num_classes, dataset.image_shape)
    trained = classifier.Classifier(description, model, weights)
    own = _scored(trained, dataset.train.sample(_TRAINING_SAMPLE, 0), Scoring()).scorecard.accuracy
    return _scored(trained, dataset.test, job.task.scoring)._replace(train_accuracy=own)


def _scored(model: classifier.Classifier, split: Split, scoring: Scoring) -> Tested:
    tally, done, logits = Tally(model.class_names), 0, []
    for chunk in Feed(split, model.batch_size, lambda x: x, streams=True).evaluation():
        count = int((chunk.batches >= 0).sum())
        images, labels = np.asarray(chunk.images[:count]), np.asarray(chunk.labels[:count])
        log_p = model.log_probabilities(images)
        tally.add(log_p, labels, images, lambda row, before=done: split.name(before + row))  # type: ignore[misc]
        done += count
        logits += [log_p] if scoring.metrics else []
    own = (
        jax.jit(Scoring.measured, static_argnums=0)(scoring, (np.concatenate(logits), split.labels))
        if logits
        else {}
    )
    return Tested(tally.scorecard(), {name: float(value) for name, value in own.items()})


def save_result(job: Job, search: Loop, spent: Spent, tested: Tested, spec: PolicySpec) -> None:
    """`spent` covers the retraining too. This file marks the run as finished, so it goes last."""
    directory, card, facts = job.directory, tested.scorecard, read_json(job.directory.data)
    training, inherited = (
        facts["counts"]["train"],
        init_from.test_images_seen(job.settings, job.dataset),
    )
    leak = (
        f"The run of train.init_from trained or chose on {inherited:,} of the test images, which "
        "flatters the accuracy."
    )
    card.write(directory.scorecard)
    lines = directory.metrics.read()
    result = Result(
        test_accuracy=card.accuracy,
        test_balanced_accuracy=card.balanced_accuracy,
        test_loss=card.loss,
        val_accuracy=next(
            (x.get("val_accuracy") for x in lines if x["round"] == spent.rounds), None
        ),
        images_trained=spent.images,
        iterations_at_1024=spent.images / ITERATION,
        retraining_images=spent.images - search.spent.images,
        seconds=round(spent.seconds, 2),
        op_shares=spec.op_shares(),
        test_images=card.images,
        test_interval=list(card.interval),
        test_top5_accuracy=card.top5_accuracy,
        imbalance=max(map(headline.imbalance, (training, card.seen.tolist()))),
        copies_left_out=headline.copies_left_out(facts),
        test_copies=headline.test_copies(facts),
        skipped=len(facts["skipped"]),
        caveats=[
            *headline.of_classes(card, training),
            *headline.of_data(facts),
            *[leak] * bool(inherited),
            *_underfitted(job, tested),
            *_lost_lines(search, spent.rounds - len({line["round"] for line in lines})),
        ],
        test_metrics=tested.metrics,  # type: ignore[arg-type]
        train_accuracy=tested.train_accuracy,
        findings=job.search.findings(search.done.state),
    )
    write_json(directory.result, vars(result))


def _underfitted(job: Job, tested: Tested) -> Iterator[str]:
    """A model that errs often on its own images, and over half as often as on new ones."""
    error = 1 - (tested.train_accuracy or 0)
    if error >= 0.05 and error >= (1 - tested.scorecard.accuracy) / 2:
        setting = "--minutes" if job.settings.train.minutes else "train.epochs"
        other = (
            "unset train.freeze_backbone"
            if job.settings.train.freeze_backbone
            else "use a larger model"
        )
        yield (
            f"The model is underfitted: it gets only {1 - error:.0%} of its own training images "
            f"right. Raise {setting}, or {other}."
        )


def _lost_lines(search: Loop, missing: int) -> Iterator[str]:
    directory = search.directory
    if missing:
        yield f"metrics.jsonl was damaged and lacks {missing:,} round(s); the model is unharmed."
    if search.history_has_gaps(directory.history.read()):
        yield "history.jsonl was damaged, so there is no schedule.json; the model is unharmed."


def lost_files(directory: RunDirectory) -> list[str]:
    """The files of a finished run that are gone or unreadable. The last checkpoint gives them back.

    A `policy.json` that cannot be read may be one that its user is editing, so it is only named.
    """
    readers: dict[Any, Any] = {
        directory.weights: weights_file.read,
        directory.policy: policy_file.load,
        directory.result: Result.read,
        directory.data: read_json,
    }
    if directory.stored_config()["run_format"] >= 3:
        readers[directory.scorecard] = Scorecard.read
    lost = []
    for path, read in readers.items():
        try:
            read(path)
        except InputError as error:
            if path == directory.policy and path.exists():
                raise InputError(
                    f"{error} Mend it, or delete it and it is written again."
                ) from None
            lost.append(path.name)
    return lost
