"""What every registered search must do, one that is added from outside the package included."""

import json

import numpy as np
import pytest
from support import assert_same_run, log, quick_config

import jaxaug
from jaxaug import policies
from jaxaug.config import fields
from jaxaug.rundir.directory import Log
from jaxaug.search import ChildOptions, Children, Outcome
from jaxaug.training.job import Job

pytestmark = pytest.mark.slow


class GreedyOp:
    """A user's search: tries ops one by one on children, and keeps the best."""

    class Options(ChildOptions, frozen=True):
        level: int = 5

    def __init__(self, task, options):
        self.children, self.level = Children(task, options, 2, "accuracy"), options.level
        self.rounds = 3
        self.workload = self.children.workload(self.rounds)

    def stage(self, op):
        return policies.Stage(
            (policies.Choice((self.children.space.scales[op].step(self.level),)),)
        )

    def init(self):
        return np.zeros((3, 2), np.float32)

    def step(self, state, index):
        state = state.copy()
        state[index], metrics = self.children.score([self.stage(2 * index + i) for i in (0, 1)])
        return state, metrics

    def export(self, state):
        return Outcome(policies.from_choices(self.stage(state.argmax()).choices))

    def images_trained(self, rounds):
        return self.children.images_trained(2 * rounds)


jaxaug.search.register("greedy_op", GreedyOp)

# Few ops keep the programs quick to compile. A search that is not listed runs with its defaults.
FEW = {"space": "few"}
SMALL = {
    "ohl": FEW,
    "factors": {"exclude": "blur sharpness posterize solarize autocontrast equalize contrast"},
    "autoaugment": FEW | {"trials": 6, "num_replicas": 2, "keep": 3},
    "fast_autoaugment": FEW | {"folds": 2, "repeats": 2, "trials": 2, "keep": 1},
    "pba": FEW | {"num_replicas": 4, "interval_epochs": 0.5},
    "randaugment": FEW | {"num_ops": (1, 2), "magnitudes": (1, 4, 9), "num_replicas": 2},
    "greedy_op": FEW,
}
_OPS = ("shear_x", "shear_y", "translate_x", "rotate", "solarize", "invert")
jaxaug.spaces.register(
    jaxaug.spaces.Space("few", map(jaxaug.spaces.get("autoaugment").ops.get, _OPS))
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The digits, and the digits with another test split."""
    digits, folder = jaxaug.data.load("digits", val_size=0), tmp_path_factory.mktemp("data")
    train, test = digits.train, digits.test
    for name, images in (("true", test.images), ("other", 255 - test.images[::-1])):
        arrays = {"x_train": train.images, "y_train": train.labels}
        np.savez(folder / f"{name}.npz", **arrays, x_test=images, y_test=test.labels)
    return folder


def config_of(name, source, **overrides):
    options = {f"search.{field}": value for field, value in SMALL.get(name, {}).items()}
    net = ("OwnLinen", "OwnNnx")[len(name) % 2]
    return quick_config(name, net, **options, **{"data.source": source}, **overrides)


@pytest.fixture(scope="module", params=jaxaug.search.names())
def finished(request, sources, tmp_path_factory):
    workdir = tmp_path_factory.mktemp(request.param)
    config = config_of(request.param, sources / "true.npz")
    return config, workdir, jaxaug.run(config, workdir)


def test_stopping_and_resuming_in_every_stage_equals_not_stopping(finished, tmp_path, monkeypatch):
    config, workdir, _ = finished
    append, logged = Log.append, set()

    def stop_before_a_new_line(self, line):
        if "images_trained" in line and line["round"] % 2 and line["round"] not in logged:
            logged.add(line["round"])
            append(self, line)  # The line is ahead of the checkpoint, as after a kill.
            raise KeyboardInterrupt
        append(self, line)

    monkeypatch.setattr(Log, "append", stop_before_a_new_line)
    for _ in log(workdir)[::2]:
        with pytest.raises(KeyboardInterrupt):
            jaxaug.run(config, tmp_path)
        if max(logged) > 1 and not config.search.name.startswith("fast"):  # Its folds come first.
            assert jaxaug.load_policy(tmp_path / "policy.json").op_shares()
    jaxaug.run(config, tmp_path)
    assert_same_run(tmp_path, workdir)


def test_the_export_round_trips(finished, tmp_path):
    _, workdir, result = finished
    policy = jaxaug.load_policy(workdir / "policy.json")
    policy.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (workdir / "policy.json").read_text()
    assert policy.op_shares() == result.op_shares
    assert (
        jaxaug.pillow.Transform.load(workdir / "policy.json").spec.op_shares() == result.op_shares
    )


def test_the_test_split_changes_nothing_but_the_score(finished, sources, tmp_path):
    config, workdir, result = finished
    other = jaxaug.run(config_of(config.search.name, sources / "other.npz"), tmp_path)
    assert_same_run(tmp_path, workdir)
    assert other.test_loss != result.test_loss


def test_the_dry_run_counts_what_the_run_trains(finished):
    config, workdir, result = finished
    estimate = jaxaug.dry_run(config)
    assert estimate.images_trained == result.images_trained == log(workdir)[-1]["images_trained"]
    assert estimate.retraining_images == result.retraining_images
    assert result.iterations_at_1024 == result.images_trained / 1024
    assert [line["round"] for line in log(workdir)] == list(range(1, len(log(workdir)) + 1))
    assert estimate.seconds > 0 and estimate.memory > 0


def test_other_candidates_compile_nothing(finished, sources, compilations):
    config, workdir, _ = finished
    other = config_of(config.search.name, sources / "true.npz", seed=5)
    search = Job(fields.check(other), None).search
    state, losses = search.init(), []
    for index in range(search.rounds):
        state, metrics = search.step(state, index)
        losses.append(metrics.get("train_loss"))
    assert not compilations
    assert losses[0] != pytest.approx(log(workdir)[0]["train_loss"])


def test_the_report_parts_children_from_the_final_model_and_ranks_a_grid(finished):
    config, workdir, result = finished
    jaxaug.report(workdir)
    assert (workdir / "report/curves.png").exists()
    assert (workdir / "report/children.png").exists() == bool(result.retraining_images)
    assert (workdir / "report/grid.csv").exists() == (config.search.name == "randaugment")
    if config.search.name == "randaugment":
        cells = np.loadtxt(workdir / "report/grid.csv", delimiter=",", skiprows=1)
        space = jaxaug.spaces.get("few")
        best = policies.fixed.rand_augment_stage(space, int(cells[0, 0]), cells[0, 1])
        expected, kept = policies.from_spec(space.describe(best)), workdir / "policy.json"
        assert len(cells) == 6 and jaxaug.load_policy(kept).to_spec() == expected.to_spec()


def test_the_result_is_json(finished):
    _, workdir, result = finished
    assert json.loads((workdir / "result.json").read_text()) == vars(result)
