"""The newest whole checkpoint of a run, kept by Orbax."""

import functools
import importlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxaug import cluster, trees
from jaxaug.errors import RunError


class Checkpoint(NamedTuple):
    rounds: int
    seconds: float
    state: Any


class Checkpoints:
    """A checkpoint is renamed into place once it is whole, and only then is the last deleted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._in_use = cluster.as_first(folder.exists())

    @property
    def latest(self) -> int:
        return (self._in_use and self._manager.latest_step()) or 0

    @functools.cached_property
    def _manager(self) -> Any:
        options = _orbax().CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        return _orbax().CheckpointManager(self._folder, options=options)

    def save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.rounds > self.latest:
            self._in_use = True
            arrays = _flat(checkpoint.state, checkpoint.seconds, shared=True)
            self._manager.save(
                checkpoint.rounds, args=_orbax().args.StandardSave(arrays), force=True
            )

    def restore(self, fresh: Any) -> Checkpoint:
        """The stored state, placed on devices as `fresh` is. With none stored, `fresh` itself."""
        if not self.latest:
            return Checkpoint(0, 0.0, fresh)
        wanted = _orbax().args.StandardRestore(_flat(fresh, 0))
        try:
            arrays = self._manager.restore(self.latest, args=wanted)
        except Exception as error:  # Orbax's layers raise many kinds.
            raise RunError(
                f"The checkpoint in {self._folder} is damaged, or is of another model. "
                "Put back a good copy, or delete that folder to train from the start."
            ) from error
        stored = trees.from_paths(arrays["state"], fresh)
        state = jax.tree.map(
            lambda x, like: _placed(x, like) if isinstance(like, jax.Array) else x,
            stored,
            fresh,
        )
        return Checkpoint(self.latest, float(arrays["seconds"]), state)

    def close(self) -> None:
        if self._in_use:
            self._manager.close()


def _orbax() -> Any:
    """Importing it takes half a second, which a new run's first step need not wait for."""
    return importlib.import_module("orbax.checkpoint")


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
