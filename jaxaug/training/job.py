"""A run that is ready to start: its data, its resolved settings, and its search."""

import contextlib
import functools
import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

import jaxaug
from jaxaug import search as searches
from jaxaug.config import automatic, fields, fixed_policy, idle, init_from
from jaxaug.config.settings import Settings
from jaxaug.config.task import Reading, Statistics, channel_statistics, load_data, make_task
from jaxaug.data import Dataset
from jaxaug.data.sources import kind_of
from jaxaug.devices import choosing, cluster, hardware
from jaxaug.errors import InputError
from jaxaug.policies import Policy, Schedule
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search import Workload
from jaxaug.search.plain import Plain
from jaxaug.training import identity

Loader = Callable[[Settings, Reading], Dataset]


class Job:
    """Making one reads the data. The model is traced when `search` is first used."""

    def __init__(
        self,
        asked: Settings,
        directory: RunDirectory | None,
        load: Loader = load_data,
        reading: Reading | None = None,
    ) -> None:
        self.asked, self._directory = asked, directory
        if directory:
            refuse_as_workdir(asked.data.source, directory.path)
        self._policy = fixed_policy.build(asked.policy)
        stored = directory.stored_config() if directory else {}
        self._reading = Reading.of(stored) if stored else reading or Reading()
        self._given = identity.inherit(asked, stored)
        self.dataset = load(self._given, self._reading)
        self.settings = self._resolved()
        self.name: str = self.settings.search["name"]
        self.kind, self.options = searches.get(self.name), fields.search_options(self.settings)
        self.is_new = not stored

    @property
    def needs_timing(self) -> bool:
        """Whether its length is still to be fitted to `train.minutes`."""
        return self.is_new and bool(self.asked.train.minutes)

    @property
    def may_choose_width(self) -> bool:
        return self.asked.model.width is None and self.asked.train.init_from is None

    def choose(self, width: int | None = None, **train: Any) -> None:
        """Sets fields that were left automatic. Those that follow from them are chosen again."""
        given, replace = self._given, msgspec.structs.replace
        model = replace(given.model, width=width or given.model.width)
        self._given = replace(given, model=model, train=replace(given.train, **train))
        self.settings = self._resolved()
        for built in ("task", "search", "_record"):
            vars(self).pop(built, None)

    @property
    def directory(self) -> RunDirectory:
        assert self._directory is not None, "Only a dry run has no directory."
        return self._directory

    @functools.cached_property
    def task(self) -> searches.Task:
        """The task of the search. Only a final training may have the validation images too."""
        return self._task(self._policy, final=not self.kind.learns)

    @functools.cached_property
    def search(self) -> searches.Search:
        return self.kind(self.task, self.options)

    @property
    def workload(self) -> Workload:
        return self.search.workload or Workload(self.task)

    def retraining(self, policy: Policy | Schedule) -> Any:
        return Plain(self._task(policy, final=True), Plain.Options())

    def images_to_train(self) -> tuple[int, int]:
        """In the search, and in the retraining after it."""
        searching = self.search.images_trained(self.search.rounds)
        if not self.workload.retrains:
            return searching, 0
        final = self.retraining(self._policy)
        return searching, final.images_trained(final.rounds)

    def check(self) -> None:
        """Raises what building the model and the search would raise. It compiles nothing."""
        retrains = self.workload.retrains
        if self.settings.train.with_validation and self.kind.learns and not retrains:
            raise InputError(
                f"train.with_validation is set, but the search {self.name!r} chooses on the "
                "validation images while it trains the final model; leave it unset."
            )

    @property
    def idle(self) -> dict[str, str]:
        """The fields that are set to no effect. A stored run goes on as it began."""
        return idle.fields_of(self.asked, self.settings) if self.is_new else {}

    def finished(self) -> bool:
        """Whether the directory holds this run's result. Another run there is refused."""
        return self._is_stored() and self.directory.result.exists()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Takes the directory for this run, once the run is known to be sound."""
        self.check()
        with self.directory.locked() if cluster.is_first() else contextlib.nullcontext():
            if cluster.is_first() and not self._is_stored():
                shape = {
                    "image_shape": self.dataset.image_shape,
                    "earlier_rules": self._reading.earlier_rules,
                }
                self.directory.store_config(self._record | shape | _environment())
            cluster.wait_for_all()
            with choosing.kept_in(self.directory.choices):
                yield

    def _resolved(self) -> Settings:
        reading = self._reading
        return automatic.resolve(self._given, self.dataset, reading.earlier_rules, reading.model)

    def _task(self, policy: Policy | Schedule, final: bool) -> searches.Task:
        return make_task(self.settings, self.dataset, policy, self._statistics, final)

    @functools.cached_property
    def _statistics(self) -> Statistics:
        return channel_statistics(self.settings, self.dataset.train, self._reading)

    def _is_stored(self) -> bool:
        if stored := self.directory.stored_config():
            identity.require_same(self._record, stored, self.directory.path)
        return bool(stored)

    @functools.cached_property
    def _record(self) -> dict[str, Any]:
        spec = self._policy.to_spec()
        contents = {"data.source": self.dataset.fingerprint, "policy.name": spec.digest()}
        if source := init_from.source_of(self.settings):
            contents["train.init_from"] = source.digest
        report = {"learns": self.kind.learns, **self.kind.report(self.options)}
        return identity.record(self.asked, self.settings, contents, spec) | {"report": report}


def refuse_as_workdir(source: str, workdir: Path) -> None:
    """The directory of a run or a sweep is never read as data, so it cannot be the data's own."""
    if workdir.resolve() == Path(source).expanduser().resolve() and kind_of(source) == "folder":
        raise InputError("The workdir is the data's own folder; give one inside it, or elsewhere.")


@functools.cache
def _environment() -> dict[str, Any]:
    packages = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
    versions = {"jaxaug": jaxaug.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in packages}
    return {"versions": versions, "devices": hardware.describe_devices()}
