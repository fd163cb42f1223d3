"""Times what a user waits for besides training, at a usual size and at ten times that.

python benchmarks/waits.py commands starts data searches checkpoints uses
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timing
from PIL import Image
from timing import seconds

import jaxaug

CONFIGS = Path(__file__).parent.parent / "configs"
Rows = Iterator[tuple[Any, ...]]
"""A table's headings, and then its rows."""
_TO_THE_FIRST_STEP = """
import os, sys
from jaxaug import cli
from jaxaug.search import RoundRunner

run = RoundRunner.run
RoundRunner.run = lambda *args: (run(*args), os._exit(0))  # Once the round is on its way.
cli.main(sys.argv[1:])
sys.exit("No round began.")
"""


def python(folder: Path, *words: object, status: int = 0) -> float:
    """The seconds of a new process, whose caches are in `folder`."""
    environment = os.environ | {"JAXAUG_CACHE": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    began, command = time.perf_counter(), [sys.executable, *map(str, words)]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - began


def until_first_step(folder: Path, *flags: str) -> float:
    workdir = f"--workdir={tempfile.mkdtemp(dir=folder)}"
    return python(folder, "-c", _TO_THE_FIRST_STEP, "run", workdir, *flags)


def npz(folder: Path, count: int) -> Path:
    if not (path := folder / f"{count}.npz").exists():
        [(images, labels)] = timing.labelled(32, count)
        np.savez(path, x=images, y=labels)
    return path


def jpegs(folder: Path, count: int) -> Path:
    if not (root := folder / f"jpegs{count}").exists():
        for number, pixels in enumerate(timing.photographs(count, 224)):
            (root / str(number % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / f"{number % 10}/{number}.jpg")
    return root


def commands(folder: Path) -> Rows:
    yield "Command", "Seconds"
    cases = {
        "import jaxaug": (0, "-c", "import jaxaug"),
        "jaxaug.pillow": (0, "-c", "import jaxaug; jaxaug.pillow.Transform"),
        "import jax, for scale": (0, "-c", "import jax"),
        "jaxaug.augment": (0, "-c", "import jaxaug; jaxaug.augment"),
        "jaxaug.run": (0, "-c", "import jaxaug; jaxaug.run"),
        "jaxaug --help": (0, "-m", "jaxaug", "--help"),
        "A misspelt field": (2, "-m", "jaxaug", "run", "--workdir=a", "--config.sead=1"),
        "jaxaug run --dry-run": (0, "-m", "jaxaug", "run", "--dry-run"),
        "jaxaug preview": (0, "-m", "jaxaug", "preview"),
    }
    for name, (status, *words) in cases.items():
        yield name, statistics.median(python(folder, *words, status=status) for _ in range(3))


def starts(folder: Path) -> Rows:
    yield "To the first step", "With an empty cache, s", "Repeated"
    data, paper = (
        f"--data={npz(folder, 60_000)}",
        ("--search=ohl", "--config.search.num_replicas=4"),
    )
    cases = {
        "The quickstart": [f"--config={CONFIGS}/quickstart.py"],
        "The default run, on 60,000 images": [data],
        "The default run with small": [data, "--model=small"],
        "The paper's OHL, N = 4": [data, *paper],
        "The same with wrn-28-2": [data, *paper, "--model=wrn-28-2"],
        "The default run with resnet18": [data, "--model=resnet18"],
    }
    for name, flags in cases.items():
        first, *again = (until_first_step(folder, *flags) for _ in range(4))
        yield name, first, statistics.median(again)


def data(folder: Path) -> Rows:
    yield "Loading", "Usual, s", "Ten times"
    load = jaxaug.data.load
    yield (
        "60,000 images of 32 px, .npz",
        *(seconds(load, npz(folder, n)) for n in (60_000, 600_000)),
    )
    for name in ("2,000 JPEG files of 224 px", "The same again"):
        yield name, *(seconds(load, jpegs(folder, n)) for n in (2000, 20_000))


SEARCHES: dict[str, Callable[[int], dict[str, Any]]] = {
    "ohl": lambda k: {"train.epochs": 3 * k, "train.steps_per_round": 1, "search.num_replicas": 2},
    "autoaugment": lambda k: {"search.trials": 32 * k, "search.child_epochs": 1},
    "fast_autoaugment": lambda k: {"search.trials": 20 * k, "search.child_epochs": 2},
    "pba": lambda k: {"search.child_epochs": 4 * k, "search.interval_epochs": 1},
    "randaugment": lambda k: {
        "search.magnitudes": np.linspace(1, 30, 3 * k).tolist(),
        "search.child_epochs": 2,
    },
}


def searched(folder: Path, name: str, scale: int, seed: int = 0) -> Path:
    """A whole run of a very small model on the digits, so that the host's work shows."""
    from jaxaug.config import fields

    config = fields.from_file(CONFIGS / ("quickstart.py" if name == "ohl" else f"digits_{name}.py"))
    small = {"model.width": 4, "train.epochs": 3, "runtime.progress": False, "seed": seed}
    workdir = folder / f"{name}-{scale}-{seed}"
    jaxaug.run(fields.overridden(config, small | SEARCHES[name](scale)), workdir)
    return workdir


def searches(folder: Path) -> Rows:
    yield (
        "A whole run",
        "With compiling, s",
        "Usual",
        "Ten times the search",
        "Its report",
        "Ten times",
    )
    for name in SEARCHES:
        runs = [seconds(searched, folder, name, *own) for own in ((1, 1), (1, 0), (10, 0))]
        yield name, *runs, *(seconds(jaxaug.report, folder / f"{name}-{k}-0") for k in (1, 10))


def checkpoints(folder: Path) -> Rows:
    yield "ResNet-18's training state", "MB", "Saving, s", "Restoring"
    import jax

    from jaxaug.rundir.checkpoints import Checkpoint, Checkpoints

    model, rng = jaxaug.models.build("resnet18", 10, (32, 32, 3)), np.random.default_rng(0)
    weights = jax.eval_shape(model.init, jax.random.key(0))
    for count in (1, 10):
        shapes = (weights, weights.params)
        state = jax.tree.map(lambda x, n=count: rng.random((n, *x.shape), np.float32), shapes)
        with contextlib.closing(Checkpoints(folder / f"checkpoints{count}")) as store:
            saves = [seconds(store.save, Checkpoint(n, 0, state)) for n in (1, 2, 3)]
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(state)) / 1e6
            yield f"{count} ×", size, statistics.median(saves), seconds(store.restore, state)


def uses(folder: Path) -> Rows:
    yield "Using a run", "Usual, s", "Ten times"
    workdir, load = searched(folder, "ohl", 1), jaxaug.pillow.Transform.load
    files = sorted(jpegs(folder, 2000).rglob("*.jpg"))
    predict = jaxaug.load_model(workdir).predict
    yield "predict, 200 JPEG files", *(seconds(predict, files[:n]) for n in (200, 2000))
    schedules = [searched(folder, "pba", k) / "policy.json" for k in (1, 10)]
    yield "Transform.load of PBA's schedule", *(seconds(load, path) for path in schedules)
    yield "load_policy of the same", *(seconds(jaxaug.load_policy, path) for path in schedules)
    transform, photo = load(workdir / "policy.json", seed=0), Image.open(files[0])
    for side in (32, 224):
        sizes = [photo.resize((n, n)) for n in (side, round(side * 10**0.5))]
        calls = (functools.partial(list, map(transform, [image] * 1000)) for image in sizes)
        yield f"Transform, 1,000 images of {side} px", *map(seconds, calls)


TABLES = {t.__name__: t for t in (commands, starts, data, searches, checkpoints, uses)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    tables = [TABLES[name] for name in parser.parse_args().tables]

    jaxaug.setup(compilation_cache=False)
    timing.describe_machine("flax", "pillow")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAXAUG_CACHE"] = f"{scratch}/cache"
        for table in tables:
            rows = table(Path(scratch))
            timing.header(*next(rows))
            for row in rows:
                timing.row(*row)
