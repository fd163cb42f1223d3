"""The newest whole checkpoint of a run, kept by Orbax."""

import functools
import importlib
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxaug import trees
from jaxaug.devices import cluster
from jaxaug.errors import RunError


class Checkpoint(NamedTuple):
    rounds: int
    seconds: float
    state: Any


class Checkpoints:
    """A checkpoint is renamed into place once it is whole, and only then is the last deleted.

    Orbax does not notice every changed bit, so a checksum of the arrays is stored beside them.
    """

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._folder, self._read_only = folder.resolve(), read_only
        self._in_use = cluster.as_first(folder.exists())

    @property
    def latest(self) -> int:
        return (self._in_use and self._manager.latest_step()) or 0

    @functools.cached_property
    def _manager(self) -> Any:
        options = _orbax().CheckpointManagerOptions(
            max_to_keep=1,
            cleanup_tmp_directories=not self._read_only,
            enable_async_checkpointing=False,
            create=not self._read_only,
        )
        handler = _orbax().StandardCheckpointHandler()
        return _orbax().CheckpointManager(self._folder, options=options, item_handlers=handler)

    def save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.rounds > self.latest:
            self._in_use = True
            arrays = _flat(checkpoint.state, checkpoint.seconds, shared=True)
            self._manager.save(
                checkpoint.rounds,
                args=_orbax().args.StandardSave(arrays),
                force=True,
                custom_metadata={"crc32": _checksum(checkpoint.rounds, arrays)},
            )

    def restore(self, fresh: Any) -> Checkpoint:
        """The stored state, placed on devices as `fresh` is. With none stored, `fresh` itself."""
        if not self.latest:
            return Checkpoint(0, 0.0, fresh)
        arrays = self.read(_flat(fresh, 0))
        stored = trees.from_paths(arrays["state"], fresh)
        state = jax.tree.map(
            lambda x, like: _placed(x, like) if isinstance(like, jax.Array) else x,
            stored,
            fresh,
        )
        return Checkpoint(self.latest, float(arrays["seconds"]), state)

    def read(self, like: dict[str, Any] | None = None) -> dict[str, Any]:
        """The `seconds` and the `state`, whose NumPy arrays are named by path."""
        try:
            metadata = self._manager.metadata(self.latest)
            expected = (metadata.custom_metadata or {}).get("crc32")
            if like is None:
                stored = self._manager.item_metadata(self.latest).tree
                like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), stored)
            name = str if expected is not None else _name_before_0_3
            wanted = like | {"state": {name(path): x for path, x in like["state"].items()}}
            arrays = self._manager.restore(self.latest, args=_orbax().args.StandardRestore(wanted))
            if expected not in (None, _checksum(self.latest, arrays)):
                raise ValueError("Its checksum differs.")
        except Exception as error:  # Orbax's layers raise many kinds.
            raise RunError(
                f"The checkpoint in {self._folder} is damaged, or is of another model. "
                "Put back a good copy, or delete that folder to train from the start."
            ) from error
        return arrays | {"state": {path: arrays["state"][name(path)] for path in like["state"]}}

    def close(self) -> None:
        if self._in_use:
            self._manager.close()


def _orbax() -> Any:
    """Importing it takes half a second, which a new run's first step need not wait for."""
    return importlib.import_module("orbax.checkpoint")


def _name_before_0_3(path: str) -> str:
    """Such a checkpoint has no checksum, and θ's state lies directly beside the weights."""
    return re.sub(r"^ohl/(optimizer/)?(?(1)1/)", r"\1", path)


def _checksum(rounds: int, arrays: dict[str, Any]) -> int:
    total = rounds
    for leaf in jax.tree.leaves(arrays):
        total = zlib.crc32(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data, total)
    return total


def _placed(array: np.ndarray, like: jax.Array) -> jax.Array:
    return jax.make_array_from_callback(array.shape, like.sharding, array.__getitem__)


def _flat(state: Any, seconds: float, shared: bool = False) -> dict[str, Any]:
    """Plain arrays by path, which depend on no class of ours and on no arrangement of devices."""
    # Orbax has every host write a part of an array that is on several.
    leaves = {
        path: leaf
        if shared and not getattr(leaf, "is_fully_addressable", True)
        else np.asarray(leaf)
        for path, leaf in trees.by_path(state).items()
    }
    return {"state": leaves, "seconds": np.asarray(seconds, np.float64)}
