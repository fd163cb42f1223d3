"""Where replicas run. This is the one module that knows about devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from jaxaug import files

T = TypeVar("T")
PlacementName = Literal["auto", "sequence", "vmap", "shard"]
Update = Callable[[Any, Any], tuple[Any, Any]]

_AXIS = "replicas"


@dataclasses.dataclass(frozen=True)
class Placement:
    """N replicas spread over some devices, each of which runs its share in turn or vmapped."""

    count: int
    devices: tuple[Any, ...]
    vmapped: bool
    sharded: bool

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    def put(self, tree: T) -> T:
        """Copies arrays to every device."""
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def everywhere(self, tree: T) -> T:
        """`put` for compiled code. A round that ends with it can take its own result unchanged."""
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self._mesh, PartitionSpec()))

    def fork(self, tree: T) -> T:
        """N copies, along a new leading axis."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.count, *jnp.shape(x))), tree)

    def update(self, function: Update, states: T, inputs: Any) -> tuple[T, Any]:
        """Calls `function(state, input) -> (state, output)` for each of the N replicas."""
        local = jax.vmap(function) if self.vmapped else _in_sequence(function)
        if not self.sharded:
            return local(states, inputs)
        spare = -self.count % len(self.devices)  # Copies of the last replica fill the last device.

        def pad(x: Array) -> Array:
            return jnp.concatenate([x, *[x[-1:]] * spare])

        split = PartitionSpec(_AXIS)
        spread = jax.shard_map(
            local, mesh=self._mesh, in_specs=split, out_specs=split, check_vma=False
        )
        results = spread(*jax.tree.map(pad, (states, inputs)))
        return jax.tree.map(lambda x: x[: self.count], results)

    def map(self, function: Callable[[Any], T], inputs: Any) -> T:
        """Calls `function(input)` for each of the N replicas."""
        return self.update(lambda _, x: (None, function(x)), None, inputs)[1]


def place(count: int, name: PlacementName = "auto") -> Placement:
    """Places `count` replicas. The choice changes their speed and memory, and not their result."""
    devices = jax.local_devices()
    if name == "shard" or (name == "auto" and min(count, len(devices)) > 1):
        each = -(-count // len(devices))
        return Placement(count, tuple(devices[: -(-count // each)]), vmapped=False, sharded=True)
    return Placement(count, tuple(devices[:1]), vmapped=name == "vmap", sharded=False)


def take(tree: PyTree, parents: Int[Array, "..."] | int) -> PyTree:
    """The replicas at `parents`: OHL's broadcast for one index, a population's next for N."""
    return jax.tree.map(lambda x: x[parents], tree)


def _in_sequence(function: Update) -> Update:
    def run(states: Any, inputs: Any) -> tuple[Any, Any]:
        count = len(jax.tree.leaves(inputs)[0])
        if count == 1:
            return jax.tree.map(lambda x: x[None], function(*take((states, inputs), 0)))

        def one(states: Any, numbered: tuple[Array, Any]) -> tuple[Any, Any]:
            index, own = numbered
            state, output = function(take(states, index), own)
            # Writing back in place holds N states, where `lax.map` would hold 2N.
            return jax.tree.map(lambda all_, x: all_.at[index].set(x), states, state), output

        return jax.lax.scan(one, states, (jnp.arange(count), inputs))

    return run


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_fast_bfloat16() -> bool:
    """True of TPUs, and of GPUs from Ampere on. Colab's T4 is older, and would emulate it."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", "8"))
    return on_accelerator() and not capability.startswith(("5.", "6.", "7."))


def describe_devices() -> list[str]:
    return [device.device_kind for device in jax.devices()]


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set up their own."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        from jax.experimental.compilation_cache import compilation_cache

        compilation_cache.set_cache_dir(str(files.cache_dir() / "programs"))
        compilation_cache.reset_cache()
