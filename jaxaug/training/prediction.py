"""`jaxaug.predict` and `jaxaug.evaluate`: a trained model on files that stream past it."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxaug import files, reports
from jaxaug.data import inputs
from jaxaug.errors import InputError
from jaxaug.models import Factory
from jaxaug.reports.tables import csv_line
from jaxaug.rundir import headline
from jaxaug.rundir import weights as weights_file
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.scorecard import Scorecard, Tally
from jaxaug.text import printable
from jaxaug.training.classifier import Classifier, load_model

_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_SKIPPED_SHOWN = 3


class Prediction(NamedTuple):
    """A row of `predict`'s table. A file that cannot be read has only a `problem`."""

    file: str
    prediction: str | None
    confidence: float | None
    """The probability of the predicted class."""
    problem: str | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. Printed, it is the command's closing line."""

    accuracy: float
    interval: tuple[float, float]
    """The 95% interval of the accuracy that so many images allow."""
    balanced_accuracy: float
    top5_accuracy: float | None
    loss: float | None
    images: int
    recall: dict[str, float]
    seen_before: int
    """How many of the images were in the run's own training or validation split."""
    skipped: dict[str, str]
    caveats: list[str]
    scorecard: Scorecard = dataclasses.field(repr=False)
    tta: str | None = None

    @property
    def headline(self) -> str:
        figures = (self.interval, self.images, self.balanced_accuracy, self.top5_accuracy)
        views = f", with test-time augmentation ({self.tta})" if self.tta else ""
        return f"A{headline.figures(self.accuracy, *figures)[1:]}{views}."

    def __str__(self) -> str:
        return " ".join([self.headline, *self.caveats])


def predict(
    run: files.PathLike,
    images: Any,
    out: files.PathLike | None = None,
    *,
    model: Factory | str | None = None,
    tta: str | None = None,
) -> list[Prediction]:
    """Labels images with a run's model, a batch at a time.

    Args:
        run: The directory of a finished run, or its `weights.npz`.
        images: A file, a folder, a PIL image or an array, or a list of these.
        out: A CSV file to write the rows to.
        model, tta: As for `load_model`.

    Example:
        >>> digits = jaxaug.data.load("digits").test.images[:3]
        >>> rows = jaxaug.predict("runs/digits", digits, "labels.csv")
        >>> len(rows)
        3
    """
    return list(predictions(run, images, out, model, tta))


def predictions(
    run: files.PathLike,
    images: Any,
    out: files.PathLike | None,
    model: Factory | str | None,
    tta: str | None,
) -> Iterator[Prediction]:
    """`predict`, keeping no row. The file is in place once the last has been taken."""
    with _table(out, Prediction._fields) as write:
        trained, any_read = load_model(run, model, tta=tta), False
        read = inputs.unlabelled(images, trained.description.framing)
        for batch, log_p in trained.batches(read):
            any_read |= bool(len(log_p))
            for row in _rows(trained, batch, log_p):
                write(row)
                yield row
        if not any_read:
            raise InputError("There is no image that can be read in what was given.")


def evaluate(
    run: files.PathLike,
    data: Any,
    out: files.PathLike | None = None,
    *,
    report: files.PathLike | None = None,
    split: str | None = None,
    model: Factory | str | None = None,
    tta: str | None = None,
    **reading: Any,
) -> Evaluation:
    """Scores a run's model on labelled images, a batch at a time.

    Args:
        run: The directory of a finished run, or its `weights.npz`.
        data: Anything that `data.source` may be, or a `Dataset`. Some of the classes are enough.
        out: A CSV file to write each image's label and prediction to.
        report: An HTML file to write the confusion matrix and the worst mistakes to.
        split: "train", "val" or "test". The default is the data's own test split, or else its
            validation split, or else all of it.
        model, tta: As for `load_model`.
        reading: `dir`, `path_column`, `label_column` and `split_column`, as in `config.data`.

    Example:
        >>> accuracy = jaxaug.evaluate("runs/digits", "digits").accuracy
    """
    page = files.output(report, reports.START_OF_A_PAGE) if report else None
    with _table(out, ("file", "label", *Prediction._fields[1:])) as write:
        trained, known = load_model(run, model, tta=tta), _digests(run)
        names = trained.class_names
        used, read = inputs.labelled(
            data, trained.description.framing, names, split=split, **reading
        )
        tally, new = Tally(names), np.zeros(2, int)  # Of new images, the wrong and the right.
        skipped: dict[str, str] = {}
        numbers = {name: number for number, name in enumerate(names)}
        for batch, log_p in trained.batches(read):
            for item, row in zip(batch, _rows(trained, batch, log_p), strict=True):
                write((row.file, item.label, *row[1:]))
            skipped |= {item.name: item.problem for item in batch if item.problem}
            if good := [item for item in batch if item.pixels is not None]:
                labels = np.array([numbers[str(item.label)] for item in good])
                pixels, files_of = np.array([x.pixels for x in good]), [x.name for x in good]
                tally.add(log_p, labels, pixels, files_of.__getitem__)
                is_new = ~_among(np.array([item.digest for item in good], np.uint64), known)
                new += np.bincount((log_p.argmax(-1) == labels)[is_new], minlength=2)
        if not len(tally):
            raise InputError("The data has no labelled image that can be read.")
    evaluation = _concluded(tally.scorecard(), used, skipped, *new.tolist())
    evaluation = dataclasses.replace(evaluation, tta=tta)
    if page:
        reports.of_evaluation(page, evaluation.headline, evaluation.caveats, evaluation.scorecard)
    return evaluation


def _concluded(
    card: Scorecard, split: str, skipped: dict[str, str], new_wrong: int, new_right: int
) -> Evaluation:
    caveats, new = [], new_wrong + new_right
    if seen := card.images - new:
        rest = f" On the other {new:,}, the accuracy is {new_right / new:.2%}." if new else ""
        caveats.append(
            f"{seen:,} of them were in the run's own training or validation split, which flatters "
            f"the accuracy.{rest}"
        )
    if split in _SPLITS:
        caveats.append(f"Only the data's {_SPLITS[split]} split was scored.")
    caveats += headline.of_classes(card)
    if skipped:
        some = [f"{name} ({cause})" for name, cause in list(skipped.items())[:_SKIPPED_SHOWN]]
        listed = printable(", ".join(some))
        caveats.append(f"{len(skipped):,} file(s) or row(s) were skipped, such as {listed}.")
    recall = {card.class_names[label]: share for label, share in card.recalls.items()}
    return Evaluation(
        accuracy=card.accuracy,
        interval=card.interval,
        balanced_accuracy=card.balanced_accuracy,
        top5_accuracy=card.top5_accuracy,
        loss=card.loss,
        images=card.images,
        recall=recall,
        seen_before=seen,
        skipped=skipped,
        caveats=caveats,
        scorecard=card,
    )


def _rows(
    trained: Classifier, batch: list[inputs.Input], log_p: np.ndarray
) -> Iterator[Prediction]:
    rows = iter(log_p)
    for item in batch:
        if item.pixels is None:
            yield Prediction(item.name, None, None, item.problem)
        else:
            own = next(rows)
            confidence = round(float(np.exp(own.max())), 6)
            yield Prediction(item.name, trained.class_names[own.argmax()], confidence)


def _digests(run: files.PathLike) -> np.ndarray:
    """Of the images that the run trained or chose on, sorted. Weights alone do not have them."""
    directory = RunDirectory(weights_file.located(run).parent)
    if (known := directory.read_digests()) is None:
        print(
            f"Without {directory.digests}, images that the run saw go unnoticed.", file=sys.stderr
        )
    return np.zeros(0, np.uint64) if known is None else known


def _among(digests: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.searchsorted(known, digests, "right") > np.searchsorted(known, digests)


@contextlib.contextmanager
def _table(out: files.PathLike | None, columns: tuple[str, ...]) -> Iterator[Callable[[Any], Any]]:
    """Gives the function that writes a row."""
    if out is None:
        yield lambda row: None
        return
    header = csv_line(columns).encode()
    path: Path = files.output(out, header)
    try:
        with files.atomic_write(path) as file:
            file.write(header)
            yield lambda row: file.write(csv_line(row).encode(errors="surrogateescape"))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
