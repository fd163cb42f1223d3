"""Reports: their files, and users' text in them."""

import base64
import csv
import io
import re
import shutil
import struct
import subprocess
from xml.etree import ElementTree

import pytest
from simulated_sweeps import ablation, grouped
from support import ROOT, Parsed, log, python, quick_config
from tensorboardX.proto.event_pb2 import Event

import jaxaug
from jaxaug.reports import sweep_tables
from jaxaug.reports.latex import escaped
from jaxaug.reports.tables import Column, Table

pytestmark = pytest.mark.slow

HOSTILE = ["=1+1", "<script>x</script>", "$a_b^{$ & 50%", "a|b *c* [d](e)", "\\input{x}", "猫\n@"]


def test_text_stays_text_in_every_format_of_a_table():
    table = Table("t", "T", [Column("=name"), Column("n", ".1f")], [(x, -1.25) for x in HOSTILE])
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows[:2] == [["'=name", "n"], ["'=1+1", "-1.25"]] and rows[-1][0] == HOSTILE[-1]
    for line in table.markdown().splitlines():
        bare = re.sub(r"\\.", "", line)
        assert bare.count("|") == 3 and not set(bare) & set("<>*[]$\\")
    assert r"\$a\_b\textasciicircum{}\{\$ \& 50\% & $-$1.2 \\" in table.latex()
    assert r"\textbackslash{}input\{x\}" in table.latex()


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("η_θ = 1e-05, Δ", r"$\eta_\theta$ = 1e-05, $\Delta$"),
        ("wrn-28-10 --x", "wrn-28-10 -{}-x"),
        ("café 猫", r"caf\'{e} (U+732B)"),
        ("[1] ^^5c", r"{[}1] \textasciicircum{}\textasciicircum{}5c"),
    ],
)
def test_latex_spells_out_what_it_could_not_set(text, latex):
    assert escaped(text) == latex


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    digits, workdir = (
        jaxaug.data.load("digits", val_size=0),
        tmp_path_factory.mktemp("r") / "<i>$x^",
    )
    names = [*HOSTILE, *"abcd"]
    data = jaxaug.data.from_arrays(digits.train.images, digits.train.labels, class_names=names)
    jaxaug.data.register("hostile", data)
    grid = {"<b>$x^{": {name: {"search.eta_theta": i + 1} for i, name in enumerate(HOSTILE[1:3])}}
    baselines = {"=cmd|$^{<u>": {"search.eta_theta": 0}}
    config = quick_config(**{"data.source": "hostile", "runtime.report": True})
    summary = jaxaug.sweep(config, workdir, grid, seeds=2, controls=False, baselines=baselines)
    return workdir, workdir / "runs" / summary.runs[0]["run"]


def test_pages_are_self_contained_and_names_stay_text(hostile):
    sweep, run = (Parsed(folder / "report.html") for folder in hostile)
    for page in (sweep, run):
        assert not page.tags & {"script", "link", "i", "b", "u"}
        assert all(source.startswith("data:image/") for source in page.sources)
    assert "Sweep <i>$x^" in sweep.text and "=cmd|$^{<u>" in sweep.text
    assert all(name in run.text for name in HOSTILE[:5])
    drawing = ElementTree.fromstring(base64.b64decode(sweep.sources[0].split(",")[1]))
    assert HOSTILE[2] in drawing.itertext()
    for title in ("Learning curves", "The 42×42 pairs", "Element marginals", "Augmented samples"):
        assert title in run.text


def test_a_report_is_rebuilt_from_the_directory_without_jax_with_every_export(hostile, tmp_path):
    workdir = shutil.copytree(hostile[1], tmp_path / hostile[1].name)
    (workdir / "report.html").unlink()
    code = (
        "import sys; from jaxaug.cli import main; main(sys.argv[1:]); print('jax' in sys.modules)"
    )
    assert python(code, "report", workdir).endswith("False\n")
    assert (workdir / "report.html").read_text() == (hostile[1] / "report.html").read_text()
    for folder, figure, table in (
        (workdir, "pairs", "classes"),
        (hostile[0], "accuracy_by_cost", "cells"),
    ):
        assert (folder / f"report/{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"report/{figure}.pdf").read_bytes().startswith(b"%PDF")
        assert all(
            (folder / f"report/{table}.{kind}").stat().st_size for kind in ("csv", "md", "tex")
        )

    [events], scalars = (workdir / "report/tensorboard").iterdir(), {}
    with events.open("rb") as file:
        while header := file.read(12):
            event = Event.FromString(file.read(struct.unpack("QI", header)[0] + 4)[:-4])
            scalars |= {
                (event.step, value.tag): value.simple_value for value in event.summary.value
            }
    assert scalars[4, "val_loss"] == pytest.approx(log(workdir)[3]["val_loss"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_every_table_compiles_with_no_package(hostile, tmp_path):
    odd = Table(
        "t", "T\n}", [Column("x")], [[x] for x in (*HOSTILE, "[1]", "*", "é ß λ Ω \0 ^^5c")]
    )
    tables = [path.read_text() for path in hostile[0].glob("report/*.tex")]
    tables += [odd.latex(), sweep_tables.of_grid(*grouped(ablation())).latex()]
    lines = [r"\documentclass{article}\begin{document}", *tables, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(lines), encoding="ascii")
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    assert len(tables) > 5 and "Missing character" not in (tmp_path / "paper.log").read_text()


def test_a_sweep_has_learning_curves(hostile):
    assert "Learning curves" in Parsed(hostile[0] / "report.html").text
    assert (hostile[0] / "report/curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_an_unfinished_run_has_a_report(hostile, tmp_path, rounds):
    workdir = shutil.copytree(hostile[1], tmp_path / "run")
    for name in ("result.json", "policy.json", "schedule.json", "weights.npz"):
        (workdir / name).unlink()
    for name in ("metrics.jsonl", "history.jsonl"):
        lines = (workdir / name).read_text().splitlines(keepends=True)
        (workdir / name).write_text("".join(lines[:rounds]) + lines[-1][:20])
    text = Parsed(jaxaug.report(workdir)).text
    assert f"Unfinished: {rounds} round" in text and ("42×42" in text) == bool(rounds)


@pytest.mark.parametrize("name", ["run-v1", "finished-v1", "sweep-v1"])
def test_stored_directories_have_reports(name, tmp_path):
    workdir = shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name)
    assert name in Parsed(jaxaug.report(workdir)).text
    assert list(workdir.glob("report/*.png"))


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(jaxaug.InputError, match="not the directory of a jaxaug run"):
        jaxaug.report(tmp_path)
