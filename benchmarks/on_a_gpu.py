"""Runs all that needs a GPU within 25 minutes, the most valuable first.

python benchmarks/on_a_gpu.py runs/gpu --data=cifar10.npz
python benchmarks/on_a_gpu.py runs/gpu --data=cifar10.npz --rehearse  # tiny, to check the scripts

It needs the `test` and `torch` extras. Each step is a process of its own, whose output is shown and
kept in the workdir. A step that fails or runs out of time does not stop the others, but makes the
exit status 1.
"""

import argparse
import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import timing

HERE = Path(__file__).resolve().parent
MOST_MINUTES = {"check": 4, "ops": 4, "pytorch": 8, "time_to_94": 6, "accuracy": math.inf}
"""In order. What a step leaves of its time goes to the last."""
_MINUTES_TO_STOP = 1  # For accuracy.py to save its round and print its table.
_TINY = ["data.source=digits", "model.name=small", "model.width=4", "train.epochs=1"]


class Outcome(NamedTuple):
    verdict: str
    minutes: float = 0.0


def command(step: str, options: argparse.Namespace, minutes: float) -> list[object]:
    """The arguments of Python for a step that has `minutes`."""
    tests = HERE.parent / "tests" / "test_ops_against_pillow.py"
    training = f"--minutes={max(minutes - _MINUTES_TO_STOP, minutes / 2):.2f}"
    folder = [f"--data-dir={options.data_dir}"] if options.data_dir else []
    runs = options.workdir / ("rehearsal" if options.rehearse else "accuracy")
    words, rehearsing = {
        "check": (["-m", "jaxaug", "check"], []),
        "ops": (["-m", "pytest", "-q", "-n0", "-m", "", tests], ["-k", "28 and batched"]),
        "pytorch": (
            [HERE / "against_pytorch.py"],
            ["--rehearse", "--rounds=small,2,2,5", "--repeats=1"],
        ),
        "time_to_94": (
            [HERE / "time_to_accuracy.py", f"--data={options.data}", "--record", "--compiled"],
            ["--rehearse", "--points=1"],
        ),
        "accuracy": (
            [HERE / "accuracy.py", runs, training, *folder, "--set", "runtime.progress=false"],
            _TINY,
        ),
    }[step]
    return [*words, *rehearsing * options.rehearse]


def run(words: Sequence[object], minutes: float, log: Path) -> Outcome:
    """Runs Python, and ends it with all that it has started when the time is up."""
    began = time.monotonic()
    # With XLA_FLAGS set, the tests compile at XLA's default level, as users do.
    environment = {"XLA_FLAGS": "", **os.environ, "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        errors="replace",
        start_new_session=True,
    )
    with process, log.open("w", encoding="utf-8") as kept:

        def show() -> None:
            for line in process.stdout or ():
                for file in (kept, sys.stdout):
                    print(line, end="", file=file, flush=True)

        (showing := threading.Thread(target=show)).start()
        try:
            status = process.wait(60 * minutes)
            verdict = f"**Failed** with status {status}" if status else "Ran"
        except subprocess.TimeoutExpired:
            verdict = "**Out of time**"
        finally:
            with contextlib.suppress(ProcessLookupError):  # Its workers would keep the GPU.
                os.killpg(process.pid, signal.SIGKILL)
            showing.join()
    return Outcome(verdict, (time.monotonic() - began) / 60)


def main(options: argparse.Namespace) -> int:
    options.workdir.mkdir(parents=True, exist_ok=True)
    left, outcomes = options.minutes, {}
    for step in filter(options.steps.__contains__, MOST_MINUTES):
        outcomes[step] = Outcome("**No time was left**")
        if (minutes := min(MOST_MINUTES[step], left)) > 0:
            print(f"\n## {step}, in at most {minutes:.1f} minutes\n", flush=True)
            log = options.workdir / f"{step}.log"
            outcomes[step] = run(command(step, options, minutes), minutes, log)
            left -= outcomes[step].minutes
    timing.header("Step", "Outcome", "Minutes")
    for step, outcome in outcomes.items():
        timing.row(step, *outcome)
    return int(any(outcome.verdict != "Ran" for outcome in outcomes.values()))


def parse(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workdir", type=Path)
    add("--data", type=Path, help="CIFAR-10 as an .npz, for time_to_94")
    add("--data-dir", help="CIFAR-10 as published, for accuracy (default: download it)")
    add("--minutes", type=float, default=25, help="for all steps (default: 25)")
    add("--steps", nargs="+", choices=MOST_MINUTES, default=list(MOST_MINUTES))
    add("--rehearse", action="store_true")
    options = parser.parse_args(words)
    if "time_to_94" in options.steps and not (options.data and options.data.is_file()):
        parser.error("time_to_94 needs --data, an .npz of CIFAR-10; or leave it out of --steps.")
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be a number above 0.")
    return options


if __name__ == "__main__":
    sys.exit(main(parse()))
