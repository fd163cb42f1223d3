"""Test accuracy against seconds on CIFAR-10: `jaxaug run` beside airbench's recipe in PyTorch.

python benchmarks/time_to_accuracy.py --data=cifar10.npz            # the curve, for a CPU
python benchmarks/time_to_accuracy.py --data=cifar10.npz --record   # 94%, for a GPU

The file has x_train, y_train, x_test and y_test. Every point is a new process, timed from its start
to its test accuracy, so imports, loading and compiling all count. Caches start empty, but with
--record each side keeps its own after its first run. The sides take turns. All crop with a mirrored
border and flip in alternate epochs.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timing

PEER = Path(__file__).with_name("torch_airbench.py")
# PyTorch's tuning guide advises an allocator that reuses freed memory.
REUSING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "-1"}


class Size(NamedTuple):
    widths: tuple[int, ...]
    """jaxaug's `model.width`, or those of the peer's three stages."""
    epochs: float
    batch: int = 256
    pad: int = 1
    rate: float | None = None
    model: str = "fast"
    """That is airbench's net, and the peer has no other."""


class Point(NamedTuple):
    size: Size
    accuracy: float
    seconds: float


# Runs of one or two epochs were tuned for both sides on the last 5,000 training images, and these
# scale them up. On a CPU the peer is fastest eager, with the first layer's bias left untrained.
OURS = [
    Size((32,), 2, model="lean"),
    Size((32,), 4, model="lean"),
    Size((48,), 4.5, pad=2, model="lean"),
    Size((48,), 5, 512, 2, 0.14),
]
THEIRS = [
    Size((24, 64, 64), 2.4, rate=0.13),
    Size((32, 96, 96), 4, rate=0.11),
    Size((48, 168, 168), 5, 512, 2, 0.14),
]
RECORD = Size((64, 256, 256), 8, 2000, 2, 0.24)
# The longer run's rate is the one that jaxaug's rule gives for its number of steps.
RECORDS = [RECORD, RECORD, RECORD._replace(epochs=48, rate=0.12)]
_RUN_AND_SCORE = """
import sys, jaxaug, jaxaug.cli
workdir, data, *words = sys.argv[1:]
jaxaug.cli.main(words)
print(jaxaug.evaluate(workdir, data, tta="both").accuracy)
"""


def output(*command: object, **environment: str) -> str:
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout


def ours(size: Size, options: argparse.Namespace, scratch: str) -> float:
    fields = {
        "seed": options.seed,
        "data.val_size": 0,
        "data.pad": size.pad,
        "data.border": "reflect",
        "data.flip": True,
        "data.alternate_flips": True,
        "model.name": size.model,
        "model.width": size.widths[0],
        "train.epochs": size.epochs,
        "train.batch_size": size.batch,
        "train.learning_rate": size.rate,
        "runtime.progress": False,
        "runtime.report": False,
    }
    flags = [f"--config.{name}={value}" for name, value in fields.items() if value is not None]
    workdir = Path(tempfile.mkdtemp(dir=scratch))
    words = ("run", f"--data={options.data}", "--search=none", f"--workdir={workdir}", *flags)
    if options.record:
        printed = output("-c", _RUN_AND_SCORE, workdir, options.data, *words, JAXAUG_CACHE=scratch)
        return float(printed.split()[-1])
    output("-m", "jaxaug", *words, JAXAUG_CACHE=scratch)
    return json.loads((workdir / "result.json").read_text())["test_accuracy"]


def theirs(size: Size, options: argparse.Namespace, scratch: str, compiled: bool = False) -> float:
    flags = [f"--{name}={getattr(size, name)}" for name in ("epochs", "batch", "pad", "rate")]
    flags += ["--six-views"] if options.record else ["--bias-share=0"]
    flags += [
        f"--data={options.data}",
        f"--seed={options.seed}",
        *["--compiled"] * compiled,
    ]
    caches = {"TORCHINDUCTOR_CACHE_DIR": scratch, "TRITON_CACHE_DIR": scratch}
    return float(output(PEER, "--widths", *size.widths, *flags, **caches, **REUSING_MEMORY))


def seconds_to(accuracy: float, curve: list[Point]) -> float | None:
    """Between two points, the logarithms of time and of error are taken to be in proportion."""
    errors, seconds = np.log([(1 - point.accuracy, point.seconds) for point in curve]).T
    order, wanted = errors.argsort(), np.log(1 - accuracy)
    if not errors.min() <= wanted <= errors.max():
        return None
    return float(np.exp(np.interp(wanted, errors[order], seconds[order])))


def measure(options: argparse.Namespace, scratch: str) -> dict[str, list[Point]]:
    sides = {"jaxaug": (ours, OURS), "PyTorch": (theirs, THEIRS)}
    if options.compiled:
        sides["PyTorch, compiled"] = (functools.partial(theirs, compiled=True), THEIRS)
    turns = [
        (number, name, train, size)
        for name, (train, sizes) in sides.items()
        for number, size in enumerate((RECORDS if options.record else sizes)[: options.points])
    ]
    curves: dict[str, list[Point]] = {name: [] for name in sides}
    caches: dict[str, str] = {}
    columns = ("Net and widths", "Epochs", "Batch", "Shift", "Cache", "Test accuracy", "Seconds")
    timing.header("Side", *columns)
    for _, name, train, size in sorted(turns, key=lambda turn: turn[0]):
        if options.rehearse:
            size = size._replace(widths=(8,) * len(size.widths), epochs=0.05, batch=64)
        if not (is_kept := options.record and name in caches):
            caches[name] = tempfile.mkdtemp(dir=scratch)
        began = time.perf_counter()
        point = Point(size, train(size, options, caches[name]), time.perf_counter() - began)
        curves[name].append(point)
        widths, cache = ", ".join(map(str, (size.model, *size.widths))), ("Empty", "Kept")[is_kept]
        timing.row(name, widths, *size[1:4], cache, f"{point.accuracy:.2%}", point.seconds)
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--record", action="store_true", help="airbench's size, with six views")
    parser.add_argument("--points", type=int, help="only so many of each side's shortest runs")
    parser.add_argument("--compiled", action="store_true", help="add the peer under torch.compile")
    parser.add_argument("--rehearse", action="store_true", help="tiny runs, to check the script")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        curves = measure(options, scratch)
    if not options.record:
        timing.header("PyTorch's accuracy", "Its seconds", "jaxaug's seconds", "Ratio")
        for point in curves["PyTorch"]:
            own = seconds_to(point.accuracy, curves["jaxaug"])
            cells = (own, point.seconds / own) if own else ("Outside its curve", "")
            timing.row(f"{point.accuracy:.2%}", point.seconds, *cells)
    timing.describe_machine("torch")  # Last, as JAX would hold a GPU's memory meanwhile.


if __name__ == "__main__":
    main()
