"""The GPUs that a process takes under a launcher, and the pace of checkpoints."""

import itertools
import os
import types

import jax
import pytest
from support import quick_config

import jaxaug
from jaxaug.devices import cluster
from jaxaug.rundir.checkpoints import Checkpoints
from jaxaug.training import host_loop
from jaxaug.training.pace import Pace


def slurm(tasks, number=0, node=0, sees=None, **more):
    own = {"STEP_TASKS_PER_NODE": tasks, "LOCALID": number, "NODEID": node} | more
    environment = {f"SLURM_{name}": str(value) for name, value in own.items()}
    return environment | ({} if sees is None else {"CUDA_VISIBLE_DEVICES": sees})


def mpi(processes, number):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": processes, "OMPI_COMM_WORLD_LOCAL_RANK": number}


@pytest.fixture
def join(monkeypatch):
    """Joins in an environment, and gives what JAX was told. JAX itself is never called."""

    def in_environment(environment, *arguments):
        told = []
        with monkeypatch.context() as patch:
            patch.setattr(jax.distributed, "initialize", lambda *given: told.extend(given))
            patch.setattr(cluster, "os", types.SimpleNamespace(environ=environment))
            cluster.join(*arguments)
        return told

    return in_environment


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (slurm("1(x2)", node=1, sees="0,1,2,3"), [0, 1, 2, 3]),
        (slurm("1(x2)", GPUS_ON_NODE=2), [0, 1]),
        (slurm("1(x2)"), []),
        (slurm("4(x2)", 3, sees="4,5,6,7"), [3]),
        (slurm("2(x2)", 1, sees="0,1,2,3", GPUS_ON_NODE=4), [2, 3]),
        (slurm("2(x3),1", node=3, sees="0,1"), [0, 1]),
        (slurm("4", 3, sees="0", GPUS_ON_NODE=4), [0]),
        (slurm("2", 1, sees="2,3", GPUS_PER_TASK="a100:2"), [0, 1]),
        (slurm("2", 1), [1]),
        (slurm("1", sees="0,1") | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        (slurm("1", sees="0,1") | mpi("2", "1"), [1]),
        (mpi("1", "0"), []),
        ({}, None),
    ],
)
def test_the_processes_of_a_host_take_all_its_gpus_between_them(join, environment, gpus):
    assert join(environment)[3] == gpus


def test_gpus_that_do_not_divide_are_refused_with_what_to_start(join):
    with pytest.raises(jaxaug.InputError, match=r"3 processes .* 4 GPUs .*--ntasks-per-node=1"):
        join(slurm("3", sees="0,1,2,3"))


def test_jax_looks_for_no_cluster_when_it_is_told_everything(join):
    assert join({}, "127.0.0.1:1", 2, 0) == ["127.0.0.1:1", 2, 0, None, "deactivate"]


def saves_in_five_hours(paces, cost):
    """When runs side by side save, if a round takes a second and a checkpoint takes `cost`."""
    now, saves = 0.0, []
    while (now := now + 1) < 18_000:
        for pace in paces:
            if pace.is_due(now):
                saves.append(now)
                pace.saved(now, now := now + cost)
    for pace in paces:
        pace.close()
    return saves


@pytest.mark.parametrize(("runs", "cost"), [(1, 0.3), (1, 2), (1, 40), (8, 2)])
def test_checkpoints_take_under_a_hundredth_of_the_time(runs, cost):
    saves = saves_in_five_hours([Pace(None, 0) for _ in range(runs)], cost)
    assert 0 < cost * len(saves) < 180
    if runs * cost <= 2:
        assert all(300 <= b - a < 305 for a, b in itertools.pairwise([0, *saves]))


def test_a_period_that_is_set_is_kept_whatever_it_costs():
    assert saves_in_five_hours([Pace(30, 0)], 10)[:3] == [1, 41, 81]


@pytest.mark.parametrize(("seconds", "rounds"), [(None, [3, 4]), (0, [1, 2, 3, 4])])
def test_a_run_saves_after_five_minutes_and_at_its_end(seconds, rounds, tmp_path, monkeypatch):
    saved, save = [], Checkpoints.save

    def clock():
        """A round takes two minutes."""
        path = tmp_path / "metrics.jsonl"
        return 120.0 * len(path.read_text().splitlines()) if path.exists() else 0.0

    monkeypatch.setattr(host_loop, "time", types.SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(Checkpoints, "save", lambda to, x: saved.append(x.rounds) or save(to, x))
    jaxaug.run(quick_config(**{"runtime.checkpoint_seconds": seconds}), tmp_path)
    assert saved == rounds and os.listdir(tmp_path / "checkpoints") == ["4"]
