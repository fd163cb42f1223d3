"""Which of a host's GPUs a process takes, under Slurm or Open MPI.

Left alone, JAX gives the nth process of a host the nth GPU and no other. That leaves GPUs idle if
there are fewer processes, and fails if the launcher shows each process only its own.
"""

import re
from collections.abc import Mapping

from jaxaug.errors import InputError


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """JAX's `local_device_ids`. An empty list hides none, and `None` leaves the choice to JAX."""
    if environment.get("JAX_LOCAL_DEVICE_IDS") or not (found := _place_on_host(environment)):
        return None
    number, processes = found
    listed = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ROCR_VISIBLE_DEVICES"))
    on_host = _count(environment.get("SLURM_GPUS_ON_NODE", ""))
    seen = on_host if listed is None else len([name for name in listed.split(",") if name])
    if processes > 1 and not seen:  # Nothing says how many there are, so each process takes one.
        return [number]
    for_each = _count(environment.get("SLURM_GPUS_PER_TASK", ""))
    if processes == 1 or seen in (1, for_each) or seen < on_host:  # It sees only its own.
        return list(range(seen))
    if seen % processes:
        raise InputError(
            f"{processes} processes cannot share this host's {seen} GPUs equally: start one on "
            "each host, as with `srun --ntasks-per-node=1`."
        )
    each = seen // processes
    return list(range(number * each, (number + 1) * each))


def _place_on_host(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """This process's number among those of its host, and how many they are."""
    if size := environment.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(size)
    if not (tasks := environment.get("SLURM_STEP_TASKS_PER_NODE")):
        return None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks)  # "2(x3),1" is 2, 2, 2 and 1.
    by_host = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return int(environment["SLURM_LOCALID"]), by_host[int(environment["SLURM_NODEID"])]


def _count(gpus: str) -> int:
    """Of Slurm's "4" or "a100:4", and 0 of anything else."""
    count = gpus.rpartition(":")[2]
    return int(count) if count.isdigit() else 0
