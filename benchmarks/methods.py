"""Runs the four searches that retrain, in the regime of configs/cifar10_cpu_ablation.py.

python benchmarks/methods.py runs/methods --data-dir DIR

Each stands beside a random policy of its kind, which is what it would export with no rewards.
Starting it again resumes it.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import timing

import jaxaug
from jaxaug import policies, spaces
from jaxaug.config import fields
from jaxaug.reports import statistics
from jaxaug.search import autoaugment, pba, sub_policies
from jaxaug.search.optimizers import evolution

CONFIG = Path(__file__).parent.parent / "configs/cifar10_cpu_ablation.py"
CHILD_WIDTH = 16
PBA_ROUNDS = 25
SEARCHES: dict[str, dict[str, Any]] = {
    "autoaugment": {"trials": 16, "num_replicas": 4, "child_epochs": 40},
    "fast_autoaugment": {"folds": 4, "repeats": 1, "trials": 100, "keep": 5},
    "pba": {"num_replicas": 8, "child_epochs": 2 * PBA_ROUNDS, "interval_epochs": 2},
    "randaugment": {"num_ops": (1, 2), "magnitudes": (4, 10, 16)},
}


def random_policy(name: str, rng: np.random.RandomState) -> policies.Policy | policies.Schedule:
    if name == "randaugment":
        grid = SEARCHES[name]
        return policies.rand_augment(*(int(rng.choice(grid[k])) for k in ("num_ops", "magnitudes")))
    if name == "pba":
        genes = [np.zeros((30, 2), int)]
        for _ in range(1, PBA_ROUNDS):
            moved = rng.random() < 0.25  # The share of members that is replaced, and so explores.
            genes.append(evolution.explore(rng, genes[-1], pba.SIZES) if moved else genes[-1])
        ends = [(i + 1) / PBA_ROUNDS for i in range(PBA_ROUNDS)]
        return pba.schedule(spaces.get("pba"), np.array(genes), ends)
    if name == "autoaugment":
        points = autoaugment.points(rng.randint(autoaugment.sizes(16), size=(5, 30)))
    else:
        points = rng.random((20, 30)) * np.resize([16, 1, 1], 30)
    return sub_policies.concatenated(spaces.get("autoaugment_search"), points)


def run(options: argparse.Namespace, name: str, seed: int, policy: Path | None = None) -> Any:
    config = fields.from_file(CONFIG)
    fields.choose(config, None, None, None if policy else name, policy)
    own = {"seed": seed, "data.dir": options.data_dir, "runtime.progress": False}
    if name in SEARCHES:
        sizes = SEARCHES[name] | {"child_width": CHILD_WIDTH}
        own |= {f"search.{field}": value for field, value in sizes.items()}
    return jaxaug.run(fields.overridden(config, own), options.workdir / f"{name}-{seed}")


def percent(shares: Any, sign: str = "") -> str:
    mean, radius = statistics.of_mean(list(100 * shares))
    return f"{mean:{sign}.1f} ± {radius:.1f}"


def main(options: argparse.Namespace) -> None:
    results: dict[str, list] = {}
    for seed in range(options.seeds):
        results.setdefault("none", []).append(run(options, "none", seed))
        for name in SEARCHES:
            results.setdefault(name, []).append(run(options, name, seed))
            path = options.workdir / f"random-{name}-{seed}.json"
            random_policy(name, np.random.RandomState(seed)).save(path)
            random = run(options, f"random-{name}", seed, path)
            results.setdefault(f"random {name}", []).append(random)
    scores = {name: np.array([r.test_accuracy for r in runs]) for name, runs in results.items()}
    gains = "Gain on no policy", "Gain on the random policy"
    timing.header("Search", "Images trained", "Test accuracy, %", "Its random policy", *gains)
    timing.row("none", f"{results['none'][0].images_trained:,}", percent(scores["none"]))
    for name in SEARCHES:
        own, random = scores[name], scores[f"random {name}"]
        paired = (percent(own - other, "+") for other in (scores["none"], random))
        timing.row(
            name, f"{results[name][0].images_trained:,}", percent(own), percent(random), *paired
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--data-dir")
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args())
