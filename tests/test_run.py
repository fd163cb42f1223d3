"""Whole runs: their files, resuming, leakage, and faults."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import ROOT, as_flags, assert_same_run, log, tiny_config, weights

import jaxaug
from jaxaug.cli import main
from jaxaug.config.fields import check, from_file
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search.ohl import Ohl

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="bit for bit only on a CPU")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    jaxaug.run(tiny_config(), workdir)
    return workdir


def failing_at(monkeypatch, stop, fault):
    step = Ohl.step

    def failing(self, state, index):
        return fault(self, state, index) if index == stop else step(self, state, index)

    monkeypatch.setattr(Ohl, "step", failing)
    return step


def raising(error):
    def fault(*_):
        raise error

    return fault


def test_the_directory_holds_what_the_docs_promise(finished):
    config = json.loads((finished / "config.json").read_text())
    assert config["search"]["eta_theta"] == 0.05 and config["train"]["learning_rate"] > 0
    assert config["versions"]["jax"] == jax.__version__ and config["devices"]
    lines, result = log(finished), json.loads((finished / "result.json").read_text())
    assert [line["round"] for line in lines] == [1, 2, 3, 4]
    assert all(line["val_accuracy"] == max(line["rewards"]) for line in lines)
    assert result["images_trained"] == lines[-1]["images_trained"] == 3 * 2 * 256
    assert 0 <= result["test_accuracy"] <= 1 and result["seconds"] > 0
    assert jaxaug.load_policy(finished / "policy.json").op_shares() == result["op_shares"]
    assert len(result["op_shares"]) == 14
    assert sum(result["op_shares"].values()) == pytest.approx(1)


def test_a_finished_run_returns_its_result_and_changes_nothing(finished, compilations):
    before = {path: path.stat().st_mtime_ns for path in finished.glob("[!.]*")}
    result = jaxaug.run(tiny_config(**{"runtime.placement": "vmap"}), finished)
    assert vars(result) == json.loads((finished / "result.json").read_text())
    assert result["test_accuracy"] == result.test_accuracy
    assert {path: path.stat().st_mtime_ns for path in finished.glob("[!.]*")} == before
    assert not compilations


@pytest.mark.parametrize(
    ("field", "value"), [("seed", 1), ("search.eta_theta", 0.1), ("data.split_seed", 1)]
)
def test_another_run_in_the_directory_is_refused_by_field(finished, field, value):
    with pytest.raises(jaxaug.InputError, match=f"{field}=.*, not {value}"):
        jaxaug.run(tiny_config(**{field: value}), finished)


def test_another_seed_and_rate_compile_nothing(finished, tmp_path, compilations):
    other = {"seed": 7, "search.eta_theta": 1, "train.learning_rate": 0.01}
    jaxaug.run(tiny_config(**other), tmp_path)
    assert not compilations
    assert log(tmp_path) != log(finished)


@pytest.mark.slow
def test_other_data_under_the_same_name_is_refused(tmp_path):
    digits = jaxaug.data.load("digits", val_size=0)
    arrays = {"x_train": digits.train.images, "y_train": digits.train.labels}
    config = tiny_config(**{"data.source": tmp_path / "d.npz"})
    np.savez(tmp_path / "d.npz", **arrays, x_test=digits.test.images, y_test=digits.test.labels)
    jaxaug.run(config, tmp_path / "run")
    np.savez(
        tmp_path / "d.npz", **arrays, x_test=digits.test.images, y_test=digits.test.labels[::-1]
    )
    with pytest.raises(jaxaug.InputError, match=r"data\.source.*other content"):
        jaxaug.run(config, tmp_path / "run")


_FAULTY = """
import os, resource, signal, sys
from jaxaug import cli, files
from jaxaug.rundir.directory import Log
import orbax.checkpoint as ocp

def kill(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)

def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

def kill_inside_the_checkpoint():
    ocp.StandardCheckpointHandler.finalize = kill

log, fault = Log.append, globals()[sys.argv[1]]
def logged(self, line):
    log(self, line)
    if line["round"] == 3 and "rewards" in line:
        fault()
Log.append = logged
sys.exit(cli.main(sys.argv[2:]))
"""


@on_cpu
@pytest.mark.parametrize("fault", ["kill", "kill_inside_the_checkpoint", "fill_the_disk"])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(finished, tmp_path, fault):
    config = tiny_config(**{"runtime.checkpoint_seconds": 0})
    command = [sys.executable, "-c", _FAULTY, fault, "run", f"--workdir={tmp_path}"]
    stopped = subprocess.run([*command, *as_flags(config)], capture_output=True, text=True)
    if fault == "fill_the_disk":
        assert stopped.returncode == 1 and "The disk is full" in stopped.stderr
    else:
        assert stopped.returncode == -signal.SIGKILL, stopped.stderr
    assert len(log(tmp_path)) == 3 and (tmp_path / "checkpoints" / "2").is_dir()
    with (tmp_path / "metrics.jsonl").open("a") as torn:
        torn.write('{"round": 4, "ima')
    jaxaug.run(config, tmp_path)
    assert_same_run(tmp_path, finished)
    assert os.listdir(tmp_path / "checkpoints") == ["4"]


@on_cpu
def test_ctrl_c_keeps_the_last_round_and_resuming_repeats_none(finished, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        failing_at(patch, 3, raising(KeyboardInterrupt))
        jaxaug.run(tiny_config(), tmp_path)
    failing_at(monkeypatch, 2, raising(AssertionError("round 3 ran twice")))
    jaxaug.run(tiny_config(), tmp_path)
    assert_same_run(tmp_path, finished)


@on_cpu
def test_a_kill_while_exporting_resumes_too(finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "moved")
    for name in ("result.json", "weights.npz"):
        (workdir / name).unlink()
    jaxaug.run(tiny_config(), workdir)
    assert_same_run(workdir, finished)


def test_a_version_1_directory_resumes(tmp_path):
    workdir = shutil.copytree(ROOT / "tests" / "stored" / "run-v1", tmp_path / "run")
    before = log(workdir)
    assert jaxaug.run(tiny_config(), workdir).images_trained == 3 * 2 * 256
    assert log(workdir)[:3] == before and len(log(workdir)) == 4
    assert log(workdir)[3]["val_loss"] == pytest.approx(before[2]["val_loss"], abs=0.03)


def test_when_every_replica_diverges_the_last_good_checkpoint_is_kept(tmp_path, monkeypatch):
    def poisoned(self, state, index):
        huge = jax.tree.map(lambda x: x * 1e30, state.shared.weights)
        return step(self, state._replace(shared=state.shared._replace(weights=huge)), index)

    with monkeypatch.context() as patch, pytest.raises(jaxaug.RunError, match="in round 3"):
        step = failing_at(patch, 2, poisoned)
        jaxaug.run(tiny_config(), tmp_path)
    assert (tmp_path / "checkpoints" / "2").is_dir() and len(log(tmp_path)) == 2
    assert not (tmp_path / "result.json").exists()
    jaxaug.run(tiny_config(), tmp_path)
    assert all(np.isfinite(x).all() for x in weights(tmp_path).values())


def test_a_rate_that_is_far_too_high_stops_the_run(tmp_path):
    with pytest.raises(jaxaug.RunError, match=r"round 1: lower train\.learning_rate"):
        jaxaug.run(tiny_config(**{"train.learning_rate": 1e30}), tmp_path)
    jaxaug.run(tiny_config(), tmp_path)  # Nothing was learned, so the directory is free again.
    assert len(log(tmp_path)) == 4


def test_a_damaged_checkpoint_is_named_and_left_alone(finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "copy")
    (workdir / "result.json").unlink()
    for path in (workdir / "checkpoints").rglob("manifest.ocdbt"):
        path.write_bytes(b"")
    with pytest.raises(jaxaug.RunError, match="checkpoints is damaged"):
        jaxaug.run(tiny_config(), workdir)
    assert len(log(workdir)) == 4


def test_running_out_of_memory_names_the_settings_to_lower(tmp_path, monkeypatch):
    failing_at(monkeypatch, 0, lambda *_: jax.numpy.ones(2**57, "uint8").block_until_ready())
    with pytest.raises(jaxaug.RunError, match=r"out of memory.*train\.batch_size"):
        jaxaug.run(tiny_config(), tmp_path)


def test_two_runs_cannot_share_a_directory(tmp_path):
    with RunDirectory(tmp_path).locked(), pytest.raises(jaxaug.InputError, match="Another run"):
        jaxaug.run(tiny_config(), tmp_path)


@pytest.mark.parametrize("name", ["config.json", "policy.json"])
def test_someone_elses_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(jaxaug.InputError, match="not a jaxaug run"):
        jaxaug.run(tiny_config(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


@pytest.mark.slow
def test_a_schedule_from_a_file_trains_and_a_short_last_round_counts(tmp_path):
    blank = jaxaug.policies.from_choices([[jaxaug.policies.Step("brightness", 0)]])
    schedule = jaxaug.policies.schedule([jaxaug.policies.none(), blank], [0.8, 1])
    schedule.save(tmp_path / "given.json")
    fields = {"policy.name": tmp_path / "given.json", "data.val_size": 0, "data.flip": False}
    fields |= {"train.epochs": 12.5, "train.steps_per_round": 40, "data.pad": 0}
    result = jaxaug.run(tiny_config("none", **fields), tmp_path / "run")
    _, learning, blind = (line["train_loss"] for line in log(tmp_path / "run"))
    assert learning < 1.5 and blind > 2.2
    assert (result.images_trained, result.val_accuracy) == (100 * 32, None)
    assert (tmp_path / "run/policy.json").read_text() == (tmp_path / "given.json").read_text()


def test_a_fixed_policy_trains_from_the_command_line(tmp_path, capsys):
    config = tiny_config("none", **{"policy.magnitude": 5, "policy.exclude": "rotate,shear_x"})
    flags = [flag for flag in as_flags(config) if ".name=" not in flag]
    assert main(["run", f"--workdir={tmp_path}", "--policy=rand_augment", *flags]) == 0
    assert "Test accuracy" in capsys.readouterr().out
    expected = jaxaug.policies.rand_augment(2, 5, exclude=["rotate", "shear_x"])
    assert jaxaug.load_policy(tmp_path / "policy.json").to_spec() == expected.to_spec()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.search.eta_thetta=0.1", "did you mean 'search.eta_theta'"),
        ("--config.search.num_replicas=0", "search.num_replicas: expected int >= 1"),
        ("--config.search.num_replicas=2.5", "search.num_replicas: expected int"),
        ("--search=ohl --config.search.num_replicas=1", "num_replicas is 1"),
        ("--config.search.eta_theta=-0.1", "search.eta_theta: expected float >= 0"),
        ("--config.search.eta_theta=nan", "search.eta_theta"),
        ("--config.train.learning_rate=-1", "train.learning_rate"),
        ("--config.train.epochs=inf", "train.epochs: expected a finite number"),
        ("--config.train.batch_size=5000", "train.batch_size is 5000, but there are 1222"),
        ("--config.search.estimator=magic", "search.estimator 'magic'; choose from per_image"),
        ("--config.search.space=ohll", "did you mean 'ohl'"),
        ("--config.data.val_size=0", "needs validation images"),
        ("--config.data.val_size=1e6", "data.val_size"),
        ("--config.policy.name=trivial_augment", "search.name to none"),
        ("--policy=trivial_augment --config.policy.magnitude=3", "policy.magnitude has no meaning"),
        ("--policy=rand_augment --config.policy.magnitude=31", "from 0 to 30"),
        ("--model=resnet81", "did you mean 'resnet18'"),
        ("--model=wrn-27-2", "depth of 10, 16"),
        ("--search=olh", "Unknown search"),
        ("--data=cifar-10", "did you mean 'cifar10'"),
        ("--search=rand_augment", "the search is 'randaugment'"),
        ("--search=pba --config.data.val_size=0", "needs validation images"),
        ("--search=pba --config.search.num_replicas=1", "num_replicas: expected int >= 2"),
        ("--search=randaugment --config.search.magnitudes=(5,31)", "from 0 to 30, got 31"),
        ("--search=autoaugment --config.search.child_model=wrn", "Unknown model"),
        ("--search=autoaugment --config.search.child_images=5", "at least 10"),
        ("--search=fast_autoaugment --config.search.child_batch_size=900", "a child has 733"),
        ("--config.train.with_validation", "chooses on the validation images"),
        ("--config=absent.py", "absent.py"),
        ("--epochs=3", "--config.FIELD=VALUE"),
    ],
)
def test_bad_input_gets_one_sentence_before_anything_compiles(
    flags, message, tmp_path, capsys, compilations
):
    assert main(["run", f"--workdir={tmp_path / 'run'}", *flags.split()]) == 2
    [line] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("jaxaug:")]
    assert message in line
    assert not compilations and not (tmp_path / "run").exists()


def test_a_misspelt_field_is_refused_in_python_and_in_a_file(tmp_path):
    with pytest.raises(AttributeError, match="eta_theta"):
        jaxaug.make_config().search.eta_thetta = 1
    body = "c = jaxaug.make_config(); c.train.epoch = 3; return c"
    (tmp_path / "c.py").write_text(f"import jaxaug\ndef get_config(): {body}")
    with pytest.raises(jaxaug.InputError, match=r'^[^\n]*"epoch"[^\n]*"epochs"[^\n]*$'):
        from_file(tmp_path / "c.py")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.py")), ids=lambda p: p.name)
def test_every_config_is_valid_and_states_its_command(path):
    assert check(from_file(path)).train.epochs > 0
    assert re.search(f"jaxaug (run|sweep) --config=configs/{path.name}", path.read_text())


@pytest.mark.slow
def test_the_quickstart_reaches_95_percent_from_the_installed_command(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    command = shutil.which("jaxaug", path=os.path.dirname(sys.executable))
    flags = [f"--config={ROOT / 'configs' / 'quickstart.py'}", "--workdir=runs/a"]
    done = subprocess.run([command, "run", *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "40/40" in done.stderr
    assert json.loads((tmp_path / "runs/a/result.json").read_text())["test_accuracy"] >= 0.95
