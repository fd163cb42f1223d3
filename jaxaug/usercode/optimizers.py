"""Fits any Optax transformation of a user's into a run."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxaug.errors import InputError


def with_plain_state(inner: Any) -> optax.GradientTransformationExtraArgs:
    """The same transformation, with any random key in its state held as integers.

    A state is summed over replicas and written to disk, and a key allows neither.
    """
    if not (hasattr(inner, "init") and hasattr(inner, "update")):
        raise InputError(f"An optimiser is an Optax transformation, got {type(inner).__name__}.")
    inner = optax.with_extra_args_support(inner)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        state = jax.tree.map(
            lambda x, like: jax.random.wrap_key_data(x) if _is_key(like) else x,
            state,
            jax.eval_shape(inner.init, params),
        )
        updates, state = inner.update(grads, state, params, **extra)
        return updates, plain(state)

    return optax.GradientTransformationExtraArgs(lambda params: plain(inner.init(params)), update)


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
