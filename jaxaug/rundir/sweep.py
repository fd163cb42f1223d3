"""A sweep's directory: its runs, and `sweep.json`, which says what each of them is for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import msgspec

from jaxaug import files, schema
from jaxaug.errors import InputError
from jaxaug.rundir.directory import SWEEP_MANIFEST, RunDirectory, read_json, write_json
from jaxaug.schema import Record

VERSION = 1
SEARCH = "search"
"""The arm of the grid's own cells. Every other arm is a control."""


class Entry(Record, frozen=True):
    """One run. The runs of a cell differ in their seeds alone."""

    arm: str
    cell: str
    seed: int
    values: dict[str, Any]
    """Its value on each axis that has a meaning for its arm."""
    group: dict[str, Any]
    """Its values on the axes of data and model. Cells are compared only within a group."""

    @property
    def name(self) -> str:
        return f"{self.cell}-seed{self.seed}"


class Manifest(Record, frozen=True):
    sweep_format: int
    base: dict[str, Any]
    """The config's fields, by dotted path."""
    runs: tuple[Entry, ...]


class SweepDirectory:
    def __init__(self, path: files.PathLike) -> None:
        self.path = files.local(path)
        self.manifest = self.path / SWEEP_MANIFEST
        self.results = self.path / "results.csv"

    def run(self, entry: Entry) -> RunDirectory:
        return RunDirectory(self.path / "runs" / Path(entry.name).name)

    def read(self) -> Manifest | None:
        """What is stored, if anything is. Someone else's files are refused."""
        stored = read_json(self.manifest) if self.manifest.exists() else None
        if not isinstance(stored, dict) or "sweep_format" not in stored:
            for name in (SWEEP_MANIFEST, "config.json", "results.csv", "report.html", "report"):
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} has a {name} but is not a jaxaug sweep; choose another "
                        "workdir."
                    )
            return None
        if stored["sweep_format"] != VERSION:
            raise InputError(
                f"{self.manifest}: sweep_format is {stored['sweep_format']!r}, and this jaxaug "
                f"reads {VERSION}; upgrade to open it."
            )
        try:
            return schema.parse(stored, Manifest)
        except InputError as error:
            raise InputError(f"{self.manifest}: {error}") from None

    def stored_configs(self) -> Iterator[dict[str, Any]]:
        """The `config.json` of each run that has begun. A damaged run fails later, by itself."""
        for entry in manifest.runs if (manifest := self.read()) else ():
            with suppress(InputError):
                if config := self.run(entry).stored_config():
                    yield config

    def write(self, manifest: Manifest) -> None:
        write_json(self.manifest, msgspec.to_builtins(manifest))

    def turn(self) -> AbstractContextManager[None]:
        """Waits until no other process is changing the manifest or the report."""
        return files.locked(self.path, wait=True)
