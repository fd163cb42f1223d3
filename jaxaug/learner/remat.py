"""Rematerialisation for any model: it is traced, and cut into segments where little is live.

The gradient keeps only what passes between segments, and runs each again when it gets there.
With √n segments for n layers, memory grows as √n (Chen et al., arXiv 1604.06174).
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from jaxaug._xla import barrier, from_stored

T = TypeVar("T")
_LAYERS = ("conv_general_dilated", "dot_general", "scan")


def in_segments(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, whose gradient runs each segment again."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    jaxpr, given = traced.jaxpr, [*traced.consts, *jax.tree.leaves(args)]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
    reads = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
    last_read = {var: index for index, read in enumerate(reads) for var in _variables(read)}
    for start, stop in itertools.pairwise(_cuts(jaxpr.eqns, last_read)):
        equations = jaxpr.eqns[start:stop]
        inputs = [var for var in _variables(itertools.chain(*reads[start:stop])) if var in values]
        outputs = [v for e in equations for v in e.outvars if last_read.get(v, 0) >= stop]
        unnamed = jaxpr.debug_info.with_unknown_names()
        segment = core.Jaxpr([], inputs, outputs, equations, jaxpr.effects, unnamed)
        run = _recomputed(core.jaxpr_as_fun(core.ClosedJaxpr(segment, [])))
        values |= zip(outputs, run(*(values[var] for var in inputs)), strict=True)
    results = (var.val if isinstance(var, core.Literal) else values[var] for var in jaxpr.outvars)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _recomputed(segment: Callable[..., Any]) -> Callable[..., Any]:
    """As `jax.checkpoint`, which saves nothing on a CPU: XLA merges its two runs again."""

    def gradient(inputs: Any, cotangents: Any) -> Any:
        return jax.vjp(segment, *inputs)[1](cotangents)

    def backward(inputs: Any, cotangents: Any) -> Any:
        like = jax.custom_derivatives.zero_from_primal(inputs)
        return from_stored(gradient, like, *barrier((inputs, cotangents)))

    run = jax.custom_vjp(segment)
    run.defvjp(lambda *inputs: (segment(*inputs), inputs), backward)
    return run


def _variables(atoms: Iterable[Any]) -> list[core.Var]:
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, core.Var)))


def _cuts(equations: Sequence[core.JaxprEqn], last_read: dict[core.Var, int]) -> list[int]:
    """Segments make about equally many numbers. Each ends where the fewest nearby are live."""
    made, live = np.zeros((2, len(equations) + 1))
    for index, equation in enumerate(equations):
        for var in equation.outvars:
            made[index + 1 :] += (size := math.prod(getattr(var.aval, "shape", ())))
            live[index + 1 : last_read.get(var, 0) + 1] += size
    count = math.ceil(math.sqrt(2 * sum(e.primitive.name in _LAYERS for e in equations)))
    places = count * made / made[-1]
    cuts = {int(np.where(abs(places - n) < 0.3, live, np.inf).argmin()) for n in range(1, count)}
    return sorted({0, *cuts, len(equations)})
