"""Where replicas run, and how a replica's devices share its batch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from jaxaug.devices import absent, cluster
from jaxaug.devices.hardware import on_accelerator
from jaxaug.errors import InputError

T = TypeVar("T")
PlacementName = Literal["auto", "sequence", "vmap", "shard"]
Update = Callable[..., tuple[Any, Any]]

_REPLICAS, _BATCH = "replicas", "batch"
_SMALL_MODEL = 1_000_000
_REPLICAS_THAT_FILL = 32
_LEAST_CPU_SHARE = 32  # Images of a batch. With fewer, a core mostly waits for the others.


@dataclasses.dataclass(frozen=True)
class Placement:
    """N replicas spread over groups of devices. A group runs its replicas in turn or vmapped."""

    count: int
    devices: tuple[Any, ...]
    vmapped: bool
    sharded: bool
    split: int = 1
    """The devices of a group, which each take a share of every batch."""

    @property
    def groups(self) -> int:
        return len(self.devices) // self.split

    @property
    def _mesh(self) -> Mesh:
        grid = np.array(self.devices).reshape(-1, self.split)
        return Mesh(grid, (_REPLICAS, _BATCH)) if self.split > 1 else Mesh(grid[:, 0], (_REPLICAS,))

    @property
    def _compiled_mesh(self) -> Any:
        return absent.for_compiling(self._mesh)

    def in_shares(self, thinly: bool) -> NamedSharding:
        """For an array whose first axis is a group's devices. Groups may divide the second."""
        axes = (_BATCH if self.split > 1 else None, _REPLICAS if thinly else None)
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def put(self, tree: T) -> T:
        """Copies arrays to every device. The devices of a CPU share one copy."""
        sharding = NamedSharding(self._mesh, PartitionSpec())
        if not sharding.is_fully_addressable:
            return jax.tree.map(lambda x: _on_all_hosts(x, sharding), tree)
        if len(self.devices) > 1 and not on_accelerator():
            # A CPU device adopts a NumPy array without copying, if it is aligned as JAX's own are.
            tree = jax.tree.map(
                lambda x: np.asarray(jnp.asarray(x)) if isinstance(x, np.ndarray) else x, tree
            )
        return jax.device_put(tree, sharding, may_alias=True)

    @functools.partial(jax.jit, static_argnums=0)
    def everywhere(self, tree: T) -> T:
        """`put` for compiled code. A round that ends with it can take its own result unchanged."""
        if not self.sharded:
            return tree
        sharding = NamedSharding(self._compiled_mesh, PartitionSpec())
        return jax.lax.with_sharding_constraint(tree, sharding)

    @functools.partial(jax.jit, static_argnums=0)
    def fork(self, tree: T) -> T:
        """N copies, along a new leading axis, placed as `update` leaves them."""
        tree = jax.tree.map(lambda x: jax.lax.broadcast(x, [self.count]), tree)
        if not self.sharded:
            return tree
        axes = PartitionSpec() if self.count % self.groups else PartitionSpec(_REPLICAS)
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self._compiled_mesh, axes))

    def update(self, function: Update, shared: Any, states: T, inputs: Any) -> tuple[T, Any]:
        """Calls `function(shared, state, input) -> (state, output)` for each of the N replicas.

        Arrays that all replicas use go in `shared`: shard_map cannot place those of a closure.
        Within a group, the compiler divides the work, following `by_batch`.
        """

        def local(shared: Any, states: T, inputs: Any) -> tuple[T, Any]:
            over_replicas = jax.vmap if self.vmapped else _in_sequence
            return over_replicas(functools.partial(function, shared))(states, inputs)

        if not self.sharded:
            return local(shared, states, inputs)
        spare = -self.count % self.groups  # Copies of the last replica fill the last group.

        def pad(x: Array) -> Array:
            return jnp.concatenate([x, *[x[-1:]] * spare])

        own = PartitionSpec(_REPLICAS)
        spread = jax.shard_map(
            local,
            mesh=self._compiled_mesh,
            in_specs=(PartitionSpec(), own, own),
            out_specs=own,
            axis_names={_REPLICAS},
            check_vma=False,
        )
        if not spare:
            return spread(shared, states, inputs)
        results = spread(shared, *jax.tree.map(pad, (states, inputs)))
        return jax.tree.map(lambda x: x[: self.count], results)

    def map(self, function: Callable[[Any, Any], T], shared: Any, inputs: Any) -> T:
        """Calls `function(shared, input)` for each of the N replicas."""
        _, outputs = self.update(
            lambda shared, _, x: (None, function(shared, x)), shared, None, inputs
        )
        return outputs


def _on_all_hosts(x: Any, sharding: NamedSharding) -> Array:
    """Each host puts its own copy. `device_put` would send them around, to compare them."""
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        return jax.device_put(x, sharding)
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(_on_all_hosts(jax.random.key_data(x), sharding))
    return jax.make_array_from_process_local_data(sharding, np.asarray(x), np.shape(x))


def place(
    count: int, name: PlacementName = "auto", parameters: int = 0, batch: int = 1
) -> Placement:
    """Places `count` replicas. The choice changes their speed and memory, and not their result.

    `parameters` is the size of the model. One small model leaves most of an accelerator idle, so
    its replicas are vmapped. Devices beyond one a replica share its `batch`, in equal parts.
    """
    hosts = cluster.size()
    devices = jax.devices() if hosts > 1 else jax.local_devices()
    vmapped = on_accelerator() and count > len(devices) and 0 < parameters <= _SMALL_MODEL
    least = _LEAST_CPU_SHARE if name == "auto" and hosts == 1 and not on_accelerator() else 1
    room = max(1, min(len(devices) // count, batch // least))
    split = max(n for n in range(1, room + 1) if batch % n == 0)
    used = devices[: split * -(-count // -(-count // len(devices)))]
    if name == "shard" or (name == "auto" and len(used) > 1):
        placement = Placement(count, tuple(used), vmapped, True, split)
    else:
        placement = Placement(
            count, tuple(devices[:1]), name == "vmap" or (name == "auto" and vmapped), False
        )
    if len({device.process_index for device in placement.devices}) < hosts:
        raise InputError(
            f"{count} replica(s) at batch {batch} leave some of the {hosts} hosts without work: "
            "make "
            f"replicas × batch a multiple of the {len(devices)} devices, with runtime.placement "
            "auto."
        )
    return placement


def place_runs(runs: int, each: Placement, parameters: int) -> Placement | None:
    """Places as many whole runs side by side as there is room for, if that beats `each` alone."""
    devices = jax.local_devices()
    small = on_accelerator() and parameters <= _SMALL_MODEL
    room = len(devices) * (max(1, _REPLICAS_THAT_FILL // each.count) if small else 1)
    count = -(-runs // -(-runs // room))
    busy = min(count, len(devices))
    gains = count > len(devices) or (busy > each.groups and busy >= len(each.devices))
    return place(count, "auto", parameters) if gains else None


def by_batch(rows: Array) -> Array:
    """Divides a batch among the devices of a group. What is computed from it follows.

    The compiler pads a batch that does not divide.
    """
    return jax.lax.with_sharding_constraint(rows, PartitionSpec(_BATCH)) if _split() > 1 else rows


def augmenting(function: Callable[..., Array], images: Array, *others: Any) -> Array:
    """`function(images, *others)`, which runs the executor, on a batch that may not divide.

    A CPU loops over the images, and would gather a padded batch again for each of them. So there
    every device augments all of such a batch, and only the result is divided.
    """
    if not on_accelerator() and len(images) % _split():
        function = _by_share(function, in_specs=PartitionSpec(), out_specs=PartitionSpec())
    return by_batch(function(images, *others))


def over_batch(function: Callable[..., Array], batch: Array, *shared: Array) -> Array:
    """`function(batch, *shared)`, for work on each image that the compiler could not divide."""
    if _split() == 1:
        return function(batch, *shared)
    own, whole = PartitionSpec(_BATCH), [PartitionSpec()] * len(shared)
    divided = _by_share(function, in_specs=(own, *whole), out_specs=own)
    return by_batch(divided(_padded(batch), *shared)[: len(batch)])


def summed_over_batch(function: Callable[..., Array], *batches: Array) -> Array:
    """`function(*batches)`, for a sum over the batch that the compiler could not divide.

    Rows of zeros must add nothing to it.
    """
    if _split() == 1:
        return function(*batches)
    return _by_share(
        lambda *own: jax.lax.psum(function(*own), _BATCH),
        in_specs=PartitionSpec(_BATCH),
        out_specs=PartitionSpec(),
    )(*map(_padded, batches))


_by_share = functools.partial(jax.shard_map, axis_names={_BATCH}, check_vma=False)


def _split() -> int:
    """The devices that share a batch where this is traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[_BATCH] if _BATCH in mesh.auto_axes else 1


def _padded(rows: Array) -> Array:
    spare = -len(rows) % _split()
    return jnp.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)) if spare else rows


def pick(tree: PyTree, parents: Int[Array, "..."] | int) -> PyTree:
    """The replicas at `parents`: one for an index, a population's next for N."""
    return jax.tree.map(lambda x: x[parents], tree)


def broadcast(tree: PyTree, winner: Int[Array, ""]) -> PyTree:
    """`pick` of one replica, as a masked sum: across devices, it moves one copy and not N."""

    def one(x: Array) -> Array:
        wanted = (jnp.arange(len(x)) == winner).reshape(-1, *[1] * (x.ndim - 1))
        return jnp.where(wanted, x, 0).sum(axis=0, dtype=x.dtype)

    return jax.tree.map(one, tree)


def _in_sequence(function: Update) -> Update:
    def run(states: Any, inputs: Any) -> tuple[Any, Any]:
        count = len(jax.tree.leaves(inputs)[0])
        if count == 1:
            return jax.tree.map(lambda x: x[None], function(*pick((states, inputs), 0)))

        def one(states: Any, numbered: tuple[Array, Any]) -> tuple[Any, Any]:
            index, own = numbered
            pick = functools.partial(jax.lax.dynamic_index_in_dim, index=index, keepdims=False)
            state, output = function(jax.tree.map(pick, states), own)
            # Writing back in place holds N states, where `lax.map` would hold 2N.
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
            return jax.tree.map(put, states, state), output

        return jax.lax.scan(one, states, (jnp.arange(count, dtype=jnp.uint32), inputs))

    return run
