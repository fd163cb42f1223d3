"""What a sweep adds to the training of each further run, and the time of a report over 200 runs.

python benchmarks/sweeps.py
"""

import shutil
import tempfile
from pathlib import Path

import jax
import msgspec
import timing
from timing import seconds

import jaxaug
from jaxaug.config import fields
from jaxaug.rundir.sweep import SweepDirectory
from jaxaug.training.job import Job

CONFIG = fields.from_file(Path(__file__).parent.parent / "configs/digits_ablation.py")
fields.overridden(CONFIG, {"search.num_replicas": 2, "runtime.progress": False})


def bare_training() -> None:
    state = SEARCH.init()
    for index in range(SEARCH.rounds):
        state, _ = jax.block_until_ready(SEARCH.step(state, index))


def copies(source: SweepDirectory, target: SweepDirectory) -> None:
    """200 runs, as 5 η_θ × 4 N × 10 seeds, each a copy of a real one."""
    manifest, entries = source.read(), []
    for number in range(200):
        real, (cell, seed) = manifest.runs[number % len(manifest.runs)], divmod(number, 10)
        values = {"search.eta_theta": cell % 5 / 10, "search.num_replicas": 2 << cell // 5}
        entries.append(msgspec.structs.replace(real, cell=f"copy{cell}", seed=seed, values=values))
        shutil.copytree(source.run(real).path, target.run(entries[-1]).path)
    target.write(msgspec.structs.replace(manifest, runs=tuple(entries)))


if __name__ == "__main__":
    SEARCH = Job(fields.check(CONFIG), None).search
    timing.describe_machine("matplotlib", "orbax-checkpoint")
    with tempfile.TemporaryDirectory() as scratch:
        real, large = (SweepDirectory(Path(scratch) / name) for name in ("real", "large"))

        def sweep(*etas: float) -> float:
            grid = {"search.eta_theta": etas}
            return seconds(jaxaug.sweep, CONFIG, real.path, grid, seeds=3, controls=False)

        first, wider, again = sweep(0.05), sweep(0.1, 0.2), sweep(0.1, 0.2)
        [training] = timing.side_by_side({"bare": bare_training}, 3).values()
        each = (wider - again) / 6
        copies(real, large)
        timing.header("First 3 runs, s", "A further run", "Its training", "More", "Report of 200")
        timing.row(first, each, training, each - training, seconds(jaxaug.report, large.path))
