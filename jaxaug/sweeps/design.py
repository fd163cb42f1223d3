"""Turns a grid into runs, each named after its settings so that it is found again."""

import copy
import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from ml_collections import ConfigDict

from jaxaug import schema, usercode
from jaxaug import search as searches
from jaxaug.config import automatic, fields, idle, search_section
from jaxaug.config.settings import Seed, Settings
from jaxaug.config.task import Reading
from jaxaug.data import Dataset
from jaxaug.errors import InputError, suggest
from jaxaug.rundir.directory import RunDirectory
from jaxaug.rundir.sweep import SEARCH, VERSION, Entry, Manifest
from jaxaug.sweeps.controls import Arm, Controls, Overrides
from jaxaug.training.job import Job, Loader

Grid = Mapping[str, Iterable[Any] | Mapping[str, Overrides]]
MOST_RUNS = 10_000
_NO_PART_OF_A_CELL = ("seed", "runtime.", "data.dir")


class Run(NamedTuple):
    entry: Entry
    settings: Settings | None
    fault: str = ""
    """Why there are no settings."""


class _Point(NamedTuple):
    """A value on an axis, and the fields that it sets."""

    axis: str
    value: Any
    overrides: Overrides


class Design:
    """The runs of a sweep. Making one checks every cell against its data, and compiles nothing."""

    def __init__(
        self,
        config: ConfigDict,
        grid: Grid,
        seeds: int | Iterable[int],
        controls: Controls,
        load: Loader,
        reading: Reading | None = None,
    ) -> None:
        self._reading = reading or Reading()
        self._config, self._load, self._loaded = config, load, {}  # type: ignore[var-annotated]
        self.base = fields.as_json(fields.check(config))
        grid = dict(grid)
        self._seeds = _seeds(grid.pop("seed", seeds), self.base["seed"])
        axes = [self._axis(name, values) for name, values in grid.items()]
        if (count := math.prod(map(len, axes)) * len(self._seeds)) > MOST_RUNS:
            raise InputError(f"The grid has {count:,} runs, and a sweep holds {MOST_RUNS:,}.")
        self._kinds: set[type[searches.Search]] = set()
        self._cells: list[tuple[dict[str, Any], dict[str, str]]] = []  # Fields, and idle ones.
        runs = (run for cell in itertools.product(*axes) for run in self._runs_of(cell, controls))
        self.runs = list({(run.entry.arm, run.entry.name): run for run in runs}.values())
        if not any(run.settings for run in self.runs):
            raise InputError(self.runs[0].fault)
        controls.require_all(self._kinds)

    def _refuse_idle_fields(self) -> None:
        """A value may have no effect in some of the cells that have it, but not in all of them."""
        used = {(p, repr(x)) for flat, own in self._cells for p, x in flat.items() if p not in own}
        for flat, own in self._cells:
            idle.refuse({p: why for p, why in own.items() if (p, repr(flat[p])) not in used})

    def job(self, run: Run, directory: RunDirectory | None) -> Job:
        assert run.settings is not None
        return Job(run.settings, directory, self._data, self._reading)

    def merged(self, stored: Manifest | None) -> Manifest:
        """The stored runs and these. A sweep over another config is refused."""
        entries = {(run.entry.arm, run.entry.name): run.entry for run in self.runs}
        if stored is None:
            self._refuse_idle_fields()
            return Manifest(VERSION, self.base, tuple(entries.values()))
        for path, value in self.base.items():
            before = stored.base.get(path, value)
            before, value = (self._unset_if_constant(path, x) for x in (before, value))
            if usercode.plain(before) != usercode.plain(value) and not path.startswith(
                _NO_PART_OF_A_CELL
            ):
                raise InputError(
                    f"The workdir holds a sweep with {path}={before!r}, not {value!r}; choose "
                    "another workdir, or put that field in the grid."
                )
        # A run from before an axis was added stands at the config's value on it.
        axes = {axis for entry in (*stored.runs, *entries.values()) for axis in entry.values}
        usual = {axis: value for axis, value in self.base.items() if axis in axes}
        kept = (_set_apart(entry, list(entries.values())) for entry in stored.runs)
        entries = {(entry.arm, entry.name): entry for entry in kept} | entries
        return Manifest(VERSION, self.base, tuple(_placed(e, usual) for e in entries.values()))

    def _axis(self, name: str, values: Any) -> list[_Point]:
        if isinstance(values, Mapping) and all(isinstance(v, Mapping) for v in values.values()):
            points = [_Point(name, str(label), own) for label, own in values.items()]
        else:
            several = isinstance(values, Iterable) and not isinstance(values, str)
            points = [_Point(name, x, {name: x}) for x in (values if several else [values])]
        if not points:
            raise InputError(f"The grid's axis {name!r} has no values.")
        known = {
            f"search.{f}"
            for s in searches.names()
            for f in searches.get(s).Options.__struct_fields__
        }
        for path in (
            {path for point in points for path in point.overrides} - known - self.base.keys()
        ):
            raise InputError(
                f"Unknown config field {path!r}; {suggest(path, known | self.base.keys())}"
            )
        return points

    def _runs_of(self, cell: Sequence[_Point], controls: Controls) -> Iterator[Run]:
        own = {path: value for point in cell for path, value in point.overrides.items()}
        runs, job = self._arm(Arm(SEARCH, {}), cell, own)
        yield from runs
        if job:
            self._kinds.add(job.kind)
            self._cells.append((fields.as_json(job.settings), job.idle))
            for arm in controls.of(job):
                yield from self._arm(arm, cell, own)[0]

    def _arm(
        self, arm: Arm, cell: Sequence[_Point], own: Overrides
    ) -> tuple[list[Run], Job | None]:
        job, fault, changes = None, "", arm.changes
        try:
            config = _changed(copy.deepcopy(self._config), own)
            of_cell = fields.as_json(fields.parse(config))
            settings = fields.check(_changed(config, changes))
            if settings.train.minutes:
                raise InputError(
                    "A sweep compares runs of one length: set train.epochs, not minutes."
                )
            (checked := Job(settings, None, self._data, self._reading)).check()
            job, flat = checked, fields.as_json(settings)
            shown = {path: of_cell[path] for path in arm.follows} | flat
        except InputError as error:
            shown = flat = self.base | json.loads(json.dumps({**own, **changes}, default=str))
            fault = str(error)
        kept = [
            p for p in cell if all(path in shown and path not in changes for path in p.overrides)
        ]
        values = {p.axis: shown[p.axis] if p.axis in p.overrides else p.value for p in kept}
        group = {
            p.axis: values.get(p.axis, p.value) for p in cell if any(map(_groups, p.overrides))
        }
        # The config's own code goes by its name, so that redefining it is noticed and refused.
        flat = {
            path: usercode.plain(x) if x == self.base.get(path) else x for path, x in flat.items()
        }
        flat = {path: self._unset_if_constant(path, x) for path, x in flat.items()}
        name = _cell_name(flat | _as_automatic(job) if job else flat)

        def run(seed: int) -> Run:
            asked = msgspec.structs.replace(job.asked, seed=seed) if job else None
            return Run(Entry(arm.label, name, seed, values, group), asked, fault)

        return [*map(run, self._seeds)], job

    def _unset_if_constant(self, path: str, value: Any) -> Any:
        """A sweep from before 0.3.0 stored the values of some fields that are automatic now."""
        constant = automatic.FOR_SGD.get(path.removeprefix("train."))
        return None if self._reading.earlier_rules and value == constant else value

    def _data(self, settings: Settings, reading: Reading) -> Dataset:
        """Holds one data set, which consecutive runs share."""
        source = (
            settings.data,
            settings.runtime.stream,
            settings.model.pretrained,
            settings.train.init_from,
        )
        held = self._loaded.get(key := (*source, reading.earlier_rules))
        if held is None or reading.size not in (None, held.image_shape[:2]):
            self._loaded.clear()
            self._loaded[key] = self._load(settings, reading)
        return self._loaded[key]


def _changed(config: ConfigDict, changes: Overrides) -> ConfigDict:
    """A search that a cell or a control names starts from its own defaults, as with `--search`."""
    fields.choose(config, None, None, changes.get("search.name"), None)
    return fields.overridden(config, {k: v for k, v in changes.items() if k != "search.name"})


def _set_apart(stored: Entry, current: list[Entry]) -> Entry:
    """A stored control whose definition has changed since is kept, under a label of its own."""
    same = {
        e.cell
        for e in current
        if (e.arm, e.values, e.group) == (stored.arm, stored.values, stored.group)
    }
    if stored.arm == SEARCH or not same or stored.cell in same:
        return stored
    return msgspec.structs.replace(stored, arm=f"{stored.arm} (as first defined)")


def _seeds(seeds: Any, first: int) -> list[int]:
    given = range(first, first + seeds) if isinstance(seeds, int) else seeds
    listed = list(itertools.islice(given, MOST_RUNS + 1)) if isinstance(given, Iterable) else []
    if not listed:
        raise InputError(f"seeds is how many, or a list of them, got {seeds!r}.")
    return list(dict.fromkeys(schema.parse(listed, list[Seed], "seeds", lenient=True)))


def _groups(path: str) -> bool:
    return path.startswith(("data.", "model."))


def _placed(entry: Entry, usual: dict[str, Any]) -> Entry:
    groups = {axis: value for axis, value in usual.items() if _groups(axis)}
    values = (usual if entry.arm == SEARCH else groups) | entry.values
    return msgspec.structs.replace(entry, values=values, group=groups | entry.group)


@functools.cache
def _defaults(search: str) -> dict[str, Any]:
    return fields.as_json(Settings(search={"name": search, **search_section.defaults(search)}))


def _as_automatic(job: Job) -> dict[str, None]:
    """The search's fields that are set to what they would be anyway, as if they were unset."""
    usual = job.kind.automatic(job.options, job.dataset.usual)
    same = (name for name, value in usual.items() if job.settings.search[name] == value)
    return {f"search.{name}": None for name in same if name not in job.kind.when_named}


def _cell_name(flat: Mapping[str, Any]) -> str:
    """Fields at their defaults do not count, so that a name outlives the adding of a field."""
    search = flat["search.name"] if flat["search.name"] in searches.names() else "none"
    own = {
        path: value
        for path, value in flat.items()
        if value != _defaults(search).get(path) and not path.startswith(_NO_PART_OF_A_CELL)
    }
    digest = hashlib.sha256(json.dumps([search, own], sort_keys=True).encode()).hexdigest()
    return f"{''.join(filter(str.isalnum, search))}-{digest[:10]}"
