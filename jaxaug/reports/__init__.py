"""`jaxaug.report`: pages, figures and tables, from a directory alone.

Nothing here imports JAX, and Matplotlib loads only when a report is written.
"""

from pathlib import Path

from jaxaug import files
from jaxaug.errors import InputError
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.scorecard import Scorecard
from jaxaug.rundir.sweep import SweepDirectory
from jaxaug.spec.policy import PolicySpec

START_OF_A_PAGE = b"<!doctype html>\n<!-- A jaxaug report. -->"


def report(workdir: files.PathLike) -> Path:
    """Builds the report of a run or a sweep, finished or not. Returns its `report.html`.

    Example:
        >>> jaxaug.report("runs/digits").name
        'report.html'
    """
    directory = RunDirectory(workdir)
    try:
        if (swept := SweepDirectory(workdir)).manifest.exists():
            from jaxaug.reports import sweep

            sweep.write(swept)
        elif directory.config.exists():
            of_run(directory)
        else:
            raise InputError(f"{directory.path} is not the directory of a jaxaug run or sweep.")
    except OSError as error:
        raise InputError(
            f"Cannot write the report in {directory.path}: {error.strerror}."
        ) from None
    return directory.path / "report.html"


def of_run(directory: RunDirectory, export: bool = True, spec: PolicySpec | None = None) -> None:
    """`spec` spares reading the final policy again."""
    from jaxaug.reports import run

    run.write(directory, export, spec)


def of_evaluation(path: Path, headline: str, caveats: list[str], card: Scorecard) -> None:
    """The page of `jaxaug.evaluate`."""
    from jaxaug.reports import mistakes
    from jaxaug.reports.page import Page

    mistakes.add_to(page := Page("Evaluation", [headline], caveats), card)
    try:
        page.write(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
