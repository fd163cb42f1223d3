"""`jaxaug.report`: pages, figures and tables, from a directory alone. Nothing here imports JAX."""

from pathlib import Path

from jaxaug import files
from jaxaug.errors import InputError
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.sweep import SweepDirectory


def report(workdir: files.PathLike) -> Path:
    """Builds the report of a run or a sweep, finished or not. Returns its `report.html`."""
    from jaxaug.reports import run, sweep

    directory = RunDirectory(workdir)
    try:
        if (swept := SweepDirectory(workdir)).manifest.exists():
            sweep.write(swept)
        elif directory.config.exists():
            run.write(directory)
        else:
            raise InputError(f"{directory.path} is not the directory of a jaxaug run or sweep.")
    except OSError as error:
        raise InputError(
            f"Cannot write the report in {directory.path}: {error.strerror}."
        ) from None
    return directory.path / "report.html"
