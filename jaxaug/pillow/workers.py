"""State for a transform that a loader copies into worker processes, anew at every epoch."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from typing import Any

_MAX_WORKERS = 256


class SharedIntegers:
    """Integers that worker processes share with their parent, and that still pickle to a file."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values = multiprocessing.RawArray("i", values)
        self.owner = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen():
            return SharedIntegers, ([0],), vars(self)
        return SharedIntegers, (list(self.values),)


class Streams:
    """Gives every process that holds a copy its own seed, so that no copy repeats another."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._starts = SharedIntegers([0] * _MAX_WORKERS)

    def start(self) -> str:
        """The seed for this process. PyTorch is consulted only if the caller has imported it."""
        torch: Any = sys.modules.get("torch")
        worker = torch.utils.data.get_worker_info() if torch else None
        rank = int(os.environ.get("RANK", 0))
        if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
            rank = torch.distributed.get_rank()
        return repr((self._seed, rank, self._for_worker(worker) if worker else self._alone(torch)))

    def _for_worker(self, worker: Any) -> Any:
        counted = self._starts.owner != os.getpid() and worker.id < _MAX_WORKERS
        if self._seed is None or not counted:
            return worker.seed
        self._starts.values[worker.id] += 1  # Counts epochs, whatever PyTorch's own seed is.
        return worker.id, self._starts.values[worker.id]

    def _alone(self, torch: Any) -> Any:
        name = multiprocessing.current_process().name  # Children are numbered as they start.
        if self._seed is not None:
            return name
        return name, torch.randint(2**62, ()).item() if torch else os.urandom(16)
