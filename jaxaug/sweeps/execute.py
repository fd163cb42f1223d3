"""Carries out a sweep's runs: those of one program in a row, and side by side where they fit."""

import collections
import contextlib
import functools
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from tqdm.auto import tqdm

from jaxaug import files, reports
from jaxaug.errors import BusyError, JaxaugError
from jaxaug.rundir.directory import RunDirectory, steps_in
from jaxaug.rundir.sweep import SweepDirectory
from jaxaug.sweeps.design import Design, Run
from jaxaug.sweeps.together import Cohort, program_of
from jaxaug.training import finishing, runner
from jaxaug.training.host_loop import Callback, Loop
from jaxaug.training.job import Job


def run_all(design: Design, directory: SweepDirectory, callbacks: Sequence[Callback]) -> None:
    """Skips a run that is finished or that another process holds. A failure stops nothing else."""
    programs: dict[bytes, list[Run]] = collections.defaultdict(list)
    for run in {run.entry.name: run for run in design.runs}.values():
        if run.settings:
            programs[program_of(run.settings)].append(run)
        else:
            _record_failure(directory.run(run.entry), run.fault)
    runs = [run for group in programs.values() for run in group]
    with tqdm(total=len(runs), unit="run", disable=not design.base["runtime.progress"]) as bar:
        executor = _Executor(design, directory, bar, callbacks)
        for group in programs.values():
            executor.run(group)
        for group in programs.values():  # The process that held one may have been stopped since.
            executor.run([run for run in group if run in executor.passed_over])


class _Executor:
    def __init__(
        self, design: Design, directory: SweepDirectory, bar: tqdm, callbacks: Sequence[Callback]
    ) -> None:
        self._callbacks = callbacks
        self._design, self._directory, self._bar = design, directory, bar
        self.passed_over: list[Run] = []
        self._warned: set[str] = set()

    def run(self, runs: list[Run]) -> None:
        """Runs of one program."""
        jobs = collections.deque(self._unfinished(runs))
        cohort = Cohort.suited_to(jobs[0][1], len(jobs)) if jobs else None
        while jobs:
            with contextlib.ExitStack() as claims:
                started: list[tuple[Job, Loop]] = []
                while jobs and len(started) < (cohort.placement.count if cohort else 1):
                    started += self._start(*jobs.popleft(), claims)
                if cohort:
                    _advance(cohort, [loop for _, loop in started])
                for job, loop in started:
                    with self._isolated(job.directory):
                        runner.finish(job, loop, in_sweep=True)
                    self._bar.update()

    def _unfinished(self, runs: list[Run]) -> Iterator[tuple[Run, Job]]:
        for run in runs:
            directory, left = self._directory.run(run.entry), None
            if directory.result.exists():  # A result from other data must not pass for this one's.
                (job := self._design.job(run, directory)).finished()
                # Weights and checkpoints may have been deleted together, to save room.
                if steps_in(directory.checkpoints) and finishing.lost_files(directory):
                    left = job
                elif job.asked.runtime.report and not directory.report.exists():
                    reports.of_run(directory, export=False)
            else:
                with self._isolated(directory):
                    left = self._design.job(run, directory)
            if left:
                yield run, left
            else:
                self._bar.update()

    def _start(self, run: Run, job: Job, claims: contextlib.ExitStack) -> list[tuple[Job, Loop]]:
        with self._isolated(job.directory):
            try:
                claims.enter_context(job.claimed())
            except BusyError:
                self.passed_over.append(run)
                return []
            if runner.has_work_left(job):
                job.directory.failure.unlink(missing_ok=True)
                for warning in set(runner.describe_data(job)[1]) - self._warned:
                    self._warned.add(warning)
                    self._bar.write(warning, sys.stderr)
                told = functools.partial(self._tell, run.entry.name)
                return [(job, claims.enter_context(runner.start(job, [told])))]
        self._bar.update()
        return []

    def _tell(self, run: str, line: dict[str, Any]) -> None:
        for callback in self._callbacks:
            callback({"run": run} | line)

    @contextlib.contextmanager
    def _isolated(self, directory: RunDirectory) -> Iterator[None]:
        try:
            with runner.faults_explained(directory):
                yield
        except JaxaugError as error:
            _record_failure(directory, str(error))
        except Exception as error:  # A user's model or search may raise anything.
            _record_failure(directory, f"{error!r}\n\n{traceback.format_exc()}")


def _advance(cohort: Cohort, loops: list[Loop]) -> None:
    """Takes the loops as far as they go together. One with a fault is left to meet it alone."""
    while loops := [loop for loop in loops if not loop.finished]:
        index = min(loop.done.rounds for loop in loops)
        due, began = [loop for loop in loops if loop.done.rounds == index], time.monotonic()
        try:
            results = cohort.step([x.search for x in due], [x.done.state for x in due], index)
            jax.block_until_ready(results)
            seconds = (time.monotonic() - began) / len(due)
            for loop, (state, metrics) in zip(due, results, strict=True):
                if metrics["diverged"]:
                    loops.remove(loop)
                else:
                    loop.announce(loop.record(state, metrics, seconds))
        except Exception:  # Such as memory that suffices for one run and not for several.
            return


def _record_failure(directory: RunDirectory, message: str) -> None:
    tqdm.write(f"{directory.path.name} failed: {message.splitlines()[0]}", sys.stderr)
    with contextlib.suppress(OSError):
        files.write_text(directory.failure, message + "\n")
