"""`jaxaug.run`: from a config to a finished run directory."""

import contextlib
import dataclasses
import errno
import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import jaxaug
from jaxaug import classifier, files, host_loop, replicas
from jaxaug import search as searches
from jaxaug.config import automatic, fields, fixed_policy, identity
from jaxaug.config.settings import Settings
from jaxaug.config.task import load_data, make_task
from jaxaug.data import Dataset, Split, summary
from jaxaug.errors import JaxaugError, RunError
from jaxaug.learner import Scores
from jaxaug.models import Weights
from jaxaug.rundir.directory import RunDirectory, read_json, write_json
from jaxaug.search.population import Population
from jaxaug.spec import policy_file


@dataclasses.dataclass(frozen=True)
class Result:
    """The content of `result.json`, by attribute or by key."""

    test_accuracy: float
    test_balanced_accuracy: float
    test_loss: float
    val_accuracy: float | None
    images_trained: int
    seconds: float
    op_shares: dict[str, float]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def run(config: ConfigDict | Mapping[str, Any], workdir: files.PathLike) -> Result:
    """Trains, and searches if the config says so. Called again, it resumes or returns at once.

    Raises:
        InputError: The config, the data or the directory cannot be used. Nothing was compiled.
        RunError: Training diverged, or memory or disk ran out. The last checkpoint is kept.
    """
    asked = fields.check(config)
    replicas.use_every_core()
    policy = fixed_policy.build(asked.policy)
    directory = RunDirectory(workdir)
    stored = directory.stored_config()
    inherited = identity.inherit(asked, stored)
    if asked.runtime.compilation_cache:
        replicas.keep_compiled_programs()

    with _faults_explained(directory):
        dataset = load_data(inherited, max(stored.get("image_shape", [0])[:2]))
        settings = automatic.resolve(inherited, dataset)
        policy_digest = hashlib.sha256(repr(policy.to_spec()).encode()).hexdigest()[:16]
        contents = {"data.source": dataset.fingerprint, "policy.name": policy_digest}
        record = identity.record(asked, settings, contents)
        task = make_task(settings, dataset, policy)
        search = searches.get(settings.search["name"])(task, fields.search_options(settings))

        with directory.locked():
            if stored := directory.stored_config():
                identity.require_same(record, stored, directory.path)
            else:
                directory.store_config(
                    record | {"image_shape": dataset.image_shape} | _environment()
                )
            if not directory.result.exists():
                _train(search, task, settings, dataset, directory)
            return Result(**read_json(directory.result))


def _train(
    search: searches.Search,
    task: searches.Task,
    settings: Settings,
    dataset: Dataset,
    directory: RunDirectory,
) -> None:
    runtime = settings.runtime
    _introduce(dataset, settings, directory)
    final = host_loop.drive(search, directory, runtime.checkpoint_seconds, runtime.progress)
    outcome = search.export(final.state)
    spec = outcome.policy.to_spec()
    policy_file.save(spec, directory.policy)
    description = classifier.Description(
        str(settings.model.name),
        settings.model.width,
        list(dataset.class_names),
        list(dataset.image_shape),
        dataset.resized_crop,
        np.asarray(task.learner.preprocess.mean).tolist(),
        np.asarray(task.learner.preprocess.std).tolist(),
    )
    classifier.save(directory.weights, outcome.weights, description)

    assert dataset.test is not None
    test = _score(task, outcome.weights, dataset.test)
    result = Result(
        test_accuracy=float(test.accuracy),
        test_balanced_accuracy=float(test.balanced_accuracy),
        test_loss=float(test.loss),
        val_accuracy=directory.last_logged().get("val_accuracy"),
        images_trained=search.images_trained(search.rounds),
        seconds=round(final.seconds, 2),
        op_shares=spec.op_shares(),
    )
    write_json(directory.result, vars(result))  # Written last: it marks the run as finished.


def _introduce(dataset: Dataset, settings: Settings, directory: RunDirectory) -> None:
    """Says what is about to be trained on. Warnings are printed even without `runtime.progress`."""
    facts = summary.summarize(dataset)
    write_json(directory.data, facts)
    train: Any = settings.train
    plan = (
        f"Training {settings.model.name} for {train.epochs:g} epochs at batch {train.batch_size}."
    )
    lines = list(summary.warnings(facts, searches=settings.search["name"] != "none"))
    for line in [*summary.count_table(facts), *lines, plan] if settings.runtime.progress else lines:
        print(line, file=sys.stderr)


def _score(task: searches.Task, weights: Weights, split: Split) -> Scores:
    placement = replicas.place(1)
    population = Population.create(task.learner, task.seed, placement)
    single = placement.put(jax.tree.map(lambda x: np.asarray(x)[None], weights))
    scores = population.evaluate(single, task.feed(split, placement).evaluation())
    return jax.tree.map(lambda x: np.asarray(x, np.float64)[0], scores)


def _environment() -> dict[str, Any]:
    packages = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
    versions = {"jaxaug": jaxaug.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in packages}
    return {"versions": versions, "devices": replicas.describe_devices()}


@contextlib.contextmanager
def _faults_explained(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except JaxaugError:
        raise
    except Exception as error:
        # Orbax's storage layer reports a full disk in words, and as exhausted resources.
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full or any(s in str(error) for s in ("No space left", "quota", "File too large")):
            raise RunError(
                f"The disk is full. Free some space for {directory.path} and run the same command "
                "again; it resumes from the last checkpoint."
            ) from error
        if replicas.is_out_of_memory(error):
            raise RunError(
                "The device ran out of memory. Lower train.batch_size, search.num_replicas or "
                "model.width, or set runtime.placement to sequence."
            ) from error
        raise
