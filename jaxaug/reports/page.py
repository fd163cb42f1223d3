"""Writes `report.html`, and the same figures, tables and scalars as files in `report/`."""

import base64
import contextlib
import dataclasses
import functools
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib.rcsetup
import matplotlib.style
from matplotlib.figure import Figure

from jaxaug import files
from jaxaug.reports.tables import Table

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_STYLE = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxaug",
    "pdf.fonttype": 42,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
}
_NOT_SCALARS = ("round", "best_replica")


class Plot(NamedTuple):
    name: str
    title: str
    figure: Figure
    note: str = ""


class Sample(NamedTuple):
    png: bytes
    caption: str


class Gallery(NamedTuple):
    title: str
    samples: Sequence[Sequence[Sample]]
    note: str = ""


@dataclasses.dataclass
class Page:
    title: str
    summary: list[str]
    caveats: list[str] = dataclasses.field(default_factory=list)
    """What qualifies the summary's figures."""
    findings: list[str] = dataclasses.field(default_factory=list)
    parts: list[Plot | Table | Gallery] = dataclasses.field(default_factory=list)
    details: list[Table] = dataclasses.field(default_factory=list)
    """Tables that start folded."""

    def write(self, path: Path) -> None:
        files.write_text(path, _template().render(page=self))

    def export(self, folder: Path, logs: Mapping[str, Iterable[dict[str, Any]]]) -> None:
        for part in (*self.parts, *self.details):
            if isinstance(part, Gallery):
                continue
            stem = folder / "report" / part.name
            if isinstance(part, Table):
                for suffix, text in (
                    (".csv", part.csv),
                    (".md", part.markdown),
                    (".tex", part.latex),
                ):
                    files.write_text(stem.with_suffix(suffix), text())
            else:
                for kind in ("png", "pdf"):
                    with files.atomic_write(stem.with_suffix(f".{kind}"), durable=False) as file:
                        part.figure.savefig(file, format=kind, dpi=200)
        _write_scalars(folder / "report" / "tensorboard", logs)


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Figures are made and drawn inside this, whatever the user's own Matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _write_scalars(folder: Path, logs: Mapping[str, Iterable[dict[str, Any]]]) -> None:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    for name, lines in logs.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        with contextlib.closing(
            RecordWriter(str((folder / name / "events.out.tfevents.jaxaug").resolve()))
        ) as writer:
            writer.write(Event(file_version="brain.Event:2").SerializeToString())
            for line in lines:
                scalars = [
                    {"tag": tag, "simple_value": value}
                    for tag, value in line.items()
                    if isinstance(value, int | float) and tag not in _NOT_SCALARS
                ]
                writer.write(
                    Event(step=line["round"], summary={"value": scalars}).SerializeToString()
                )


def _svg(figure: Figure) -> bytes:
    figure.savefig(drawing := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return drawing.getvalue()


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxaug.reports", ""), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"svg": _svg, "base64": lambda data: base64.b64encode(data).decode()}
    return environment.get_template("page.html")
