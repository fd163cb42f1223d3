"""`jaxaug check`: it passes here, and each of its parts can fail."""

import re
from pathlib import Path

import pytest
from support import FEW_OPS, ROOT

from jaxaug import cli, process
from jaxaug.checking import command, machine, pixels, precision, speed
from jaxaug.checking.findings import Finding
from jaxaug.devices import choosing
from jaxaug.ops import forms

ONE_LAYER = {"model.name": f"{ROOT}/tests/nets.py:OwnLinen", "model.width": None}
ONE_LAYER |= {"runtime.placement": "sequence"}


@pytest.fixture
def check(monkeypatch, capsys):
    """Runs the command with some parts, and gives its status and its output."""
    monkeypatch.setattr(process, "_was_set_up", process._was_set_up)

    def run(**parts):
        monkeypatch.setattr(command, "PARTS", parts)
        return cli.main(["check"]), capsys.readouterr().out

    return run


def test_the_output_has_versions_devices_and_choices_but_no_path(check, monkeypatch):
    monkeypatch.setenv("JAXAUG_TIMING", f"{Path.home()}/private/place")
    monkeypatch.setattr(choosing, "choices", lambda: {"form of rotate": "dense"})
    status, out = check(Devices=machine.describe, Chosen=command.PARTS["Chosen"])
    assert status == 0
    assert re.search(r"jaxlib \d.*TIMING=<path>\n.*Devices.*dense, as the form.*All is", out, re.S)


def test_an_error_is_a_fault_and_the_other_parts_still_run(check):
    def crashing():
        yield Finding("Ops", "so far", right=True)
        raise RuntimeError("No kernel in\n/home/someone/lib.so")

    status, out = check(Ops=crashing, Speed=lambda: [Finding("Speed", "1 images/s")])
    assert status == 1
    assert re.search(r"ok.*\nWRONG +Ops +RuntimeError: No kernel in <path>\n.*images/s\n1 ch", out)


def test_config_fields_are_refused(capsys):
    assert cli.main(["check", "--config.seed=1"]) == 2
    assert "takes no config fields" in capsys.readouterr().err


def test_a_form_with_wrong_pixels_fails(check, monkeypatch):
    right = forms.BY_PRODUCTS
    wrong = right._replace(look_up=lambda table, image: right.look_up(table, image) | 1)
    monkeypatch.setattr(forms, "BY_PRODUCTS", wrong)
    monkeypatch.setattr(pixels, "_RANGES", {"invert": (0, 0), "brightness": (1, 1)})
    status, out = check(Ops=lambda: pixels.compare(["batched", "dense"], (6, 7, 1), "nearest"))
    assert status == 1
    assert re.search(r"ok +Ops +batched.*\nWRONG +Ops +dense.*invert is off by up to 1 level", out)
    assert "brightness differs from the form batched" in out


@pytest.mark.slow
def test_every_op_agrees_with_pillow_in_the_dense_form():
    (finding,) = pixels.compare(["dense"], (37, 53, 3), "nearest")
    assert finding.right, finding


@pytest.mark.parametrize(
    ("reached", "reference", "right"),
    [(0.98, 0.99, True), (0.95, 0.99, False), (0.5, 0.5, False), (float("nan"), 0.99, False)],
)
def test_a_precision_must_learn_and_keep_up_with_float32(reached, reference, right):
    assert precision.judged("float16", reached, reference).right is right


@pytest.mark.slow
def test_the_precision_that_a_run_would_take_is_trained_beside_float32(check, monkeypatch):
    own = {"model.dtype": "float16", "model.width": 8, "train.epochs": 4}
    own |= {"runtime.placement": "sequence"}
    monkeypatch.setattr(precision, "_FIELDS", precision._FIELDS | own)
    status, out = check(Training=precision.check)
    assert status == 0, out
    assert re.findall(r"ok +Training +(\w+) reaches", out) == ["float32", "float16"]


@pytest.mark.slow
def test_a_training_that_diverges_fails(check, monkeypatch):
    own = ONE_LAYER | {"train.epochs": 1, "train.learning_rate": 1e30}
    monkeypatch.setattr(precision, "_FIELDS", precision._FIELDS | own)
    status, out = check(Training=precision.check)
    assert status == 1
    assert "float32 diverges" in out


@pytest.mark.slow
def test_the_speeds_follow_from_the_seconds_of_real_rounds(monkeypatch):
    def timed(work):
        assert all(call() is not None for call in work.values())
        return {name: {"round": 0.02, "augmenting": 0.002, "ohl": 0.05}[name] for name in work}

    def small_job(search, batch, steps, own, job_for=speed.job_for):
        few_ops = FEW_OPS if search == "ohl" else {"policy.space": "two_ops"}
        return job_for(search, batch, steps, own | ONE_LAYER | few_ops)

    monkeypatch.setattr(speed, "job_for", small_job)
    monkeypatch.setattr(speed, "ON_A_CPU", (10, 4, 2))
    monkeypatch.setattr(speed, "_timed", timed)
    plain, share, ohl = (finding.text for finding in speed.check())
    assert plain.startswith("2,000 images/s")
    assert share.startswith("10.0% of a step")
    assert re.match(r"3,200 images/s, 5\.0 times .* 112\.5 s for an epoch", ohl)
