"""Where replicas run. This is the one module that knows about devices."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from jaxaug import files, host

T = TypeVar("T")
PlacementName = Literal["auto", "sequence", "vmap", "shard"]
Update = Callable[..., tuple[Any, Any]]

_AXIS = "replicas"
_SMALL_MODEL = 1_000_000
_REPLICAS_THAT_FILL = 32
_MOST_CPU_DEVICES = 16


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
        """Copies arrays to every device. The devices of a CPU share one copy."""
        if len(self.devices) > 1 and not on_accelerator():
            # A CPU device adopts a NumPy array without copying, if it is aligned as JAX's own are.
            tree = jax.tree.map(
                lambda x: np.asarray(jnp.asarray(x)) if isinstance(x, np.ndarray) else x, tree
            )
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()), may_alias=True)

    def everywhere(self, tree: T) -> T:
        """`put` for compiled code. A round that ends with it can take its own result unchanged."""
        if not self.sharded:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self._mesh, PartitionSpec()))

    def fork(self, tree: T) -> T:
        """N copies, along a new leading axis."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.count, *jnp.shape(x))), tree)

    def update(self, function: Update, shared: Any, states: T, inputs: Any) -> tuple[T, Any]:
        """Calls `function(shared, state, input) -> (state, output)` for each of the N replicas.

        Arrays that all replicas use go in `shared`: shard_map cannot place those of a closure.
        """

        def local(shared: Any, states: T, inputs: Any) -> tuple[T, Any]:
            over_replicas = jax.vmap if self.vmapped else _in_sequence
            return over_replicas(functools.partial(function, shared))(states, inputs)

        if not self.sharded:
            return local(shared, states, inputs)
        spare = -self.count % len(self.devices)  # Copies of the last replica fill the last device.

        def pad(x: Array) -> Array:
            return jnp.concatenate([x, *[x[-1:]] * spare])

        split = PartitionSpec(_AXIS)
        layout = (PartitionSpec(), split, split)
        spread = jax.shard_map(
            local, mesh=self._mesh, in_specs=layout, out_specs=split, check_vma=False
        )
        results = spread(shared, *jax.tree.map(pad, (states, inputs)))
        return jax.tree.map(lambda x: x[: self.count], results)

    def map(self, function: Callable[[Any, Any], T], shared: Any, inputs: Any) -> T:
        """Calls `function(shared, input)` for each of the N replicas."""
        return self.update(lambda shared, _, x: (None, function(shared, x)), shared, None, inputs)[
            1
        ]


def place(count: int, name: PlacementName = "auto", parameters: int = 0) -> Placement:
    """Places `count` replicas. The choice changes their speed and memory, and not their result.

    `parameters` is the size of the model. One small model leaves most of an accelerator idle, so
    its replicas are vmapped.
    """
    devices = jax.local_devices()
    vmapped = on_accelerator() and count > 1 and 0 < parameters <= _SMALL_MODEL
    if name == "shard" or (name == "auto" and min(count, len(devices)) > 1):
        each = -(-count // len(devices))
        return Placement(count, tuple(devices[: -(-count // each)]), vmapped, sharded=True)
    vmapped = vmapped if name == "auto" else name == "vmap"
    return Placement(count, tuple(devices[:1]), vmapped, sharded=False)


def place_runs(runs: int, each: Placement, parameters: int) -> Placement | None:
    """Places as many whole runs side by side as there is room for, if that beats `each` alone."""
    devices = jax.local_devices()
    small = on_accelerator() and parameters <= _SMALL_MODEL
    room = len(devices) * (max(1, _REPLICAS_THAT_FILL // each.count) if small else 1)
    count = -(-runs // -(-runs // room))
    gains = min(count, len(devices)) > len(each.devices) or count > len(devices)
    return place(count, "auto", parameters) if gains else None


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


def use_every_core() -> None:
    """Makes each CPU core a device, which trains replicas faster than cores that share one.

    JAX allows this only before its first computation. A number that the user chose is kept.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if "device_count" in flags or jax.config.jax_num_cpu_devices > 0:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", min(host.cores(), _MOST_CPU_DEVICES))
        # XLA would warn, and then end the process, when one core waits long for another's replicas.
        for event in ("warn_stuck", "terminate"):
            flags = f"--xla_cpu_collective_call_{event}_timeout_seconds={7 * 24 * 3600} {flags}"
        os.environ["XLA_FLAGS"] = flags


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_fast_bfloat16() -> bool:
    """True of TPUs, and of GPUs from Ampere on. Colab's T4 is older, and would emulate it."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", "8"))
    return on_accelerator() and not capability.startswith(("5.", "6.", "7."))


def memory_for_data() -> int:
    """The bytes of images that may stay in memory: a quarter of the device's, or of the host's."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return min(stats.get("bytes_limit", host.memory()), host.memory()) // 4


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
