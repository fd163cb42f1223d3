"""Times whole rounds of OHL beside PyTorch, and holds each against its target.

python benchmarks/against_pytorch.py             # this machine's rows; needs the `torch` extra
python benchmarks/against_pytorch.py --rehearse  # a GPU's rows at a tiny size, to check the script

Each contender has a process of its own. All compile at once, and are then timed in turns while the
others wait.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

import timing
import waits
from timing import Round

from jaxaug.devices import host

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The processes share the GPU.


class Row(NamedTuple):
    """The least that jaxaug's rate should be as a multiple of a peer's; 0 only reports it."""

    shape: Round
    baseline: float | None = None
    ceiling: float | None = None
    rate: float = 0

    @property
    def peers(self) -> dict[str, float]:
        wanted = {"baseline": self.baseline, "ceiling": self.ceiling}
        return {name: least for name, least in wanted.items() if least is not None}


CPU = [Row(Round("small", 4, 128, 18), 1, 0), Row(Round("wrn-28-2", 4, 128, 9), 1, 0)]
GPU = [
    Row(Round("resnet18", 8, 256, 45), baseline=2, ceiling=1, rate=90_000),
    *(Row(Round(model, 8, 256, 45), baseline=4, ceiling=0) for model in ("small", "wrn-40-2")),
    *(Row(Round(model, 16, 256, 45), baseline=4) for model in ("small", "wrn-40-2")),
    Row(Round("resnet50", 4, 128, 18, side=224), ceiling=1),
]
AUGMENTED_STEP, MOST_AUGMENTING = Round("resnet18", 1, 256, 175), 0.03
MOST_START_SECONDS = 10
_in_this_process: list[Callable[[], object]] = []


def prepare(name: str, shape: Round) -> int:
    """Builds a contender in this process and runs it once. Returns its model's parameters."""
    if name in ("baseline", "ceiling"):
        if name == "baseline":  # Or its idle threads would spin, on the loader's cores.
            os.environ["OMP_WAIT_POLICY"] = "passive"
        import torch_ohl

        train, val = timing.labelled(shape.side, *shape.sizes)
        trainer = torch_ohl.Trainer(shape.model, val, compiled=name == "ceiling")
        rounds = torch_ohl.ceiling_round if name == "ceiling" else torch_ohl.baseline_round
        run, size = rounds(trainer, train, *shape[1:4]), trainer.parameters
    else:
        import rounds as ours

        search, settings = {
            "jaxaug": ("ohl", {}),
            "augmented": ("none", {"policy.name": "uniform"}),
            "bare": ("none", {"data.pad": 0, "data.flip": False, "data.cutout": 0}),
        }[name]
        job = ours.job_for(shape, search, **settings)
        run, size = ours.whole_round(job.search), job.task.learner.model.parameters
    run()
    _in_this_process.append(run)
    return size


def _take_turn() -> float:
    return timing.seconds(_in_this_process[0])


@contextlib.contextmanager
def contenders(
    wanted: list[tuple[str, Round]], meanwhile: list[Callable[[], object]]
) -> Iterator[dict[tuple[str, Round], futures.Executor]]:
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        own = {key: stack.enter_context(futures.ProcessPoolExecutor(1, spawn)) for key in wanted}
        with futures.ThreadPoolExecutor(host.cores()) as threads:
            others = [threads.submit(work) for work in meanwhile]
            sizes = threads.map(lambda key: own[key].submit(prepare, *key).result(), wanted)
            models = set(zip((shape.model for _, shape in wanted), sizes, strict=True))
            for other in others:
                other.result()
        assert len(models) == len(dict(models)), f"The two libraries' models differ: {models}"
        yield own


def in_turns(processes: dict[str, futures.Executor], repeats: int) -> dict[str, float]:
    """The median seconds of each one's round."""
    turns = [
        {n: p.submit(_take_turn).result() for n, p in processes.items()} for _ in range(repeats)
    ]
    return {name: statistics.median(turn[name] for turn in turns) for name in processes}


def report(row: Row, seconds: dict[str, float], judged: bool) -> None:
    rates = {name: row.shape.images / each for name, each in seconds.items()}
    ratios = {name: rates["jaxaug"] / rates[name] for name in row.peers}
    aims = {
        f"{least} × {name}": ratios[name] >= least for name, least in row.peers.items() if least
    }
    aims |= {f"{row.rate:,} images/s": rates["jaxaug"] >= row.rate} if row.rate else {}
    cells = (table.get(name, "") for table in (rates, ratios) for name in ("baseline", "ceiling"))
    timing.row(*row.shape[:4], rates["jaxaug"], *cells, _verdict(aims, judged))


def _verdict(aims: dict[str, bool], judged: bool) -> str:
    if not judged:
        return "A rehearsal"
    return "; ".join(f"{aim}: {'met' if met else '**missed**'}" for aim, met in aims.items())


def _round(text: str) -> Round:
    model, *sizes = text.split(",")
    return Round(model, *map(int, sizes))


def main(options: argparse.Namespace, folder: Path) -> None:
    import jax

    began, as_gpu = time.monotonic(), options.rehearse or jax.default_backend() != "cpu"
    rows, step, judged = GPU if as_gpu else CPU, AUGMENTED_STEP, not options.rehearse
    rows = [row for row in rows if not options.models or row.shape.model in options.models]
    if options.rehearse:
        rows = [row._replace(shape=row.shape._replace(batch=2, steps=5)) for row in rows]
        step = step._replace(batch=2, steps=5)
    if options.rounds:
        rows, as_gpu = [Row(shape, baseline=0) for shape in options.rounds], False
    groups = {row.shape: ["jaxaug", *row.peers] for row in rows}
    groups |= {step: ["augmented", "bare"]} if as_gpu else {}
    data = f"--data={waits.npz(folder, 60_000)}"
    start = functools.partial(waits.until_first_step, folder, data)

    timing.describe_machine("flax", "torch")
    wanted = [(name, shape) for shape, names in groups.items() for name in names]
    with contenders(
        wanted[::-1], [] if options.rounds else [start]
    ) as processes:  # The slowest to compile first.
        print(f"Compiled in {time.monotonic() - began:.0f} s.")
        peers = ("Baseline", "Ceiling", "÷ baseline", "÷ ceiling")
        timing.header("Model", "N", "B", "I", "jaxaug, images/s", *peers, "Target")
        for (shape, names), row in itertools.zip_longest(groups.items(), rows):
            repeats = options.repeats * (1 if row else 5)  # A share of 3% is a small difference.
            seconds = in_turns({name: processes[name, shape] for name in names}, repeats)
            if row:
                report(row, seconds, judged)
    if options.rounds:
        return
    timing.header("What", "Measured", "Target")
    if as_gpu:
        share = 1 - seconds["bare"] / seconds["augmented"]
        aim = {f"Under {MOST_AUGMENTING:.0%}": share < MOST_AUGMENTING}
        timing.row(
            "Augmentation's share of ResNet-18's training", f"{share:.1%}", _verdict(aim, judged)
        )
    waited = start()
    aim = {f"Under {MOST_START_SECONDS} s": waited < MOST_START_SECONDS}
    timing.row(
        "A repeated default run, to its first step", f"{waited:.1f} s", _verdict(aim, judged)
    )
    print(f"\nAll in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--rounds", nargs="+", type=_round, help="other rows, as MODEL,N,B,I")
    models = sorted({row.shape.model for row in (*CPU, *GPU)})
    parser.add_argument("--models", nargs="+", choices=models, help="only these models' rows")
    parser.add_argument("--repeats", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
