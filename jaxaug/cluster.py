"""Several hosts that run one command. On a single host, all of this does nothing."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxaug import replicas
from jaxaug.errors import InputError


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Starts `jax.distributed`. On a TPU pod or under Slurm, it finds what is `None`."""
    replicas.use_every_core()
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except ValueError as error:
        raise InputError(
            f"Cannot find the other hosts ({error}): give --coordinator, --processes and "
            "--process-id."
        ) from None


def is_first() -> bool:
    """Whether this host is the one that writes logs and results."""
    return jax.process_index() == 0


def is_alone() -> bool:
    return jax.process_count() == 1


def wait_for_all() -> None:
    if not is_alone():
        multihost_utils.sync_global_devices("jaxaug")


def as_first(value: bool) -> bool:
    """The first host's value, for a decision that all must take alike."""
    return value if is_alone() else bool(multihost_utils.broadcast_one_to_all(np.int32(value)))


def share(count: int) -> slice:
    """The part of `count` things that this host reads. `gathered` undoes it."""
    each = -(-count // jax.process_count())
    return slice(each * jax.process_index(), each * (jax.process_index() + 1))


def gathered(own: np.ndarray, count: int) -> Any:
    """Every host's `share` of `count` rows, in order."""
    if is_alone():
        return own
    rows = np.zeros((-(-count // jax.process_count()), *own.shape[1:]), own.dtype)
    rows[: len(own)] = own
    if not rows.size:
        return np.zeros((count, *own.shape[1:]), own.dtype)
    # As bytes, for JAX would narrow 64-bit numbers and has no text.
    whole = multihost_utils.process_allgather(
        rows.reshape(len(rows), -1).view(np.uint8), tiled=True
    )
    return np.array(whole).view(own.dtype).reshape(-1, *own.shape[1:])[:count]
