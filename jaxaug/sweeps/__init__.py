"""`jaxaug.sweep`: a grid of runs over config fields and seeds, with controls and a report."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxaug import files, process
from jaxaug.config import fields
from jaxaug.config.task import Reading, load_data, outline_data
from jaxaug.devices import cluster
from jaxaug.errors import InputError
from jaxaug.reports import sweep as sweep_report
from jaxaug.rundir.sweep import SweepDirectory
from jaxaug.sweeps import execute
from jaxaug.sweeps.controls import Controls
from jaxaug.sweeps.design import Design, Grid, Overrides
from jaxaug.training import estimate, interruptions, runner
from jaxaug.training.host_loop import Callback
from jaxaug.training.job import refuse_as_workdir


def sweep(
    config: ConfigDict,
    workdir: files.PathLike | None = None,
    grid: Grid | None = None,
    *,
    seeds: int | Iterable[int] = 3,
    controls: bool | Sequence[str] = True,
    shuffled_rewards: bool = False,
    equal_compute: bool = False,
    baselines: Mapping[str, Overrides] | None = None,
    with_validation: bool = False,
    callbacks: Sequence[Callback] = (),
    dry_run: bool = False,
) -> Any:
    """Runs what is not finished yet, and writes the report. See docs/sweeps.md.

    Args:
        grid: The values of each axis, by its field's dotted path. An axis may instead have any
            name, and map labels to the fields that each sets.
        seeds: The seeds, or how many, counting from the config's own.
        controls: Those that suit the search, none, or some of "eta_zero", "uniform", "none",
            "trivial_augment", "crop_flip" and "full_recipe".
        shuffled_rewards: Adds OHL with its rewards given to the wrong draws.
        equal_compute: Adds a uniform policy that trains on as many images as the search does.
        baselines: Controls of your own: for each name, the fields that it sets.
        with_validation: Whether the search-free controls train on the validation images too.
        callbacks: As for `jaxaug.run`. Each dict also has the name of its `run`.
        dry_run: Trains and writes nothing, and returns the `Estimate` of the unfinished runs.

    Returns:
        A `SweepSummary`, with `runs`, `cells`, `verdicts`, `effects` and `failed`.

    Example:
        >>> config = jaxaug.make_config(data="digits", model="small", search="none")
        >>> config.model.width, config.train.epochs = 4, 1
        >>> grid = {"train.learning_rate": [0.03, 0.1]}
        >>> summary = jaxaug.sweep(config, "runs/rates", grid, seeds=1, controls=False)
        >>> len(summary.runs)
        2
    """
    if workdir is None and not dry_run:
        raise InputError("A sweep needs a workdir.")
    if not cluster.is_alone():
        raise InputError("A sweep uses several hosts without jax.distributed: start it on each.")
    own = {"baselines": baselines or {}, "with_validation": with_validation}
    arms = Controls.asked(controls, shuffled_rewards, equal_compute=equal_compute, **own)
    runtime = fields.parse(config).runtime
    callbacks = runner.all_callbacks(callbacks, runtime.callbacks)
    if not dry_run:
        process.before_training(runtime.compilation_cache)
    directory = SweepDirectory(workdir) if workdir else None
    reading = Reading.of_sweep(directory.stored_configs() if directory else ())
    if directory and (stored := directory.read()):
        config = fields.as_begun(config, stored.base["search.name"])
    design = Design(
        config, grid or {}, seeds, arms, outline_data if dry_run else load_data, reading
    )
    if dry_run:
        design.merged(directory.read() if directory else None)
        left = [
            run
            for run in design.runs
            if run.settings and not (directory and directory.run(run.entry).result.exists())
        ]
        prices = (estimate.of_job(design.job(run, None)) for run in left)
        return functools.reduce(operator.add, prices, estimate.Estimate(0, 0, 0, 0.0, 0, runs=0))

    assert directory is not None
    refuse_as_workdir(design.base["data.source"], directory.path)
    design.merged(directory.read())  # What it refuses leaves no folder behind.
    with directory.turn():
        directory.write(design.merged(directory.read()))
    with interruptions.handled():
        try:
            execute.run_all(design, directory, callbacks)
        finally:  # A sweep that is stopped leaves the report of what it has.
            summary = sweep_report.write(directory)
    return summary
