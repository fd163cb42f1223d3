"""Times the searches, and the dry run's estimate, on 4,000 images of 32 px.

python benchmarks/searches.py children    # a round of each search beside plain training
python benchmarks/searches.py trials      # Fast AutoAugment's trials beside plain evaluation
python benchmarks/searches.py estimators  # OHL's estimators beside plain training
python benchmarks/searches.py estimate    # the dry run's time and memory beside the real ones
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import timing
from rounds import dataset, whole_round

import jaxaug
from jaxaug.config import fields
from jaxaug.ohl.paper import ohl_round
from jaxaug.training import estimate as estimates
from jaxaug.training.job import Job


def job_for(search: str, model: str, **overrides: Any) -> Job:
    config = jaxaug.make_config(dataset(4000, 500), model, search)
    settings = {"data.pad": 4, "data.flip": True, "data.cutout": 16, "train.batch_size": 128}
    for path, value in (settings | {"train.epochs": 3} | overrides).items():
        fields.override(config, path, value)
    return Job(fields.check(config), None)


def children(options: argparse.Namespace) -> None:
    """Whole rounds: proposing, three epochs for each child, validation and the update."""
    timing.header("Model", "Search", "Images/s", "÷ plain training")
    count = {"search.num_replicas": options.replicas}
    for model in options.models:
        jobs = {"none": job_for("none", model, **{"train.steps_per_round": 93})}
        jobs |= {
            name: job_for(name, model, **count) for name in ("autoaugment", "randaugment", "pba")
        }
        work = {name: whole_round(job.search) for name, job in jobs.items()}
        seconds = timing.side_by_side(work, options.repeats)
        rates = {name: job.search.images_trained(1) / seconds[name] for name, job in jobs.items()}
        for name, rate in rates.items():
            timing.row(model, name, rate, rate / rates["none"])


def trials(options: argparse.Namespace) -> None:
    """Trials from the 100th of 200 on, with TPE's time, beside one model on plain images."""
    timing.header("Model", "Folds", "Plain evaluation, images/s", "Trials", "Ratio")
    for model, folds in itertools.product(options.models, (4, 5)):
        plain = job_for("none", model).search.runner
        weights = plain.placement.fork(plain.population.init().weights)
        search = job_for("fast_autoaugment", model, **{"search.folds": folds}).search
        work = {
            "plain": lambda r=plain, w=weights: jax.block_until_ready(
                r.population.evaluate(w, r.train.evaluation())
            ),
            "trials": _next_trial(search),
        }
        seconds = timing.side_by_side(work, 3 * options.repeats)
        rates = 4000 / seconds["plain"], folds * 1600 / seconds["trials"]
        timing.row(model, folds, *rates, rates[1] / rates[0])


def _next_trial(search: Any) -> Callable[[], None]:
    state, rng = search.init(), np.random.default_rng(0)
    state.points[:], state.rewards[:] = (
        rng.random(state.points.shape),
        rng.random(state.rewards.shape),
    )
    state.points[..., ::3] = rng.integers(16, size=state.points[..., ::3].shape)
    states, indices = [state], itertools.count(search.rounds - 100)

    def trial() -> None:
        states[0] = search.step(states[0], next(indices))[0]

    return trial


def estimators(options: argparse.Namespace) -> None:
    """Each has the rounds that it would choose for 20 epochs, with their validation."""
    timing.header("Model", "Search", "Seconds an epoch", "÷ plain training")
    long = {"train.epochs": 20, "train.batch_size": 64}
    for model in options.models:
        jobs = {
            "TrivialAugment": job_for("none", model, **long, **{"policy.name": "trivial_augment"}),
            "per_image": job_for("ohl", model, **long, **{"search.estimator": "per_image"}),
            "reinforce, N = 8": job_for("ohl", model, **long),
        }
        work = {name: whole_round(job.search) for name, job in jobs.items()}
        seconds = timing.side_by_side(work, 2 * options.repeats, least_seconds=1)
        each = {name: seconds[name] * 62 / job.task.steps_per_round for name, job in jobs.items()}
        for name, epoch in each.items():
            timing.row(model, name, epoch, epoch / each["TrivialAugment"])


def estimate(options: argparse.Namespace) -> None:
    timing.header("Model", "Estimated s", "Measured s", "Estimated MB", "Compiled program's MB")
    for model in options.models:
        sizes = {"search.num_replicas": 2, "train.epochs": 4 / 31, "train.steps_per_round": 4}
        job = job_for("ohl", model, **sizes)
        expected, search = estimates.of_job(job), job.search
        [seconds] = timing.side_by_side({"round": whole_round(search)}, options.repeats).values()
        arguments = (
            search.runner.population,
            search.settings,
            search.init(),
            *search.runner.chunks(0),
        )
        used = jax.jit(ohl_round).lower(*arguments).compile().memory_analysis()
        size = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
        timing.row(model, expected.seconds, seconds, expected.memory / 1e6, size / 1e6)


TABLES = {table.__name__: table for table in (children, trials, estimators, estimate)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--models", nargs="+", default=["small"])
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    timing.describe_machine("optuna")
    for table in arguments.tables:
        TABLES[table](arguments)
