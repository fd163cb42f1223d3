"""`jaxaug.dry_run`."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxaug.config import fields, idle
from jaxaug.config.task import outline_data
from jaxaug.training import budget
from jaxaug.training.estimate import Estimate, of_job
from jaxaug.training.job import Job


def dry_run(config: ConfigDict | Mapping[str, Any]) -> Estimate:
    """Checks a config and prices the whole run. It trains nothing, and changes no setting.

    A named data set without `data.dir` is taken at its published size, and is not read.

    Example:
        >>> estimate = jaxaug.dry_run(jaxaug.make_config(data="cifar10", model="small"))
        >>> images_trained, seconds = estimate.images_trained, estimate.seconds
    """
    job = Job(fields.check(config), None, outline_data)
    idle.refuse(job.idle)
    if job.needs_timing:
        budget.plan(job, 60 * float(job.asked.train.minutes or 0))
    return of_job(job)
