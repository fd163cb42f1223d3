"""Choosing a form or a placement by timing: the cache, tracing, hosts, and what it may change."""

import json
import shutil
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from support import quick_config, varied_images

import jaxaug
from jaxaug import policies
from jaxaug.config import fields
from jaxaug.devices import choosing, hardware
from jaxaug.ops import forms
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search.rounds import RoundRunner
from jaxaug.training.job import Job


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of choices, in a new process that may time its CPU."""
    monkeypatch.setenv("JAXAUG_CACHE", str(tmp_path))
    monkeypatch.setattr(choosing, "may_time", lambda: True)
    monkeypatch.setattr(choosing, "_chosen", {})
    return tmp_path / "choices"


class Trials:
    """Trials that advance a clock of their own, and list which of them were prepared."""

    def __init__(self, monkeypatch):
        self.now, self.prepared = 0.0, []
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def choose(self, question="sorting", **costs):
        def prepare(name):
            self.prepared.append(name)
            if costs[name] is None:
                raise MemoryError
            return lambda: setattr(self, "now", self.now + costs[name])

        return choosing.fastest(question, {n: lambda n=n: prepare(n) for n in costs}, "usual")


@pytest.fixture
def trials(monkeypatch):
    return Trials(monkeypatch)


def test_a_cpu_times_nothing(trials):
    assert trials.choose(usual=2, other=1) == "usual"
    assert not trials.prepared


def test_only_a_clear_gain_replaces_the_usual_way(cache, trials):
    assert trials.choose("clear", usual=2, other=1, third=3) == "other"
    assert trials.choose("close", usual=1, other=0.98) == "usual"
    assert trials.choose("failing", usual=None, other=5) == "other"
    assert trials.choose("hopeless", usual=None, other=None) == "usual"
    assert len(list(cache.iterdir())) == 3


def test_a_later_process_keeps_the_choice_until_jax_changes(cache, trials, monkeypatch):
    trials.choose(usual=2, other=1)
    choosing._chosen.clear()
    assert trials.choose(usual=1, other=2) == "other"
    assert len(trials.prepared) == 2
    monkeypatch.setattr(jax, "__version__", "9.9")
    assert trials.choose(usual=1, other=2) == "usual"


def test_a_resumed_run_keeps_its_choice_whatever_the_cache_now_says(cache, trials, tmp_path):
    config = fields.check(quick_config("none"))
    with Job(config, RunDirectory(tmp_path / "run")).claimed():
        assert trials.choose(usual=2, other=1) == "other"
    shutil.rmtree(cache)
    choosing._chosen.clear()
    assert trials.choose(usual=1, other=2) == "usual"
    with Job(config, RunDirectory(tmp_path / "run")).claimed():
        assert trials.choose(usual=1, other=2) == "other"
    assert len(trials.prepared) == 4


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"choice": []}', b'{"choice": "gone"}'])
def test_a_damaged_choice_is_made_again(cache, trials, damage):
    trials.choose(usual=1, other=2)
    (path,) = cache.iterdir()
    path.write_bytes(damage)
    choosing._chosen.clear()
    assert trials.choose(usual=2, other=1) == "other" == json.loads(path.read_text())["choice"]


def test_without_a_cache_to_write_to_a_process_still_chooses_once(cache, trials):
    cache.write_text("A file, where the folder should be.")
    assert trials.choose(usual=2, other=1) == trials.choose(usual=1, other=2) == "other"


@pytest.mark.slow
def test_forms_are_timed_in_the_midst_of_tracing_and_change_no_pixel(cache, monkeypatch):
    policy = policies.from_choices([[policies.Step("solarize", (0, 256))]])
    images = varied_images(np.random.default_rng(0), 8, (6, 7, 1)).reshape(2, 4, 6, 7, 1)
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], ("rows",)), jax.P("rows")

    def augmented(form):
        each = jax.vmap(lambda batch: jaxaug.augment(jax.random.key(0), batch, policy, form=form))
        return jax.jit(jax.shard_map(each, mesh=mesh, in_specs=rows, out_specs=rows))(images)

    expected = augmented("looped")
    monkeypatch.setattr(hardware, "on_accelerator", lambda: True)
    monkeypatch.setattr(forms, "LEAST_TIMED_PIXELS", images.size)  # Only the whole vmapped batch.
    np.testing.assert_array_equal(augmented(None), expected)
    (record,) = (json.loads(path.read_text()) for path in cache.iterdir())
    assert record["seconds"].keys() == {"batched", "dense"}
    assert "(8, 8, 8, 1)" in record["question"]


@pytest.mark.slow
def test_a_placement_is_timed_when_training_starts_and_then_kept(cache):
    config = quick_config("none", **{"runtime.placement": "auto"})
    task = Job(fields.check(config), None).task
    count = 2 * len(jax.devices())
    runner = RoundRunner(task, count)
    assert not cache.exists()
    vmapped = runner.population.placement.vmapped
    (path,) = cache.iterdir()
    record = json.loads(path.read_text())
    assert record["seconds"].keys() == {"sequence", "vmap"}
    assert vmapped == (record["choice"] == "vmap")

    path.write_text(json.dumps({"choice": "sequence" if vmapped else "vmap"}))
    choosing._chosen.clear()
    assert RoundRunner(task, count).population.placement.vmapped != vmapped
    named = Job(fields.check(quick_config("none")), None).task
    assert not RoundRunner(named, count).population.placement.vmapped
    assert len(list(cache.iterdir())) == 1


HOST = """
import os, sys, jax
from jaxaug.devices import choosing
address, number, os.environ["JAXAUG_CACHE"] = sys.argv[1:]
jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
choosing.may_time = lambda: True
choosing._timed = lambda trials: {"a": 1 + int(number), "b": 2 - int(number)}
if number == "0":
    choosing.fastest("asked by one host", {"a": None, "b": None}, "a")
print(choosing.fastest("asked by both", {"a": None, "b": None}, "a"))
"""


@pytest.mark.slow
def test_hosts_whose_timings_differ_agree_and_remember_the_same(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = [[sys.executable, "-c", HOST, address, n, tmp_path / n] for n in "01"]
    hosts = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        (answer,) = {host.communicate(timeout=120)[0].split()[-1] for host in hosts}
    finally:
        for host in hosts:
            host.kill()
    records = [json.loads(path.read_text()) for path in tmp_path.glob("*/choices/*")]
    assert [r["choice"] for r in records if "both" in r["question"]] == [answer, answer]
