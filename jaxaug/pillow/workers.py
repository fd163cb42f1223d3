"""State for a transform that a loader copies into worker processes, anew at every epoch."""

import multiprocessing
import os
import random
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
    """A transform's random numbers, such that no process that holds a copy repeats another.

    With a seed, each process runs on from a start of its own. Without one nothing is carried
    along: each image's numbers follow from one draw of PyTorch's generator, which therefore
    repeats them and keeps transforms apart. PyTorch is consulted only if the caller imported it.
    """

    def __init__(self, seed: int | None) -> None:
        self.rng = random.Random()
        self._seed = seed
        self._starts = SharedIntegers([0] * _MAX_WORKERS)
        self._process: int | None = None
        self._salt = 0

    def next_image(self) -> None:
        """Readies `rng` for one image."""
        torch: Any = sys.modules.get("torch")
        if self._process != os.getpid():
            self._process = os.getpid()
            self.rng.seed(self._start(torch))
            if self._seed is None:  # Ranks and forked processes may hold the same generator.
                self._salt = self.rng.getrandbits(62)
        if self._seed is None and torch:
            self.rng.seed(self._salt ^ torch.randint(2**62, (), device="cpu").item())
        elif self._seed is None:
            self.rng.seed(os.urandom(16))

    def _start(self, torch: Any) -> str:
        """What tells this process from the others."""
        worker = torch.utils.data.get_worker_info() if torch else None
        rank = int(os.environ.get("RANK", 0))
        if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
            rank = torch.distributed.get_rank()
        name = multiprocessing.current_process().name  # Children are numbered as they start.
        return repr((self._seed, rank, self._for_worker(worker) if worker else name))

    def _for_worker(self, worker: Any) -> Any:
        counted = self._starts.owner != os.getpid() and worker.id < _MAX_WORKERS
        if self._seed is None or not counted:
            return worker.seed
        self._starts.values[worker.id] += 1  # Counts epochs, whatever PyTorch's own seed is.
        return worker.id, self._starts.values[worker.id]
