"""Takes a round of several runs as one compiled program, where one run leaves devices idle."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import msgspec

from jaxaug import search as searches
from jaxaug.config import fields
from jaxaug.config.settings import Settings
from jaxaug.devices import replicas
from jaxaug.search.protocol import Metrics
from jaxaug.search.rounds import CompiledSearch
from jaxaug.training.job import Job

_VALUES = (
    *("seed", "policy.magnitude", "policy.probability"),
    *("train.learning_rate", "train.weight_decay", "train.momentum", "train.label_smoothing"),
    "train.warmup_epochs",
)


def program_of(settings: Settings) -> bytes:
    """Equal for runs that differ only in values, and so share their compiled programs."""
    values = (*_VALUES, *(f"search.{n}" for n in searches.get(settings.search["name"]).values))
    return msgspec.json.encode(
        {k: v for k, v in fields.as_json(settings).items() if k not in values}
    )


class Cohort:
    """Runs of one program, side by side on one copy of their data."""

    def __init__(self, placement: replicas.Placement, first: CompiledSearch) -> None:
        self.placement, task = placement, first.runner.task
        self._feeds = [split and task.feed(split, placement) for split in (task.train, task.val)]

    @classmethod
    def suited_to(cls, job: Job, runs: int) -> "Cohort | None":
        search = job.search
        if (
            not isinstance(search, CompiledSearch)
            or not search.is_only_its_round
            or search.runner.streams
            or job.task.placement != "auto"
        ):
            return None
        placement = replicas.place_runs(
            runs, search.runner.placement, job.task.learner.model.parameters
        )
        return cls(placement, search) if placement else None

    def step(
        self, runs: Sequence[Any], states: Sequence[Any], index: int
    ) -> list[tuple[Any, Metrics]]:
        """What each search's own `step` would give. Copies of the last fill any spare places."""
        own = []
        for search, state in zip(runs, states, strict=True):
            runner, (function, constants) = copy.copy(search.runner), search.round()
            runner.train, runner.val = self._feeds
            within = dataclasses.replace(runner.placement, devices=(), sharded=False)
            population = dataclasses.replace(search.runner.population, placement=within)
            chunks = runner.chunks(index)
            own.append(
                (population, constants, state, [[c.batches for c in part] for part in chunks])
            )
        data = [[chunk._replace(batches=None) for chunk in part] for part in chunks]
        own += own[-1:] * (self.placement.count - len(own))
        results = _rounds(self.placement, function, data, self.placement.put(own))
        return [
            (s.runner.placement.put(state), metrics)
            for s, (state, metrics) in zip(runs, results, strict=False)
        ]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _rounds(placement: replicas.Placement, function: Callable, data: Any, own: list) -> list:
    def one(data: Any, own: Any) -> Any:
        *arguments, batches = own
        chunks = [
            [chunk._replace(batches=rows) for chunk, rows in zip(*part, strict=True)]
            for part in zip(data, batches, strict=True)
        ]
        return function(*arguments, *chunks)

    results = placement.map(one, data, jax.tree.map(lambda *each: jnp.stack(each), *own))
    return placement.everywhere([replicas.pick(results, run) for run in range(len(own))])
