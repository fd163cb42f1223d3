"""Times replicas in turn against all at once, for `runtime.placement="auto"` on an accelerator."""

import dataclasses
import functools

import jax
import numpy as np

from jaxaug import policies
from jaxaug.data.feed import Chunk
from jaxaug.devices import choosing
from jaxaug.devices.replicas import Placement
from jaxaug.learner import Learner, Scoring, TrainState
from jaxaug.search.population import Population, Trained

_STEPS = 4
_MOST_PARAMETERS = 20_000_000  # A larger model fills a device alone, and is slow to compile.
_MOST_MEMORY = 0.4  # Of the device's. A round also holds the data, and scores the replicas.


def faster(placement: Placement, learner: Learner, model: str, batch: tuple[int, ...]) -> Placement:
    """`placement`, with the replicas of each device in turn or vmapped, whichever trains faster.

    Args:
        placement: What the fixed rule chose. Only `vmapped` may change.
        learner: What the replicas train with.
        model: The model's name and precision.
        batch: The shape of a batch of images.
    """
    each, optimization = -(-placement.count // placement.groups), learner.optimization
    if each == 1 or placement.split > 1 or learner.model.parameters > _MOST_PARAMETERS:
        return placement
    optimizer = optimization.name if isinstance(optimization.name, str) else "own optimiser"
    question = (
        f"placement of {each} × {model}, {learner.model.parameters} parameters"
        f"{', frozen' * bool(learner.model.trained)}{', remat' * optimization.remat}, {optimizer}, "
        f"at {batch} in {optimization.parts} part(s)"
    )
    trials = {
        name: functools.partial(_trial, learner, each, name == "vmap", batch)
        for name in ("sequence", "vmap")
    }
    choice = choosing.fastest(question, trials, "vmap" if placement.vmapped else "sequence")
    return dataclasses.replace(placement, vmapped=choice == "vmap")


def _trial(learner: Learner, count: int, vmapped: bool, batch: tuple[int, ...]) -> choosing.Work:
    """A few steps of one device's replicas, on noise."""
    device, rng = jax.local_devices()[0], np.random.default_rng(0)
    placement = Placement(count, (device,), vmapped, sharded=False)
    population = Population(learner, jax.random.key(0), placement, Scoring(), 0)
    rows = np.arange(batch[0], dtype=np.int32)
    arrays = rng.integers(0, 256, batch, np.uint8), rows % learner.model.num_classes
    chunk = Chunk(*jax.device_put((*arrays, np.tile(rows, (_STEPS, 1)))))

    def steps(population: Population, state: TrainState, chunk: Chunk) -> Trained:
        return population.train(placement.fork(state), policies.none(), [chunk])

    arguments = population, population.init(), chunk
    compiled = jax.jit(steps).lower(*arguments).compile()
    if vmapped and _is_too_large(compiled, device):
        raise MemoryError("The replicas would leave the rest of a round too little memory.")
    return functools.partial(compiled, *arguments)


def _is_too_large(compiled: jax.stages.Compiled, device: jax.Device) -> bool:
    limit, needs = (device.memory_stats() or {}).get("bytes_limit"), compiled.memory_analysis()
    if not (limit and needs):
        return False
    return needs.temp_size_in_bytes + needs.output_size_in_bytes > _MOST_MEMORY * limit
