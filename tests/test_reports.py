"""Reports: their verdicts, their files, and users' text in them."""

import base64
import csv
import io
import re
import shutil
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from support import ROOT, Parsed, log, python, quick_config
from tensorboardX.proto.event_pb2 import Event

import jaxaug
from jaxaug.reports import cells, statistics
from jaxaug.reports.tables import Column, Table
from jaxaug.rundir.result import Result
from jaxaug.rundir.sweep import Entry

HOSTILE = ["=1+1", "<script>x</script>", "$a_b^{$ & 50%", "a|b *c* [d](e)", "\\input{x}", "猫\n@"]


def simulated(rng, seeds, grid=6, gain=0.0, spread=(0.01, 0.01), images=1000):
    """Cells and four controls. A run's luck shows in its validation and its test accuracy."""
    arms = [("search", f"cell{i}", {"search.eta_theta": i}) for i in range(grid)]
    records = []
    for arm, cell, values in [*arms, *((f"control{i}", f"c{i}", {}) for i in range(4))]:
        for seed in range(seeds):
            true = 0.9 + (arm == "search") * gain + rng.normal(0, spread[arm != "search"])
            val, test = np.round(np.array([true + rng.normal(0, 0.001), true]) * images) / images
            result = Result(test, test, 0, val, 1, 1, 0, 1, {"identity": 1})
            records.append(
                cells.RunRecord(Entry(arm, cell, seed, values, {}), result, None, True, images)
            )
    return cells.verdicts(cells.gather(records))


@pytest.mark.parametrize(
    "case",
    [
        {"seeds": 2},
        {"seeds": 3},
        {"seeds": 10, "grid": 12},
        {"seeds": 3, "spread": (0.02, 0.002)},
        {"seeds": 3, "spread": (0.002, 0.02), "grid": 1},
        {"seeds": 3, "spread": (0.002, 0.002), "images": 200},
    ],
    ids=str,
)
def test_with_no_true_difference_at_most_one_sweep_in_twenty_claims_a_gain(case):
    rng = np.random.default_rng(0)
    claims = [any(v.finding == "better" for v in simulated(rng, **case)) for _ in range(500)]
    print(f"false claims: {np.mean(claims):.1%}")
    assert np.mean(claims) <= 0.05


def test_a_true_difference_is_found_either_way_and_one_seed_says_nothing():
    rng = np.random.default_rng(0)
    for gain, finding in ((0.06, "better"), (-0.08, "worse")):
        found = [v.finding == finding for _ in range(50) for v in simulated(rng, 5, gain=gain)]
        assert np.mean(found) > 0.9
    assert all("One seed is too few" in str(v) for v in simulated(rng, 1, gain=0.09))


def test_intervals_are_scipys():
    first, second = [0.8, 0.83, 0.9], [0.7, 0.71, 0.73, 0.69]
    mean, radius = statistics.of_mean(first)
    assert (mean - radius, mean + radius) == pytest.approx(
        stats.ttest_1samp(first, 0).confidence_interval()
    )
    mean, radius = statistics.of_difference(first, second, 5, 0)
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.99)
    assert (mean - radius, mean + radius) == pytest.approx(welch)


def test_the_cell_is_chosen_on_validation_and_meets_the_control_of_its_own_n():
    def record(arm, n, val, test):
        entry = Entry(arm, f"{arm}{n}", 0, {"search.num_replicas": n}, {})
        return cells.RunRecord(entry, Result(test, test, 0, val, 1, 1, 0, 1, {}), None, True, 100)

    runs = [record("search", 2, 0.9, 0.5), record("search", 4, 0.8, 0.9)]
    [verdict] = cells.verdicts(
        cells.gather([*runs, record("zero", 2, 0, 0.4), record("zero", 4, 1, 1)])
    )
    assert verdict.gain.mean == pytest.approx(0.1)


def test_text_stays_text_in_every_format_of_a_table():
    table = Table("t", "T", [Column("=name"), Column("n", ".1f")], [(x, -1.25) for x in HOSTILE])
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows[:2] == [["'=name", "n"], ["'=1+1", "-1.25"]] and rows[-1][0] == HOSTILE[-1]
    for line in table.markdown().splitlines():
        bare = re.sub(r"\\.", "", line)
        assert bare.count("|") == 3 and not set(bare) & set("<>*[]$\\")
    assert r"\$a\_b\textasciicircum{}\{\$ \& 50\% & -1.2 \\" in table.latex()
    assert r"\textbackslash{}input\{x\}" in table.latex()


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
