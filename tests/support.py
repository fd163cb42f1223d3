"""Images, configs and readers that several test files use."""

import html.parser
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import jaxaug
from jaxaug.config.fields import flatten, override

ROOT = Path(__file__).parent.parent
CIFAR_SHEETS = ROOT.parent / "shared" / "data"
needs_cifar = pytest.mark.skipif(not CIFAR_SHEETS.exists(), reason="CIFAR-10 sheets are absent")
needs_devices = pytest.mark.skipif(len(jax.devices()) < 4, reason="needs four devices")
PHOTOS = load_sample_images().images
jaxaug.spaces.register(
    jaxaug.spaces.Space("two_ops", map(jaxaug.spaces.get("ohl").ops.get, ("rotate", "invert")))
)
FEW_OPS = {"search.space": "two_ops"}
"""Most of a tiny run's time is compiling its ops."""


def varied_images(rng, count, shape):
    """Noise, photographs, narrow ranges, a few levels and flat colour, in turn."""
    height, width, channels = shape

    def photo():
        y, x = rng.integers(0, (427 - height, 640 - width))
        return PHOTOS[rng.integers(2)][y : y + height, x : x + width, :channels]

    makers = [
        lambda: rng.integers(0, 256, shape),
        photo,
        lambda: rng.integers(0, rng.integers(2, 60), shape) + rng.integers(0, 196, channels),
        lambda: rng.choice(rng.integers(0, 256, 3), shape),
        lambda: np.broadcast_to(rng.integers(0, 256, channels), shape),
    ]
    return np.stack([makers[i % len(makers)]() for i in range(count)]).astype(np.uint8)


def tiny_config(search="ohl", **overrides):
    """Four short rounds on the digits. Every test that uses it shares its compiled programs."""
    config = jaxaug.make_config(model="small", search=search)
    fields = {"model.width": 4, "data.train_size": 256, "data.val_size": 100, "data.pad": 1}
    fields |= {"data.flip": True, "data.cutout": 2, "train.epochs": 2, "train.batch_size": 32}
    fields |= {"train.steps_per_round": 4, "runtime.progress": False}
    fields |= {"runtime.placement": "sequence", "model.dtype": "float32", "runtime.report": False}
    if search == "ohl":
        fields |= {"search.num_replicas": 3}
    for path, value in (fields | overrides).items():
        override(config, path, value)
    return config


def quick_config(search="ohl", net="OwnLinen", **overrides):
    """`tiny_config` with a user's model of one layer, given by its import path."""
    own = {"model.name": f"{ROOT}/tests/nets.py:{net}", "model.width": None}
    return tiny_config(search, **own | overrides)


def as_flags(config):
    return [f"--config.{path}={value}" for path, value in flatten(config.to_dict()).items()]


def log(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def weights(workdir):
    with np.load(workdir / "weights.npz") as archive:
        return {name: archive[name] for name in archive.files if name != "description"}


def assert_same_run(first, second):
    """The same log, policy and weights, bit for bit."""
    for name in ("metrics.jsonl", "policy.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes(), name
    np.testing.assert_equal(weights(first), weights(second))


def python(code, *arguments):
    """Runs code in a new process, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Parsed(html.parser.HTMLParser):
    """A page's tags, the addresses that it loads, and its text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
