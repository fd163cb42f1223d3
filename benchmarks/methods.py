"""Runs each search on reduced CIFAR-10 at a laptop's scale, beside a random policy of its kind.

python benchmarks/methods.py runs/methods --data-dir DIR

Starting it again resumes it. A random policy is what the search's export gives with no rewards.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import timing

import jaxaug
from jaxaug import policies, spaces
from jaxaug.config import fields
from jaxaug.search import autoaugment, pba, sub_policies
from jaxaug.search.optimizers import evolution

FINAL = {"model.width": 16, "train.epochs": 30, "train.batch_size": 128, "data.val_size": 1000}
FINAL |= {"train.learning_rate": 0.2, "data.cutout": 0, "runtime.progress": False}
SEARCHES: dict[str, dict[str, Any]] = {
    "autoaugment": {"trials": 32, "num_replicas": 4, "child_images": 2000, "child_epochs": 10},
    "fast_autoaugment": {"folds": 4, "repeats": 1, "trials": 50, "keep": 5, "child_epochs": 20},
    "pba": {"num_replicas": 8, "child_images": 2000, "child_epochs": 20, "interval_epochs": 2},
    "randaugment": {"num_ops": (1, 2), "magnitudes": (2, 9, 16), "child_epochs": 15},
}


def random_policy(name: str, rng: np.random.RandomState) -> policies.Policy | policies.Schedule:
    if name == "randaugment":
        grid = SEARCHES[name]
        return policies.rand_augment(*(int(rng.choice(grid[k])) for k in ("num_ops", "magnitudes")))
    if name == "pba":
        genes = [np.zeros((30, 2), int)]
        for _ in range(9):  # A lineage is replaced, and so explores, in about a quarter of rounds.
            moved = rng.random() < 0.25
            genes.append(evolution.explore(rng, genes[-1], pba.SIZES) if moved else genes[-1])
        return pba.schedule(spaces.get("pba"), np.array(genes), [(i + 1) / 10 for i in range(10)])
    if name == "autoaugment":
        points = autoaugment.points(rng.randint(autoaugment.sizes(16), size=(5, 30)))
    else:
        points = rng.random((20, 30)) * np.resize([16, 1, 1], 30)
    return sub_policies.concatenated(spaces.get("autoaugment_search"), points)


def run(options: argparse.Namespace, name: str, seed: int, **choices: Any) -> Any:
    config = jaxaug.make_config("reduced_cifar10", "small", **choices)
    own = {f"search.{field}": value for field, value in SEARCHES.get(name, {}).items()}
    for path, value in (FINAL | own | {"seed": seed, "data.dir": options.data_dir}).items():
        fields.override(config, path, value)
    return jaxaug.run(config, options.workdir / f"{name}-{seed}")


def main(options: argparse.Namespace) -> None:
    results: dict[str, list] = {}
    for seed in range(options.seeds):
        results.setdefault("none", []).append(run(options, "none", seed, search="none"))
        for name in SEARCHES:
            results.setdefault(name, []).append(run(options, name, seed, search=name))
            path = options.workdir / f"random-{name}-{seed}.json"
            random_policy(name, np.random.RandomState(seed)).save(path)
            results.setdefault(f"random {name}", []).append(
                run(options, f"random-{name}", seed, policy=path)
            )
    timing.header("Policy", "Images trained", "Test accuracy by seed, %", "Mean")
    for name, runs in results.items():
        scores = [100 * result.test_accuracy for result in runs]
        each = ", ".join(f"{score:.1f}" for score in scores)
        timing.row(name, f"{runs[0].images_trained:,}", each, f"{np.mean(scores):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--data-dir")
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args())
