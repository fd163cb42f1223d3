"""Trains the arms of OHL's CIFAR-10 table with ResNet-18, in order, until the time is up.

python benchmarks/accuracy.py runs/accuracy --minutes 60
python benchmarks/accuracy.py runs/short --minutes 10 --set train.epochs=30

The same command goes on where it stopped. Every round that has finished is kept, and a compilation
that is under way runs to its end. The table shows test errors only, and nothing is chosen by them.
"""

import argparse
import contextlib
import signal
from pathlib import Path
from typing import Any, NamedTuple

import timing

import jaxaug
from jaxaug.config import fields
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.result import Result

CONFIGS = Path(__file__).parent.parent / "configs"
MARGIN, PAPERS_BEST = 0.3, 3.29


class Arm(NamedTuple):
    config: str
    fields: dict[str, Any]
    published: float | None = None
    """The paper's test error, in percent, which ours should come within `MARGIN` of."""
    below: float | None = None


ARMS = {
    "cutout": Arm("cifar10_baseline.py:cutout", {}, 3.62),
    "autoaugment": Arm("cifar10_baseline.py:autoaugment", {}, 3.46),
    "trivial_augment": Arm("cifar10_baseline.py:cutout", {"policy.name": "trivial_augment"}),
    "ohl_per_image": Arm(
        "cifar10_ohl.py",
        {"search.estimator": "per_image", "search.num_replicas": 1},
        below=PAPERS_BEST,
    ),
    "ohl": Arm("cifar10_ohl.py", {}, PAPERS_BEST),
    "ohl_eta_zero": Arm("cifar10_ohl.py", {"search.eta_theta": 0}),
}


def train(options: argparse.Namespace, changes: dict[str, str]) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # The alarm acts as Ctrl-C.
    with contextlib.suppress(KeyboardInterrupt):
        signal.alarm(max(1, round(60 * options.minutes)))
        try:
            for name, arm in ARMS.items():
                config = fields.from_file(f"{CONFIGS}/{arm.config}")
                own = arm.fields | {"data.dir": options.data_dir, "seed": options.seed} | changes
                jaxaug.run(fields.overridden(config, own), options.workdir / name)
        finally:
            signal.alarm(0)


def cells(arm: Arm, directory: RunDirectory, shortened: bool) -> tuple[object, ...]:
    if not directory.result.exists():
        rounds = len(directory.metrics.read())
        return "", "", "", f"Stopped after {rounds} rounds" if rounds else "Not started"
    result = Result.read(directory.result)
    error, verdict = 100 * (1 - result.test_accuracy), ""
    if shortened:
        verdict = "**Shortened**: not comparable"
    elif arm.published:
        verdict = "Met" if round(error - arm.published, 2) <= MARGIN else "**Missed**"
    elif arm.below:
        verdict = "Met" if round(error, 2) < arm.below else "**Missed**"
    return f"{error:.2f}", f"{result.images_trained:,}", result.seconds / 60, verdict


def main(options: argparse.Namespace) -> None:
    changes = dict(change.partition("=")[::2] for change in options.set)
    jaxaug.setup(compilation_cache=False)
    train(options, changes)
    timing.describe_machine("flax")
    shortening = [change for change in options.set if not change.startswith("runtime.")]
    label = f"SHORTENED by {', '.join(shortening)}" if shortening else "The paper's 300 epochs"
    print(f"{label}; seed {options.seed}.")
    timing.header("Arm", "Published error, %", "Ours", "Images trained", "Minutes", "Target")
    for name, arm in ARMS.items():
        own = cells(arm, RunDirectory(options.workdir / name), bool(shortening))
        timing.row(name, arm.published or "", *own)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="the time for this call")
    parser.add_argument("--data-dir")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE", help="in every arm")
    try:
        main(parser.parse_args())
    except jaxaug.JaxaugError as error:
        parser.exit(1, f"{error}\n")
