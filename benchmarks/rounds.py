"""Times rounds of OHL on 32 px images.

python benchmarks/rounds.py overhead    # beside a bare jitted step
python benchmarks/rounds.py memory      # the round's scratch memory, by N and I
python benchmarks/rounds.py placements  # in sequence and vmapped
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
import timing
from flax import linen

import jaxaug
from jaxaug.config import fields
from jaxaug.ohl.paper import ohl_round
from jaxaug.search import Ohl, Task
from jaxaug.training.job import Job

jaxaug.setup(compilation_cache=False)  # As `jaxaug.run` does.
ON_CPU = jax.default_backend() == "cpu"


class UsersNet(linen.Module):
    """A net as a user might write it: Linen, biases, pooling, batch statistics and dropout."""

    num_classes: int

    @linen.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for features in (16, 32, 64):
            x = linen.BatchNorm(not train)(linen.Conv(features, (3, 3))(x))
            x = linen.avg_pool(linen.relu(x), (2, 2), (2, 2))
        x = linen.Dropout(0.1, deterministic=not train)(x.reshape(len(x), -1))
        return linen.Dense(self.num_classes)(x)


jaxaug.models.register("users_net", UsersNet)


@functools.cache
def dataset(train: int, val: int, side: int = 32) -> jaxaug.data.Dataset:
    return jaxaug.data.from_arrays(*itertools.chain(*timing.labelled(side, train, val, 10)))


def job_for(shape: timing.Round, search: str = "ohl", **overrides: Any) -> Job:
    config = jaxaug.make_config(dataset(*shape.sizes, shape.side), shape.model, search)
    settings = {"data.pad": 4, "data.flip": True, "data.cutout": 16, "train.learning_rate": 0.05}
    settings |= {"train.batch_size": shape.batch, "train.steps_per_round": shape.steps}
    if search == "ohl":
        settings |= {"search.num_replicas": shape.replicas, "search.space": "ohl"}
    return Job(fields.check(fields.overridden(config, settings | overrides)), None)


def search_for(options: argparse.Namespace, model: str, **overrides: Any) -> tuple[Task, Any]:
    job = job_for(timing.Round(model, options.replicas, options.batch, options.steps), **overrides)
    return job.task, job.search


def whole_round(search: Ohl) -> Callable[[], object]:
    state = search.init()
    return lambda: jax.block_until_ready(search.step(state, 0))


def bare_steps(task: Task, steps: int) -> Callable[[], object]:
    """The step that a user would jit by hand: no augmentation, no loop and none of our learner."""
    model, optimizer = task.learner.model, optax.sgd(0.05, 0.9, nesterov=True)
    inputs = jax.device_put(task.train.images[: task.batch_size] / np.float32(255))
    labels, key = jax.device_put(task.train.labels[: task.batch_size]), jax.random.key(0)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: Any, inputs: jax.Array, labels: jax.Array, key: jax.Array) -> Any:
        weights, momentum = state

        def loss(params: Any) -> Any:
            logits, stats = model.apply(weights._replace(params=params), inputs, key)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), stats

        grads, stats = jax.grad(loss, has_aux=True)(weights.params)
        updates, momentum = optimizer.update(grads, momentum)
        return type(weights)(optax.apply_updates(weights.params, updates), stats), momentum

    weights = task.learner.init(key).weights
    state = [(weights, optimizer.init(weights.params))]

    def run() -> None:
        for _ in range(steps):
            state[0] = step(state[0], inputs, labels, key)
        jax.block_until_ready(state)

    return run


def overhead(options: argparse.Namespace) -> None:
    timing.header(
        "Model", "Bare step, images/s", "OHL, validation apart", "Ratio", "With validation"
    )
    images = options.replicas * options.steps * options.batch
    for model in options.models:
        task, search = search_for(options, model)
        population, val = search.runner.population, search.runner.chunks(0)[1]
        weights = population.placement.fork(search.init().shared.weights)
        work = {
            "bare": bare_steps(task, options.steps),
            "round": whole_round(search),
            "val": lambda p=population, w=weights, v=val: jax.block_until_ready(p.evaluate(w, v)),
        }
        seconds = timing.side_by_side(work, options.repeats)
        bare = images / options.replicas / seconds["bare"]
        trained = images / (seconds["round"] - seconds["val"])
        timing.row(model, bare, trained, trained / bare, images / seconds["round"])


def memory(options: argparse.Namespace) -> None:
    timing.header("Model", "N", "I", "One training state, MB", "Scratch of a round, MB")
    for model in options.models:
        for count, steps in ((2, 2), (2, options.steps), (10, options.steps)):
            sizes = {"search.num_replicas": count, "train.steps_per_round": steps}
            sizes |= {"runtime.placement": "sequence"}
            _, search = search_for(options, model, **sizes)
            state, runner = search.init(), search.runner
            program = jax.jit(ohl_round).lower(
                runner.population, search.settings, state, *runner.chunks(0)
            )
            scratch = program.compile().memory_analysis().temp_size_in_bytes
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(state.shared))
            timing.row(model, count, steps, size / 1e6, scratch / 1e6)


def placements(options: argparse.Namespace) -> None:
    names = ["sequence", "vmap"] + ["shard"] * (jax.device_count() > 1)
    timing.header("Model", "N", *(f"{name}, images/s" for name in names), "First round of each, s")
    for model in options.models:
        work, first = {}, []
        for name in names:
            start = time.perf_counter()
            work[name] = whole_round(search_for(options, model, **{"runtime.placement": name})[1])
            work[name]()
            first.append(f"{time.perf_counter() - start:.0f}")
        seconds = timing.side_by_side(work, options.repeats).values()
        images = options.replicas * options.steps * options.batch
        timing.row(model, options.replicas, *timing.rates(images, seconds), ", ".join(first))


TABLES = {table.__name__: table for table in (overhead, memory, placements)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--models", nargs="+", default=["small"])
    parser.add_argument("--replicas", type=int, default=4 if ON_CPU else 8)
    parser.add_argument("--batch", type=int, default=128 if ON_CPU else 256)
    parser.add_argument("--steps", type=int, default=9 if ON_CPU else 175)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    timing.describe_machine("flax")
    for table in arguments.tables:
        TABLES[table](arguments)
