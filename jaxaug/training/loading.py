"""`jaxaug.load_run`: what a run or a sweep has stored, labelled, for analysis."""

import contextlib
import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxaug import files, policies
from jaxaug.errors import InputError
from jaxaug.reports import searches
from jaxaug.reports.cells import RunRecord
from jaxaug.reports.sweep import runs_table
from jaxaug.rundir.checkpoints import Checkpoints
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.result import Result
from jaxaug.rundir.sweep import SweepDirectory
from jaxaug.spec import policy_file
from jaxaug.spec.policy import PolicySpec, Step


def load_run(path: files.PathLike) -> Any:
    """Opens the directory of a run as a `Run`, or of a sweep as a `Sweep`, finished or not.

    Every table is a list of dicts, which `pandas.DataFrame` takes as it is.

    After OHL, `run.theta` has θ's terms and `run.labels` their names, and `run.policy_at(3)` is
    the policy of a round. A sweep has a `table` of its runs.

    Example:
        >>> run = jaxaug.load_run("runs/digits")
        >>> run.metrics[-1]["round"], run.config["model"]["name"]
        (1, 'small')
    """
    if (swept := SweepDirectory(path)).manifest.exists():
        return Sweep(swept)
    return Run(RunDirectory(path))


class Run:
    """A stored run. Each attribute is read when it is first used.

    Attributes:
        config: The content of `config.json`.
        result: `None` until the run is finished.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._directory, self.config = directory, directory.read_config()
        if not self.config:
            raise InputError(f"{directory.path} is not the directory of a jaxaug run or sweep.")
        self.result = Result.read(directory.result) if directory.result.exists() else None

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each round."""
        return self._directory.metrics.read()

    @functools.cached_property
    def theta(self) -> dict[str, np.ndarray]:
        """θ at the last checkpoint, by term: "pair" is [E, E], "element" [E] and "op" [ops].

        `labels` names the entries. It is empty for a search that has no θ.
        """
        with contextlib.closing(Checkpoints(self._directory.checkpoints, read_only=True)) as stored:
            if not stored.latest:
                raise InputError(f"{self._directory.checkpoints} has no checkpoint to read θ from.")
            state = stored.read()["state"]
        named = ((path.removeprefix("ohl/").partition("/"), x) for path, x in state.items())
        return {term or "pair": x for (name, _, term), x in named if name == "theta"}

    @functools.cached_property
    def labels(self) -> dict[str, list[str]]:
        """For each term of `theta`, the names along an axis; "choice" names those of `weights`."""
        if not self._choices:
            return {}
        steps = [choice.steps for choice in self._choices.stages[0].choices]
        first = list(dict.fromkeys(own[0] for own in steps if own))
        elements, choices = [*map(_label, first)], [", ".join(map(_label, own)) for own in steps]
        ops = list(dict.fromkeys(step.op for step in first))
        return {"pair": elements, "element": elements, "op": ops, "choice": choices}

    @property
    def rounds(self) -> list[int]:
        """The rounds whose policies were logged, counted from 1. A very long run skips some."""
        return list(self._history)

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, "rounds K"]:
        """Each choice's chance in each of `rounds`."""
        return np.array([*self._history.values()])

    @functools.cached_property
    def op_shares(self) -> list[dict[str, Any]]:
        """A row for each of `rounds` and each op, with its `share` of that round's draws."""
        shares = ((number, self._spec_at(number).op_shares()) for number in self.rounds)
        return [{"round": n, "op": op, "share": x} for n, own in shares for op, x in own.items()]

    @functools.cached_property
    def policy(self) -> policies.Policy | policies.Schedule:
        """The final policy, or the one at which the run was stopped."""
        return policies.load_policy(self._directory.policy)

    def policy_at(self, number: int) -> policies.Policy | policies.Schedule:
        """The policy that one of `rounds` trained under."""
        return policies.from_spec(self._spec_at(number))

    def __repr__(self) -> str:
        return f"Run({str(self._directory.path)!r}, {len(self.metrics)} rounds)"

    def _spec_at(self, number: int) -> PolicySpec:
        if number not in self._history or not self._choices:
            raise InputError(
                f"The policy of round {number} was not logged; `rounds` lists those that were."
            )
        return self._choices.reweighted([self._history[number]], [1.0])

    @functools.cached_property
    def _history(self) -> dict[int, list[float]]:
        return {line["round"]: line["weights"] for line in self._directory.history.read()}

    @functools.cached_property
    def _choices(self) -> PolicySpec | None:
        """The schedule has the space as it was; the search's own module, as it is known here."""
        if self._directory.schedule.exists():
            return policy_file.load(self._directory.schedule)
        if choices := searches.choices(self.config):
            return choices
        stopped = self._history and self._directory.policy.exists()
        return policy_file.load(self._directory.policy) if stopped else None


class Sweep:
    """A stored sweep.

    Attributes:
        table: A row for each run, as in `results.csv`: its name, its arm, a column for each axis,
            its seed and its figures. An axis that has no meaning for an arm is `None` there.
        runs: The `Run` of each name that has started.
    """

    def __init__(self, directory: SweepDirectory) -> None:
        manifest = directory.read()
        records = [RunRecord.read(e, directory.run(e)) for e in (manifest.runs if manifest else ())]
        self.table = runs_table(records).dicts()
        self.runs = {r.entry.name: Run(directory.run(r.entry)) for r in records if r.started}

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each run and round, with the run's name, arm, axes and seed."""
        rows = []
        for row in self.table:
            about = dict(list(row.items())[: list(row).index("status")])
            run = self.runs.get(row["run"])
            rows += [about | line for line in (run.metrics if run else ())]
        return rows

    def __repr__(self) -> str:
        return f"Sweep({len(self.table)} runs)"


def _label(step: Step) -> str:
    """Such as "rotate ±10" or "equalize"."""
    if step.magnitude is None:
        return step.op
    sign = {"fixed": "", "random": "±", "around_one": "1 ± "}[step.sign]
    return f"{step.op} {sign}{' to '.join(f'{x:g}' for x in dict.fromkeys(step.bounds))}"
