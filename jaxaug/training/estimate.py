"""A run's exact cost in images, and rough estimates of its time and memory."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxaug import policies
from jaxaug._xla.convolutions import winograd
from jaxaug.devices import hardware
from jaxaug.learner import Learner, Optimization
from jaxaug.models import Model
from jaxaug.rundir.result import ITERATION
from jaxaug.search import Workload
from jaxaug.training.job import Job

# A step's time is its arithmetic at a share of a matrix product's rate, plus its traffic in memory:
# each layer's output, and the whole training state, are written or read about so many times.
_SHARE_OF_PEAK = 0.75
_PASSES_OVER_ACTIVATIONS, _PASSES_OVER_STATE = 14, 4
_PASSES_OVER_STATE_ON_A_CPU = 16  # It also rearranges every filter, for each kind of convolution.
_KEPT_COPIES = 3


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The counts are exact. `seconds`, which leaves out compiling, and `memory` are rough."""

    search_images: int
    retraining_images: int
    images_scored: int
    seconds: float
    memory: int
    """Bytes on the busiest device."""
    runs: int = 1

    @property
    def images_trained(self) -> int:
        return self.search_images + self.retraining_images

    @property
    def iterations_at_1024(self) -> float:
        return self.images_trained / ITERATION

    def __repr__(self) -> str:
        return str(self)

    def __add__(self, other: "Estimate") -> "Estimate":
        """One run after the other."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return Estimate(**sums | {"memory": max(self.memory, other.memory)})

    def __str__(self) -> str:
        parts = {"Search": self.search_images, "Retraining": self.retraining_images}
        rows = (parts if self.retraining_images else {}) | {"In all": self.images_trained}
        lines = [
            f"{name + ':':<12}{images:>16,} images trained, "
            f"{images / ITERATION:>12,.0f} iterations at batch {ITERATION:,}"
            for name, images in rows.items()
        ]
        devices = hardware.describe_devices()
        return "\n".join(
            [
                *[f"{self.runs:,} runs are left to finish."] * (self.runs != 1),
                *lines,
                f"{'Scoring:':<12}{self.images_scored:>16,} images",
                f"Roughly {_duration(self.seconds)} after compiling, and {_size(self.memory)}, "
                f"on {len(devices)} × {devices[0]}.",
            ]
        )


def of_job(job: Job) -> Estimate:
    job.check()
    searching, retraining = job.images_to_train()
    total = _priced(job.workload, searching)
    if retraining:
        final = _priced(job.retraining(policies.none()).workload, retraining)
        total += dataclasses.replace(final, search_images=0, retraining_images=retraining, runs=0)
    return total


def _priced(workload: Workload, trained: int) -> Estimate:
    task, count = workload.task, workload.replicas
    model, shape = task.learner.model, task.train.images.shape[1:]
    placement, state_bytes = task.place(count), _state_bytes(task.learner)
    forward = forward_pass(model, shape, -(-task.part_size // placement.split))
    flops, bandwidth = _device_rates(task.architecture.dtype)

    def seconds_for(arithmetic: float, traffic: float) -> float:
        return arithmetic / (_SHARE_OF_PEAK * flops) + traffic / bandwidth

    arithmetic = forward.flops - (0 if hardware.on_accelerator() else forward.saved)
    passes = 1 if model.trained else 3  # A frozen backbone has no backward pass.
    each_pass = seconds_for(arithmetic, _PASSES_OVER_ACTIVATIONS / 3 * forward.bytes)
    over_state = _PASSES_OVER_STATE if hardware.on_accelerator() else _PASSES_OVER_STATE_ON_A_CPU
    each_update = seconds_for(
        _update_flops(model, task.learner.optimization), over_state * state_bytes
    )
    # A replica's devices share its images, but each of them makes every update.
    seconds = (passes * trained + workload.images_scored) * each_pass / placement.split
    seconds += trained / task.batch_size * each_update
    in_turn = -(-count // placement.groups)
    # The rates are those of one accelerator, or of all of a CPU's cores.
    seconds *= in_turn / count * (1 if hardware.on_accelerator() else len(placement.devices))

    pixels = (len(task.train) + len(task.val or ())) * math.prod(shape)
    at_once = in_turn if placement.vmapped else 1
    activations = _KEPT_COPIES * forward.bytes * task.part_size * at_once / placement.split
    states = (2 * in_turn + 3) * state_bytes
    memory = states + activations + (0 if task.streams else pixels)
    return Estimate(trained, 0, workload.images_scored, seconds, int(memory))


class _Pass(NamedTuple):
    flops: float
    bytes: float
    saved: float
    """The part of `flops` that Winograd's method spares a CPU."""


@functools.cache
def forward_pass(model: Model, shape: tuple[int, ...], batch: int) -> _Pass:
    """The arithmetic and the outputs of the convolutions and matrix products, for one image.

    In a small `batch`, Winograd's method spares less.
    """
    weights = model.shapes()
    images = jax.ShapeDtypeStruct((2, *shape), jnp.float32)
    layers = list(_layers(jax.make_jaxpr(model.apply)(weights, images, None).jaxpr, batch))
    return _Pass(*(sum(layer[field] for layer in layers) / 2 for field in range(3)))


def _layers(jaxpr: core.Jaxpr, batch: int, times: int = 1) -> Iterator[_Pass]:
    for equation in jaxpr.eqns:
        for inner in core.jaxprs_in_params(equation.params):
            yield from _layers(inner, batch, times * equation.params.get("length", 1))
        if (name := equation.primitive.name) in ("conv_general_dilated", "dot_general"):
            kernel: Any = equation.invars[1].aval
            output: Any = equation.outvars[0].aval
            axes = equation.params["dimension_numbers"]
            summed = axes[0][1] if name == "dot_general" else axes.rhs_spec[1:]
            terms = math.prod(kernel.shape[axis] for axis in summed)
            size = times * output.size
            flops, cost = 2 * terms * size, 1.0
            if kernel.shape[:-2] == (3, 3) and equation.params.get("window_strides") == (1, 1):
                cost = min(1, winograd.cost(kernel.shape[2], (batch, *output.shape[1:])))
            yield _Pass(flops, size * output.dtype.itemsize, (1 - cost) * flops)


@functools.cache
def _update_flops(model: Model, optimization: Optimization) -> float:
    """The optimiser's matrix products, such as Muon's."""

    def update(params: Any) -> Any:
        optimizer = optimization.optimizer(jnp.int32(0))
        return optimizer.update(params, optimizer.init(params), params, value=1.0)

    traced = jax.make_jaxpr(update)(model.shapes().params)
    return sum(layer.flops for layer in _layers(traced.jaxpr, 1))


def _state_bytes(learner: Learner) -> int:
    state = jax.eval_shape(lambda: learner.init(jax.random.key(0)))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))


@functools.cache
def _device_rates(dtype: str) -> tuple[float, float]:
    """Operations a second in a matrix product, and bytes a second in a sum."""
    side, count = (8192, 1 << 27) if hardware.on_accelerator() else (1024, 1 << 22)
    matrix, vector = jnp.ones((side, side), dtype), jnp.ones(count)
    product, total = _fastest(lambda: matrix @ matrix), _fastest(lambda: vector + vector)
    return 2 * side**3 / product, 2 * vector.nbytes / total


def _fastest(work: Callable[[], jax.Array]) -> float:
    times = []
    for _ in range(6):
        began = time.perf_counter()
        work().block_until_ready()
        times.append(time.perf_counter() - began)
    return min(times)


def _size(size: int) -> str:
    name, unit = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{float(f'{size / unit:.2g}'):,g} {name}"


def _duration(seconds: float) -> str:
    units = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"
