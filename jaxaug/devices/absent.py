"""The seam through which a run's programs are compiled for accelerators that are not there.

Inside `standing_in`, each CPU device stands for one of them. `hardware` describes them, so a run
takes the settings and the forms that it would take there. The host's side runs as ever. Each
`program` that it calls is lowered for the accelerators and kept, and is not run.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxaug.errors import InputError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Target:
    """An accelerator, in the words of JAX's devices."""

    device_kind: str
    platform: str
    """Either "cuda" or "tpu"."""
    memory: int
    compute_capability: str = ""
    devices: Sequence[Any] = ()
    """From `jax.experimental.topologies`. Without them, programs can only be lowered."""


_standing: tuple[Target, list[jax.stages.Lowered]] | None = None


def target() -> Target | None:
    """What the CPU stands in for, if anything. Nothing can be timed on it."""
    return _standing[0] if _standing else None


@contextlib.contextmanager
def standing_in(absent: Target) -> Iterator[list[jax.stages.Lowered]]:
    """Gives a list that gains each program called. Their results are ones, of the right shapes."""
    global _standing
    if jax.default_backend() != "cpu" or len(absent.devices) not in (0, jax.device_count()):
        raise InputError(
            f"Standing in for a {absent.device_kind} needs a CPU device for each: set "
            "JAX_PLATFORMS=cpu and JAX_NUM_CPU_DEVICES."
        )
    before, _standing = _standing, (absent, [])
    jax.clear_caches()  # What is traced has the forms of one kind of device in it.
    try:
        yield _standing[1]
    finally:
        _standing = before
        jax.clear_caches()


def program(function: Callable[..., T], static_argnums: tuple[int, ...] = ()) -> Callable[..., T]:
    """`jax.jit`, for a function that runs the model or the ops when the host calls it."""
    jitted = jax.jit(function, static_argnums=static_argnums)

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        if not _standing or any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments)):
            return jitted(*arguments)
        absent, kept = _standing
        moved = functools.partial(_moved, _mesh_for(absent, arguments))
        own = [
            x if n in static_argnums else jax.tree.map(moved, x) for n, x in enumerate(arguments)
        ]
        kept.append(jitted.trace(*own).lower(lowering_platforms=(absent.platform,)))
        return jax.tree.map(lambda x: jax.device_put(np.ones(x.shape, x.dtype)), kept[-1].out_info)

    return call


def for_compiling(mesh: Mesh) -> Mesh | AbstractMesh:
    """The mesh as compiled code should name it: without its devices, if they are stand-ins."""
    return mesh.abstract_mesh if _standing else mesh


def _mesh_for(absent: Target, arguments: Any) -> Mesh:
    """The mesh that the arguments are on, with each stand-in replaced."""
    shardings = (getattr(x, "sharding", None) for x in jax.tree.leaves(arguments))
    meshes = (own.mesh for own in shardings if isinstance(own, NamedSharding))
    mesh: Any = next(meshes, Mesh(jax.devices()[:1], "device"))
    devices = np.array(absent.devices or jax.devices())
    return Mesh(devices[mesh.device_ids], mesh.axis_names, mesh.axis_types)


def _moved(mesh: Mesh, array: Any) -> jax.ShapeDtypeStruct:
    spec = getattr(getattr(array, "sharding", None), "spec", PartitionSpec())
    like, sharding = jax.typeof(array), NamedSharding(mesh, spec)
    return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding, weak_type=like.weak_type)
