"""Restates the convolutions of a traced step in the forms that a CPU runs fast.

XLA moves a convolution to the layout of its fast kernel only outside loops, so inside `lax.scan`
a gradient runs about 100 times slower (jax issue 12868). Rewriting the traced step mends that for
any model, a user's own included. `forms.py` says what takes a convolution's place.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array

from jaxaug._xla import switch
from jaxaug._xla.convolutions.forms import channels_last

T = TypeVar("T")


def with_fast_convolutions(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`. Differentiate inside `function`, so that the gradients are rewritten."""
    if not switch.is_on_for_a_cpu():
        return function(*args)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    results = core.jaxpr_as_fun(_rewritten(traced))(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewritten(value: Any) -> Any:
    """Rewrites a jaxpr, or the jaxprs in an equation's parameter."""
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewritten_equation(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return tuple(map(_rewritten, value)) if type(value) is tuple else value


def _rewritten_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive is not lax.conv_general_dilated_p:
        return equation.replace(params={k: _rewritten(v) for k, v in equation.params.items()})
    operands = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]  # type: ignore[attr-defined]
    [call] = jax.make_jaxpr(_replacement(tuple(equation.params.items())))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


@functools.cache
def _replacement(parameters: tuple[tuple[str, Any], ...]) -> Callable[[Array, Array], Array]:
    # Under vmap, replicas take turns: XLA's grouped convolution is several times slower.
    fast = jax.custom_batching.sequential_vmap(functools.partial(_convolve, dict(parameters)))
    # That has no gradient, so a rewritten step that is differentiated again uses the plain form.
    plain = functools.partial(lax.conv_general_dilated_p.bind, **dict(parameters))
    convolve = jax.custom_jvp(lambda lhs, rhs: fast(lhs, rhs))
    convolve.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return jax.jit(convolve)


def _convolve(parameters: dict[str, Any], lhs: Array, rhs: Array) -> Array:
    lhs_spec, rhs_spec, out_spec = parameters["dimension_numbers"]
    lhs = lhs.transpose(lhs_spec[0], *lhs_spec[2:], lhs_spec[1])
    rhs = rhs.transpose(*rhs_spec[2:], rhs_spec[1], rhs_spec[0])
    result = channels_last(parameters, lhs, rhs)
    axes = (out_spec[0], *out_spec[2:], out_spec[1])
    return jnp.moveaxis(result, tuple(range(result.ndim)), axes)
