"""Sweeps: what they run, skip and share."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import (
    FEW_OPS,
    ROOT,
    as_flags,
    assert_same_run,
    log,
    quick_config,
    tiny_config,
    weights,
)

import jaxaug
from jaxaug import spaces
from jaxaug.cli import main
from jaxaug.config.task import load_data
from jaxaug.rundir.directory import Log, RunDirectory
from jaxaug.sweeps import controls
from jaxaug.sweeps.design import Design

pytestmark = pytest.mark.slow

GRID = {"search.eta_theta": (0.05, 0.5)}
OWN = {"seeds": 2, "controls": ["eta_zero"]}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("swept")
    return workdir, jaxaug.sweep(quick_config(**{"runtime.report": True}), workdir, GRID, **OWN)


def stamps(workdir):
    return {path: path.stat().st_mtime_ns for path in workdir.glob("runs/*/result.json")}


def designed(grid, config=None, **options):
    arms = controls.Controls.asked(True, **{"shuffled_rewards": False} | options)
    return Design(config or quick_config(), grid, 1, arms, load_data).runs


def test_each_run_is_the_run_that_its_config_gives_alone(swept, tmp_path):
    workdir, summary = swept
    rows = list(csv.DictReader((workdir / "results.csv").open(encoding="utf-8")))
    assert [(row["arm"], row["search.eta_theta"], row["seed"]) for row in rows] == [
        (arm, eta, seed)
        for arm, eta in (("search", "0.05"), ("η_θ = 0", ""), ("search", "0.5"))
        for seed in "01"
    ]
    alone = jaxaug.run(quick_config(**{"search.eta_theta": 0.5, "seed": 1}), tmp_path)
    assert_same_run(workdir / "runs" / rows[-1]["run"], tmp_path)
    assert (
        float(rows[-1]["test_accuracy"]) == alone.test_accuracy == summary.runs[-1]["test_accuracy"]
    )
    assert len(summary.verdicts) == 1 and len(list(workdir.glob("runs/*/report.html"))) == 6


def test_widening_runs_only_the_new_cells_and_compiles_nothing(swept, tmp_path, compilations):
    workdir = shutil.copytree(swept[0], tmp_path / "moved")
    before = stamps(workdir)
    wider = {"search.eta_theta": ("0.5", 1), "search.num_replicas": 3}
    assert (
        jaxaug.sweep(quick_config(), workdir, wider, **OWN, dry_run=True).images_trained == 2 * 1536
    )
    compilations.clear()
    summary = jaxaug.sweep(quick_config(), workdir, wider, **OWN)
    assert not compilations
    assert before.items() < stamps(workdir).items() and len(stamps(workdir)) == 8
    searched = [cell["Cell"] for cell in summary.cells[:3]]
    assert searched == [f"η_θ = {eta}, N = 3" for eta in (0.05, 0.5, 1)]
    with pytest.raises(jaxaug.InputError, match=r"train\.epochs=2\.0, not 3\.0"):
        jaxaug.sweep(quick_config(**{"train.epochs": 3}), workdir, GRID)


def test_a_stopped_sweep_has_a_report_and_resumes(swept, tmp_path, monkeypatch):
    append, lines = Log.append, []

    def stopping(self, line):
        lines.append(line)
        if len(lines) == 13:
            raise KeyboardInterrupt
        append(self, line)

    monkeypatch.setattr(Log, "append", stopping)
    with pytest.raises(KeyboardInterrupt):
        jaxaug.sweep(quick_config(), tmp_path, {"search.eta_theta": [0.5]}, seeds=3, controls=False)
    assert "1 of 3 runs finished, 1 unfinished, 1 waiting" in (tmp_path / "report.html").read_text()
    summary = jaxaug.sweep(
        quick_config(), tmp_path, {"search.eta_theta": [0.5]}, seeds=3, controls=False
    )
    assert len(lines) == 3 * 8 + 1
    name = summary.runs[1]["run"]
    assert_same_run(tmp_path / "runs" / name, swept[0] / "runs" / name)


def test_a_failed_run_is_recorded_and_stops_nothing(tmp_path, capsys):
    grids = ["--grid=train.learning_rate=1e30,0.1", "--grid", "search.num_replicas=1,3"]
    flags = [f"--workdir={tmp_path}", "--seeds=1", "--controls=off", *as_flags(quick_config())]
    assert main(["sweep", *flags, *grids]) == 1
    assert "1 of 4 runs finished, 3 failed" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "results.csv").open(encoding="utf-8")))
    assert [row["status"] for row in rows] == ["failed"] * 3 + ["finished"]
    assert "num_replicas is 1" in rows[0]["failure"] and "diverged" in rows[1]["failure"]


def test_a_run_that_another_process_holds_is_left_to_it(swept, tmp_path):
    held = RunDirectory(tmp_path / "runs" / swept[1].runs[0]["run"])
    with held.locked():
        summary = jaxaug.sweep(
            quick_config(), tmp_path, {"search.eta_theta": 0.05}, seeds=2, controls=False
        )
    assert [run["status"] for run in summary.runs] == ["waiting", "finished"]


def test_two_processes_share_a_directory(swept, tmp_path):
    command = [sys.executable, "-m", "jaxaug", "sweep", f"--workdir={tmp_path}", "--seeds=2"]
    command += [
        "--controls=eta_zero",
        "--grid=search.eta_theta=0.05,0.5",
        *as_flags(quick_config()),
    ]
    assert [p.wait() for p in [subprocess.Popen(command), subprocess.Popen(command)]] == [0, 0]
    assert "6 of 6 runs finished" in (tmp_path / "report.html").read_text()
    for run in swept[1].runs:
        assert_same_run(tmp_path / "runs" / run["run"], swept[0] / "runs" / run["run"])


def test_runs_that_leave_devices_idle_go_side_by_side_with_the_same_results(
    swept, tmp_path, compilations
):
    grid = {"train.learning_rate": (None, 1e30), "search.eta_theta": (0.05, 0.5)}
    config = quick_config(**{"runtime.placement": "auto"})
    summary = jaxaug.sweep(config, tmp_path, grid, seeds=2, controls=False)
    assert compilations.count("jit(_rounds)") == 1
    assert [run["status"] for run in summary.runs] == ["finished"] * 4 + ["failed"] * 4
    for run in summary.runs[:4]:
        together, alone = (root / "runs" / run["run"] for root in (tmp_path, swept[0]))
        np.testing.assert_allclose(
            log(together)[-1]["marginals"], log(alone)[-1]["marginals"], atol=1e-5
        )
        for name, array in weights(together).items():
            np.testing.assert_allclose(array, weights(alone)[name], atol=2e-4)


def test_an_ohl_ablation_has_its_controls_once_each():
    runs = designed(
        GRID | {"search.num_replicas": (2, 4)}, shuffled_rewards=True, equal_compute=True
    )
    arms = {}
    for run in runs:
        arms.setdefault(run.entry.arm, []).append(run.settings)
    assert {arm: len(own) for arm, own in arms.items()} == {
        "search": 4,
        "η_θ = 0": 2,
        "uniform policy": 1,
        "no policy": 1,
        "TrivialAugment": 1,
        "shuffled rewards": 4,
        "equal compute": 2,
    }
    assert [(s.search["eta_theta"], s.search["num_replicas"]) for s in arms["η_θ = 0"]] == [
        (0, 2),
        (0, 4),
    ]
    assert [(s.policy.name, s.policy.space, s.train.epochs) for s in arms["equal compute"]] == [
        ("uniform", "ohl", 4),
        ("uniform", "ohl", 8),
    ]
    assert all(s.search["shuffle_rewards"] for s in arms["shuffled rewards"])


def test_controls_follow_the_search_the_data_and_the_users_own_baselines():
    sizes = {"size": {"few": {"data.train_size": 64}, "more": {"data.train_size": 128}}}
    own = {"mild": {"search.name": "none", "policy.name": "rand_augment", "policy.magnitude": 2}}
    runs = designed(sizes, quick_config("pba"), baselines=own, with_validation=True)
    assert [
        (r.entry.arm, r.entry.group["size"], r.settings.train.with_validation) for r in runs
    ] == [
        (arm, size, arm in ("no policy", "TrivialAugment"))
        for size in ("few", "more")
        for arm in ("search", "no policy", "TrivialAugment", "mild")
    ]
    unset, eight = (designed({"search.num_replicas": [n]})[0].entry.name for n in (None, 8))
    assert unset == eight
    assert len(designed({}, quick_config("none"))) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid=search.eta=1,2", "did you mean 'search."),
        ("--grid=search.eta_theta", "FIELD=A,B"),
        ("--grid=search.eta_theta=()", "has no values"),
        ("--grid=search.eta_theta=-1,-2", "expected float >= 0"),
        ("--seeds=0", "seeds is how many"),
        ("--seeds=a,b", "seeds[0]"),
        ("--seeds=99999999999", "a sweep holds 10,000"),
        ("--controls=trivial", "did you mean 'trivial_augment'"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_compiles(
    flags, message, tmp_path, capsys, compilations
):
    assert main(["sweep", f"--workdir={tmp_path / 'sweep'}", flags]) == 2
    assert message in capsys.readouterr().err
    assert not compilations and not (tmp_path / "sweep").exists()


def test_other_files_and_newer_formats_are_refused(swept, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(jaxaug.InputError, match="not a jaxaug sweep"):
        jaxaug.sweep(quick_config(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]
    with pytest.raises(jaxaug.InputError, match="is a sweep and not a jaxaug run"):
        jaxaug.run(quick_config(), swept[0])
    (tmp_path / "sweep.json").write_text(json.dumps({"sweep_format": 2}))
    with pytest.raises(jaxaug.InputError, match="upgrade"):
        jaxaug.report(tmp_path)


def test_a_stored_sweep_finds_its_runs(tmp_path, compilations):
    workdir = shutil.copytree(ROOT / "tests/stored/sweep-v1", tmp_path / "sweep")
    kept = ("invert", "equalize", "autocontrast")
    config = tiny_config(
        **{"search.exclude": [op for op in spaces.get("ohl").ops if op not in kept]}
    )
    summary = jaxaug.sweep(config, workdir, seeds=1, controls=["eta_zero"])
    assert [run["status"] for run in summary.runs] == ["finished"] * 2 and not compilations


class Stepping(jaxaug.search.Ohl):
    def step(self, state, index):
        state, metrics = super().step(state, index)
        return state, metrics | {"overridden": 1.0}

    def findings(self, state):
        return [f"It took {state.shared.step} steps."]


jaxaug.search.register("stepping", Stepping)


def test_a_subclass_of_ohl_is_the_same_method_with_its_controls():
    arms = controls.Controls.asked(["eta_zero", "uniform"], False)
    ours, papers = (
        Design(tiny_config(name, **{"search.num_replicas": 3}), {}, 1, arms, load_data)
        for name in ("stepping", "ohl")
    )
    assert [run.entry.arm for run in ours.runs] == ["search", "η_θ = 0", "uniform policy"]
    first, second = (design.job(design.runs[0], None).options for design in (ours, papers))
    assert first == second and first.estimator == "reinforce"
    with pytest.raises(jaxaug.InputError, match="'eta_zero' has no meaning"):
        Design(quick_config("pba"), {}, 1, arms, load_data)


def test_an_overridden_step_is_called_where_runs_could_go_side_by_side(tmp_path):
    own = {"search.num_replicas": 2, "runtime.placement": "auto", "runtime.report": True}
    jaxaug.sweep(quick_config("stepping", **FEW_OPS | own), tmp_path, seeds=4, controls=False)
    assert [line["overridden"] for line in jaxaug.load_run(tmp_path).metrics] == [1] * 16
    page = next(tmp_path.glob("runs/*/report.html")).read_text()
    assert "It took 16 steps." in page and "Other metrics: overridden" in page


@pytest.mark.parametrize("prior", ["elements", "ops"])
def test_the_uniform_control_is_the_policy_that_the_search_starts_from(prior):
    config = quick_config(None, **{"search.prior": prior})
    arms = controls.Controls.asked(["uniform"], False)
    design = Design(config, {"search.strength": [None, 0.5]}, 1, arms, load_data)
    assert [run.entry.values["search.strength"] for run in design.runs] == [None, None, 0.5, 0.5]
    for pair in (design.runs[:2], design.runs[2:]):
        searching, control = (design.job(run, None) for run in pair)
        rule, _ = searching.search.settings
        assert control.task.policy.op_shares() == pytest.approx(
            rule.policy(rule.init()).op_shares()
        )
