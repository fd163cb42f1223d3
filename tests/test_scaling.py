"""One run on more devices and on two hosts, and what its devices send each other."""

import json
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image
from support import as_flags, log, needs_devices, quick_config, weights

import jaxaug
from jaxaug.config import fields
from jaxaug.ohl.paper import ohl_round
from jaxaug.training.job import Job

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="simulates devices on a CPU")
# Few ops, for a quick compile, among them the one that looks at another image of the batch.
OPS = jaxaug.spaces.get("autoaugment_search").ops.keys() - {"rotate", "sample_pairing"}
FIELDS = {"search.num_replicas": 2, "search.reward": "loss", "search.space": "autoaugment_search"}
FIELDS |= {"search.exclude": ",".join(sorted(OPS)), "runtime.checkpoint_seconds": 0}
FIELDS |= {"runtime.placement": "shard"}

_COMMAND = """
import os, signal, sys
from jaxaug import cli
from jaxaug.training import host_loop
from jaxaug.data import pictures

record, opened, open_ = host_loop.Loop.record, [], pictures.Files.open
def recorded(self, *args):
    if self.done.rounds == int(sys.argv[1]):
        os.kill(os.getpid(), signal.Signals[os.environ["STOP_WITH"]])
    return record(self, *args)
host_loop.Loop.record = recorded
pictures.Files.open = lambda self, number: opened.append(number) or open_(self, number)
status = cli.main(sys.argv[2:])
print("opened", len(opened))
sys.exit(status)
"""


def start(workdir, config, devices, killed_after=-1, flags=(), stop_with="SIGKILL"):
    command = [sys.executable, "-c", _COMMAND, str(killed_after), "run", f"--workdir={workdir}"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "STOP_WITH": stop_with}
    return subprocess.Popen(
        [*command, *as_flags(config), *flags], env=environment, stdout=subprocess.PIPE, text=True
    )


def assert_within_rounding(first, second):
    for ours, theirs in zip(log(first), log(second), strict=True):
        assert ours["best_replica"] == theirs["best_replica"]
        for field in ("rewards", "train_loss", "marginals"):
            np.testing.assert_allclose(ours[field], theirs[field], atol=2e-4)
    for name, array in weights(first).items():
        np.testing.assert_allclose(array, weights(second)[name], atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_a_run_that_moves_over_8_4_and_2_devices_equals_the_run_on_one(tmp_path):
    config = quick_config(**FIELDS)
    jaxaug.run(quick_config(**FIELDS | {"runtime.placement": "sequence"}), tmp_path / "one")
    for devices, rounds in ((8, 2), (4, 3), (2, -1)):
        assert start(tmp_path / "moved", config, devices, rounds).wait() == (
            -9 if rounds > 0 else 0
        )
        assert len(log(tmp_path / "moved")) == rounds % 5
    assert_within_rounding(tmp_path / "moved", tmp_path / "one")


@pytest.mark.slow
def test_two_hosts_share_the_reading_and_lose_nothing_when_one_is_stopped_or_killed(tmp_path):
    digits = jaxaug.data.load("digits", train_size=450).train
    for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        (folder := tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
    own = {"data.source": tmp_path / "images", "runtime.stream": True, "data.image_size": 8}
    config = quick_config(**FIELDS, **own)
    seldom = quick_config(**FIELDS | own | {"runtime.checkpoint_seconds": 1e6})

    def hosts(killed_after, stop_with="SIGKILL"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
        return [
            start(
                tmp_path / "two",
                config if stop_with == "SIGKILL" else seldom,
                2,
                killed_after if n else -1,
                [*cluster, f"--process-id={n}"],
                stop_with,
            )
            for n in range(2)
        ]

    # One host is told to stop during the second round, and both save when it is over.
    assert [host.wait(200) for host in hosts(1, "SIGTERM")] == [143, 143]
    assert os.listdir(tmp_path / "two/checkpoints") == ["2"]
    assert jaxaug.load_policy(tmp_path / "two/policy.json").weights.std() > 0

    first, second = hosts(killed_after=2)
    try:
        assert second.wait(200) == -9
    finally:  # Left alone, the first gives up after JAX's heartbeat timeout.
        first.kill(), second.kill(), first.wait()
    assert (tmp_path / "two/checkpoints/2").is_dir()
    assert list((tmp_path / "two/checkpoints/2").rglob("ocdbt.process_1/d/*"))
    outputs = [host.communicate(timeout=200)[0] for host in hosts(killed_after=-1)]
    assert all("Test accuracy" in output for output in outputs)

    # Two rounds were left, each of 128 training and 100 validation images. Then the test split
    # and the training images are scored.
    # Every host also reads the samples that give the size and the channel means.
    tested = sum(json.loads((tmp_path / "two/data.json").read_text())["counts"]["test"])
    sampled, whole = 200 + 256, 2 * (128 + 100) + tested + 256
    assert int(outputs[1].split()[-1]) - sampled < 0.7 * whole
    jaxaug.run(quick_config(**FIELDS | own | {"runtime.placement": "sequence"}), tmp_path / "one")
    assert_within_rounding(tmp_path / "two", tmp_path / "one")


def collectives(text):
    """For each collective of a compiled program: its bytes, its kind, and if it is in a loop."""
    found, in_entry = [], False
    for line in text.splitlines():
        in_entry = line.startswith("ENTRY") or (in_entry and line.startswith(" "))
        if match := re.search(
            r"= (.*?) (all-[\w-]+|collective-permute|reduce-scatter)\(",
            line,
        ):
            shapes = re.findall(r"([a-z]+)(\d*)\[([\d,]*)\]", match[1])
            sizes = [
                int(bits or 8) // 8 * np.prod([int(n) for n in dims.split(",") if n])
                for _, bits, dims in shapes
            ]
            found.append((int(sum(sizes)), match[2], not in_entry))
    return found


@needs_devices
@pytest.mark.parametrize("count", [4, 2])
@pytest.mark.slow
def test_a_round_moves_only_rewards_counts_and_the_winner_between_replicas(count):
    config = quick_config(**FIELDS | {"search.num_replicas": count})
    search = Job(fields.check(config), None).search
    state, runner = search.init(), search.runner
    assert (runner.placement.groups, runner.placement.split) == (count, 4 // count)
    text = (
        jax.jit(ohl_round)
        .lower(runner.population, search.settings, state, *runner.chunks(0))
        .compile()
        .as_text()
    )
    winner = sum(leaf.nbytes for leaf in jax.tree.leaves(state.shared))
    moved = sum(size for size, _, looped in collectives(text) if not looped)
    print(f"N = {count}: state {winner:,} bytes, moved {moved:,}")
    assert winner <= moved <= winner + count * (4 * state.ohl.theta.size + 200)

    inner = [(size, kind) for size, kind, looped in collectives(text) if looped]
    if count == 4:
        assert not inner
    else:  # A replica's two devices sum gradients and statistics, and hand on one image to pair.
        gradient = 4 * runner.task.learner.model.parameters
        assert gradient <= sum(size for size, _ in inner) < 1.1 * gradient
