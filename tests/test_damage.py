"""Signals, damaged files, and files that are not ours."""

import errno
import fcntl
import os
import shutil
import signal

import numpy as np
import pytest
from support import as_flags, assert_same_run, log, quick_config, weights

import jaxaug
from jaxaug.cli import main
from jaxaug.rundir.directory import Log

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    jaxaug.run(quick_config(), workdir)
    return workdir


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts its background jobs with Ctrl-C ignored, which a run respects."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def signalled(monkeypatch, number, in_round):
    """Sends a real signal at the worst moment: while a round is being logged."""
    append = Log.append

    def logging(self, line):
        append(self, line)
        if line["round"] == in_round and "rewards" in line:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Log, "append", logging)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_a_checkpoint_and_the_policy_so_far(
    number, status, finished, tmp_path, monkeypatch
):
    before = signal.getsignal(number)
    with monkeypatch.context() as patch:
        signalled(patch, number, 3)
        assert main(["run", f"--workdir={tmp_path}", *as_flags(quick_config())]) == status
    assert os.listdir(tmp_path / "checkpoints") == ["3"] and signal.getsignal(number) is before
    chances = jaxaug.load_policy(tmp_path / "policy.json").weights.reshape(36, 36).sum(axis=1)
    np.testing.assert_allclose(chances, log(finished)[2]["marginals"], atol=1e-6)
    jaxaug.run(quick_config(), tmp_path)
    assert_same_run(tmp_path, finished)


def test_a_programs_own_handler_is_called_once_the_run_is_saved(tmp_path, monkeypatch):
    found = []
    before = signal.signal(
        signal.SIGTERM, lambda *_: found.extend(os.listdir(tmp_path / "checkpoints"))
    )
    signalled(monkeypatch, signal.SIGTERM, 2)
    try:
        with pytest.raises(SystemExit, match="143"):
            jaxaug.run(quick_config(), tmp_path)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert found == ["2"]


def flip_a_bit(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("share", [0.2, 0.4, 0.6, 0.8])
def test_one_flipped_bit_in_a_checkpoint_is_noticed(copy, share):
    (copy / "result.json").unlink()
    stored = list((copy / "checkpoints").rglob("d/*"))
    flip_a_bit(max(stored, key=lambda path: path.stat().st_size), share)
    with pytest.raises(jaxaug.RunError, match="checkpoints is damaged"):
        jaxaug.run(quick_config(), copy)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(
            (name, os.unlink)
            for name in ("weights.npz", "policy.json", "data.json", "scorecard.json")
        ),
        ("weights.npz", flip_a_bit),
        *((name, lambda path: os.truncate(path, 40)) for name in ("weights.npz", "result.json")),
    ],
)
def test_a_finished_run_gets_a_lost_file_back_from_its_checkpoint(
    name, damage, copy, finished, capsys
):
    damage(copy / name)
    assert jaxaug.run(quick_config(), copy) == jaxaug.run(quick_config(), finished)
    assert f"{name} cannot be read" in capsys.readouterr().err and (copy / name).exists()
    assert_same_run(copy, finished)


def test_what_cannot_be_mended_is_named_and_left(copy):
    (copy / "policy.json").write_text("{edited")
    with pytest.raises(jaxaug.InputError, match=r"policy\.json.*delete it"):
        jaxaug.run(quick_config(), copy)
    (copy / "policy.json").unlink()
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(jaxaug.RunError, match=r"policy\.json cannot be read.*checkpoint is gone"):
        jaxaug.run(quick_config(), copy)
    assert len(log(copy)) == 4


@pytest.mark.parametrize("name", ["history.jsonl", "metrics.jsonl"])
def test_a_log_that_was_cut_short_is_named_and_makes_no_schedule_with_gaps(
    name, finished, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signalled(patch, signal.SIGINT, 3)
        jaxaug.run(quick_config(), tmp_path)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
    assert f"{name} was damaged" in str(jaxaug.run(quick_config(), tmp_path))
    assert (tmp_path / "schedule.json").exists() == (name == "metrics.jsonl")
    np.testing.assert_equal(weights(tmp_path), weights(finished))


def test_no_file_that_jaxaug_did_not_write_is_touched(tmp_path, monkeypatch):
    def leave(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("mine")
        return names

    mine = leave("failure.txt", ".lock", "notes.md")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signalled(patch, signal.SIGINT, 2)
        jaxaug.run(quick_config(), tmp_path)
    mine += leave("report/tensorboard/other/events", "retraining/notes", "checkpoints/notes")
    jaxaug.run(quick_config(**{"runtime.report": True}), tmp_path)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * len(mine)


def test_a_report_says_that_it_lacks_data_json(copy):
    (copy / "data.json").unlink()
    assert "data.json is missing" in jaxaug.report(copy).read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --workdir=a --config.train.epochs=1e9", "lower train.epochs"),
        ("run --workdir=a --search=pba --config.search.child_epochs=1e12", "child_epochs"),
        ("run --workdir=a --config.data.pad=1000000000", "data.pad"),
        ("run --workdir=gs://bucket/run", "is an address"),
        ("sweep --workdir=s3://bucket/run", "is an address"),
        ("report gs://bucket/run", "is an address"),
        ("run --workdir=a --config.search.reward=balanced_accuracy", "search.reward has no effect"),
        ("run --workdir=a --search=ohl --config.search.sigma=2", "search.sigma has no effect"),
        ("run --workdir=a --config.search.baseline=moving", "search.baseline has no effect"),
        ("run --workdir=a --config.train.drop_factor=0.5", "train.drop_factor has no effect"),
        ("sweep --workdir=a --grid=search.reward=loss,accuracy", "search.reward has no effect"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_nothing(
    words, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not os.listdir()


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_file_system_without_locks_gets_one_sentence(command, tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert main([command, f"--workdir={tmp_path}", *as_flags(quick_config())]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "No locks available" in line
