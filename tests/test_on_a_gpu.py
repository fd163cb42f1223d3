"""The command that runs the GPU's benchmarks, with stand-ins for its steps."""

import importlib

import pytest
from support import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("on_a_gpu")


def test_a_step_that_fails_or_hangs_does_not_stop_the_others(script, tmp_path, monkeypatch, capsys):
    steps = {"check": "exit(3)", "ops": "import time; time.sleep(600)", "pytorch": "print('fast')"}
    monkeypatch.setattr(script, "command", lambda step, *_: ["-c", steps[step]])
    monkeypatch.setitem(script.MOST_MINUTES, "ops", 0.001)
    assert script.main(script.parse([str(tmp_path), "--steps", "pytorch", "ops", "check"])) == 1
    verdicts = [line.split(" | ")[1] for line in capsys.readouterr().out.splitlines()[-3:]]
    assert verdicts == ["**Failed** with status 3", "**Out of time**", "Ran"]
    assert (tmp_path / "pytorch.log").read_text() == "fast\n"
    assert script.main(script.parse([str(tmp_path), "--steps", "pytorch"])) == 0


@pytest.mark.parametrize(("total", "given"), [(25, [4, 4, 8, 6, 3]), (10, [4, 4, 2])])
def test_steps_that_use_all_their_time_fit_the_total(script, tmp_path, monkeypatch, total, given):
    limits = []

    def run(words, minutes, log):
        limits.append(minutes)
        return script.Outcome("Ran", minutes)

    monkeypatch.setattr(script, "run", run)
    status = script.main(script.parse([str(tmp_path), f"--data={__file__}", f"--minutes={total}"]))
    assert (limits, status) == (given, len(given) < 5)


def test_missing_data_is_refused_before_any_step(script, capsys):
    with pytest.raises(SystemExit):
        script.parse(["runs", "--data=absent.npz"])
    assert "needs --data" in capsys.readouterr().err
