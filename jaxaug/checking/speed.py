"""Times real rounds of the default model, on images of CIFAR-10's size and with its recipe."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import jaxaug
from jaxaug.checking.findings import Finding
from jaxaug.checking.samples import photographs
from jaxaug.config import fields
from jaxaug.data.feed import Chunk
from jaxaug.data.shares import gather
from jaxaug.devices import choosing, hardware
from jaxaug.devices.replicas import by_batch
from jaxaug.policies import Policy
from jaxaug.search.population import Population
from jaxaug.training.job import Job

REPLICAS = 8
ON_A_CPU, ON_AN_ACCELERATOR = (128, 8, 2), (1024, 16, 16)
"""The batch, and the steps of a plain round and of OHL's: enough to outweigh starting one."""
_EPOCH = 45_000  # CIFAR-10's training images, less the ninth as many that score the replicas.
_TURN_SECONDS = 0.2


def check() -> Iterator[Finding]:
    batch, steps, ohl_steps = ON_AN_ACCELERATOR if hardware.on_accelerator() else ON_A_CPU
    plain = job_for("none", batch, steps, {"policy.name": "uniform"})
    model = plain.settings.model
    what = f"{model.name} of width {model.width} in {model.dtype}, batch {batch}"
    seconds = _timed({"round": _round(plain), "augmenting": _augmenting(plain)})
    rate, share = batch * steps / seconds["round"], seconds["augmenting"] / seconds["round"]
    yield Finding("Speed", f"{rate:,.0f} images/s at 32 px: {what}")
    yield Finding("Augmentation", f"{share:.1%} of a step: crop, flip, two ops and Cutout")

    ohl = job_for("ohl", batch, ohl_steps, {"search.num_replicas": REPLICAS, "search.space": "ohl"})
    of_each = batch * ohl_steps / _timed({"ohl": _round(ohl)})["ohl"]
    yield Finding(
        f"OHL, N = {REPLICAS}",
        f"{REPLICAS * of_each:,.0f} images/s, {rate / of_each:.1f} times the time of plain "
        f"training: {_EPOCH / of_each:,.1f} s for an epoch of CIFAR-10",
    )


def job_for(search: str, batch: int, steps: int, own: dict[str, Any]) -> Job:
    """A job whose round is one epoch. The labels mean nothing."""
    config = jaxaug.make_config(_dataset(batch * steps), search=search)
    recipe = {"data.pad": 4, "data.flip": True, "data.cutout": 16, "runtime.progress": False}
    recipe |= {"train.batch_size": batch, "train.steps_per_round": steps}
    return Job(fields.check(fields.overridden(config, recipe | own)), None)


def _dataset(train: int) -> jaxaug.data.Dataset:
    ends = np.cumsum([train, max(10, train // 9), 10])
    images, labels = photographs(ends[-1], 32), np.arange(ends[-1]) % 10
    splits = zip(np.split(images, ends[:-1]), np.split(labels, ends[:-1]), strict=True)
    return jaxaug.data.from_arrays(*(array for split in splits for array in split))


def _timed(work: dict[str, choosing.Work]) -> dict[str, float]:
    return choosing.seconds(work, _TURN_SECONDS)


def _round(job: Job) -> choosing.Work:
    """The first round, compiled."""
    work = functools.partial(job.search.step, job.search.init(), 0)
    _, metrics = work()
    if metrics["diverged"]:
        raise FloatingPointError(f"The first round diverged in {job.settings.model.dtype}.")
    return work


def _augmenting(job: Job) -> choosing.Work:
    """The same round without its model. The difference of two rounds would be lost in noise."""
    runner: Any = job.search.runner  # type: ignore[attr-defined]
    chunk = next(iter(runner.chunks(0)[0]))
    work = functools.partial(_inputs, runner.population, job.task.policy, chunk)
    jax.block_until_ready(work())
    return work


@jax.jit
def _inputs(population: Population, policy: Policy, chunk: Chunk) -> Array:
    def of_replica(shared: tuple[Population, Policy, Chunk], replica: Array) -> Array:
        population, policy, chunk = shared

        def of_step(step: Array) -> Array:
            plan, _ = population.plan(policy, replica, step, chunk.batch_shape)
            images = gather(chunk.images, by_batch(chunk.batches[step]))
            key = jax.random.fold_in(population.key, step)
            return population.learner.preprocess.for_training(key, images, plan, step)

        return jax.lax.map(of_step, jnp.arange(len(chunk.batches)))

    return population.placement.map(of_replica, (population, policy, chunk), jnp.arange(1))
