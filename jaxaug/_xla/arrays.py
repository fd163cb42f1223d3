"""Small array operations whose fast form differs between a CPU and an accelerator."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from jaxaug._xla import switch

T = TypeVar("T")


def barrier(arrays: T) -> T:
    """The same arrays, which the compiler may neither merge with their makers nor fold away."""
    return jax.lax.optimization_barrier(arrays) if switch.is_on() else arrays


def gather(rows: Shaped[Array, "R *rest"], index: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`rows[index]`, for indices known to be in range."""
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def paste(array: Array, patch: Array, corner: tuple[int, ...]) -> Array:
    """`array` with a patch at a fixed corner. JAX's own rule for `vmap` would make it a scatter."""

    @jax.custom_batching.custom_vmap
    def pasted(array: Array, patch: Array) -> Array:
        return jax.lax.dynamic_update_slice(array, patch, corner)

    @pasted.def_vmap
    def along_batch(size: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        array, patch = (
            x if own else jax.lax.broadcast(x, [size])
            for x, own in zip(arrays, mapped, strict=True)
        )
        return paste(array, patch, (0, *corner)), True

    return pasted(array, patch)


def from_stored(function: Callable[..., T], like: T, *arrays: Any) -> T:
    """`function(*arrays)`, a result shaped as `like`, with the arrays computed once and stored.

    On a CPU, XLA otherwise fuses them into their reader, which works them out again for every
    pixel without vector instructions. JAX 0.10 drops an `optimization_barrier` before it fuses,
    but nothing fuses into a branch, and the barrier does hide that this one is always taken.
    """
    if not switch.is_on_for_a_cpu():
        return function(*arrays)
    always = jax.lax.optimization_barrier(jnp.int32(1))
    return jax.lax.switch(always, [lambda *_: like, function], *arrays)


def sums_before(counts: Int[Array, "R *rest"]) -> Int[Array, "R *rest"]:
    """For each row, the sum of the rows before it. A CPU runs the short loop as one kernel."""
    if not switch.is_on_for_a_cpu():
        return jnp.cumsum(counts, axis=0) - counts
    return jax.lax.scan(lambda total, row: (total + row, total), counts[0] * 0, counts)[1]


def rank(edges: Int[Array, " K"], points: Int[Array, "..."]) -> Int[Array, "..."]:
    """How many of the sorted edges are at or below each point."""
    method = "scan" if switch.is_on_for_a_cpu() and len(edges) > 32 else "compare_all"
    return jnp.searchsorted(edges, points, side="right", method=method)
