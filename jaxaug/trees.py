"""Helpers for pytrees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree


def static(default: Any = dataclasses.MISSING) -> Any:
    """Marks a dataclass field as part of the compiled program. Every other field is a value."""
    return dataclasses.field(default=default, metadata={"static": True})


def by_path(tree: PyTree) -> dict[str, Any]:
    """The leaves, named like "block/conv/kernel"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_paths(leaves: Any, like: PyTree) -> PyTree:
    """Undoes `by_path`."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[path] for path in by_path(like)])


def all_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def accumulated(total: PyTree | None, term: PyTree) -> PyTree:
    """A sum over chunks. It waits for the total so far, or streamed chunks would queue up."""
    return term if total is None else jax.tree.map(jnp.add, jax.block_until_ready(total), term)
