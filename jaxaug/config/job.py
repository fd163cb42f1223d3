"""A run that is ready to start: its data, its resolved settings, and its search."""

import contextlib
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Any

import jaxaug
from jaxaug import cluster, hardware
from jaxaug import search as searches
from jaxaug.config import automatic, fields, fixed_policy, identity
from jaxaug.config.settings import Settings
from jaxaug.config.task import Reading, Statistics, channel_statistics, load_data, make_task
from jaxaug.data import Dataset
from jaxaug.errors import InputError
from jaxaug.policies import Policy, Schedule
from jaxaug.rundir.directory import RunDirectory
from jaxaug.search.base import Workload
from jaxaug.search.plain import Plain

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
        hardware.use_every_core()
        hardware.keep_compiled_programs(asked.runtime.compilation_cache)
        self.asked, self._directory = asked, directory
        self._policy = fixed_policy.build(asked.policy)
        stored = directory.stored_config() if directory else {}
        inherited = identity.inherit(asked, stored)
        self._reading = Reading.of(stored) if stored else reading or Reading()
        self.dataset = load(inherited, self._reading)
        self.settings = automatic.resolve(inherited, self.dataset)

    @property
    def directory(self) -> RunDirectory:
        assert self._directory is not None, "Only a dry run has no directory."
        return self._directory

    @functools.cached_property
    def task(self) -> searches.Task:
        """The task of the search. Only a final training may have the validation images too."""
        return self._task(self._policy, final=self._name == "none")

    @functools.cached_property
    def search(self) -> searches.Search:
        return searches.get(self._name)(self.task, fields.search_options(self.settings))

    @property
    def workload(self) -> Workload:
        return getattr(self.search, "workload", Workload(self.task))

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
        if self.settings.train.with_validation and self._name != "none" and not retrains:
            raise InputError(
                f"train.with_validation is set, but the search {self._name!r} chooses on the "
                "validation images while it trains the final model; leave it unset."
            )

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
            yield

    def _task(self, policy: Policy | Schedule, final: bool) -> searches.Task:
        return make_task(self.settings, self.dataset, policy, self._statistics, final)

    @functools.cached_property
    def _statistics(self) -> Statistics:
        return channel_statistics(self.settings, self.dataset.train, self._reading)

    def _is_stored(self) -> bool:
        if stored := self.directory.stored_config():
            identity.require_same(self._record, stored, self.directory.path)
        return bool(stored)

    @property
    def _name(self) -> str:
        return self.settings.search["name"]

    @functools.cached_property
    def _record(self) -> dict[str, Any]:
        digest = hashlib.sha256(repr(self._policy.to_spec()).encode()).hexdigest()[:16]
        contents = {"data.source": self.dataset.fingerprint, "policy.name": digest}
        return identity.record(self.asked, self.settings, contents)


@functools.cache
def _environment() -> dict[str, Any]:
    packages = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
    versions = {"jaxaug": jaxaug.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in packages}
    return {"versions": versions, "devices": hardware.describe_devices()}
