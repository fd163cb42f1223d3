"""Several hosts that run one command. On a single host, this does nothing and imports no JAX."""

import os
import sys
from typing import Any

import numpy as np

from jaxaug.devices import launchers
from jaxaug.errors import InputError


def join(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Starts `jax.distributed`, with this process's share of its host's GPUs.

    On a TPU pod or under Slurm or MPI, it finds what is `None`.
    """
    import jax

    gpus = launchers.own_gpus(os.environ)
    detection = None if None in (coordinator, processes, process_id) else "deactivate"
    try:
        jax.distributed.initialize(coordinator, processes, process_id, gpus, detection)
    except ValueError as error:
        raise InputError(
            f"Cannot find the other hosts ({error}): start the command with srun or mpirun, or "
            "give --coordinator, --processes and --process-id."
        ) from None


def size() -> int:
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def is_alone() -> bool:
    return size() == 1


def is_first() -> bool:
    """Whether this host is the one that writes logs and results."""
    return _number() == 0


def wait_for_all() -> None:
    if not is_alone():
        _collectives().sync_global_devices("jaxaug")


def as_first(value: bool) -> bool:
    """The first host's value, for a decision that all must take alike."""
    return value if is_alone() else bool(_collectives().broadcast_one_to_all(np.int32(value)))


def greatest(value: int) -> int:
    """The greatest of every host's value."""
    return value if is_alone() else int(_collectives().process_allgather(np.int32(value)).max())


def share(count: int) -> slice:
    """The part of `count` things that this host reads. `gathered` undoes it."""
    each = -(-count // size())
    return slice(each * _number(), each * (_number() + 1))


def gathered(own: np.ndarray, count: int) -> Any:
    """Every host's `share` of `count` rows, in order."""
    if is_alone():
        return own
    rows = np.zeros((-(-count // size()), *own.shape[1:]), own.dtype)
    rows[: len(own)] = own
    if not rows.size:
        return np.zeros((count, *own.shape[1:]), own.dtype)
    # As bytes, for JAX would narrow 64-bit numbers and has no text.
    whole = _collectives().process_allgather(rows.reshape(len(rows), -1).view(np.uint8), tiled=True)
    return np.array(whole).view(own.dtype).reshape(-1, *own.shape[1:])[:count]


def _number() -> int:
    return 0 if is_alone() else sys.modules["jax"].process_index()


def _collectives() -> Any:
    from jax.experimental import multihost_utils

    return multihost_utils
