"""What is particular to each search, policies that move between runs, and the papers' costs."""

import json
import shutil

import jax
import numpy as np
import pytest
from support import ROOT, log, needs_devices, quick_config, tiny_config

import jaxaug
from jaxaug import policies, spaces
from jaxaug.cli import main
from jaxaug.config import fields
from jaxaug.search import ChildOptions, Children, autoaugment, pba, sub_policies
from jaxaug.training.job import Job

pytestmark = pytest.mark.slow

jaxaug.spaces.register(spaces.Space("fading", [spaces.Scale("brightness", (0, 1))]))


def search_of(name, **overrides):
    options = {f"search.{k}": v for k, v in overrides.items() if "." not in k}
    options |= {k: v for k, v in overrides.items() if "." in k}
    return Job(fields.check(quick_config(name, **options)), None).search


def finish(search):
    state, lines = search.init(), []
    for index in range(search.rounds):
        state, metrics = search.step(state, index)
        lines.append(metrics)
    return state, lines


@pytest.mark.parametrize("placement", ["sequence", pytest.param("shard", marks=needs_devices)])
def test_the_grid_finds_the_one_magnitude_that_leaves_the_images_visible(placement):
    options = {"space": "fading", "num_ops": 1, "magnitudes": (0, 1), "child_epochs": 12}
    search = search_of(
        "randaugment", **options, **{"runtime.placement": placement, "data.flip": False}
    )
    rewards, _ = finish(search)
    assert rewards[0] < 0.2 and rewards[1] > 0.4
    [(_, step)] = search.export(rewards).policy.to_spec().steps()
    assert step.magnitude == 1


def test_a_child_is_trained_as_plain_training_would():
    plain = search_of("none")
    _, lines = finish(plain)
    children = Children(plain.runner.task, ChildOptions(space="fading"), 2, "loss")
    rewards, _ = children.score([policies.Stage((policies.Choice(()),))] * 2)
    np.testing.assert_allclose(-rewards, float(lines[-1]["val_loss"]), atol=1e-5)


def test_children_have_their_own_model_data_and_recipe():
    own = {
        "child_model": "wrn-10-1",
        "child_images": 100,
        "child_epochs": 3,
        "child_batch_size": 10,
    }
    task = search_of("autoaugment", **own, child_learning_rate=0.5).workload.task
    assert task.learner.model is jaxaug.models.build("wrn-10-1", 10, (8, 8, 1))
    assert np.bincount(task.train.labels).tolist() == [10] * 10
    assert (task.learner.optimization.total_steps, task.learner.optimization.learning_rate) == (
        30,
        0.5,
    )


def test_autoaugment_concatenates_the_five_best_distinct_policies():
    search, rng = search_of("autoaugment", trials=8), np.random.RandomState(0)
    choices = rng.randint(autoaugment.sizes(16), size=(8, 30))
    choices[1] = choices[0]
    rewards = np.array([0.9, 0.9, 0.1, np.nan, 0.5, 0.6, 0.7, 0.8])
    policy = search.export(autoaugment.AutoAugmentState(None, choices, rewards)).policy
    best = autoaugment.points(choices[[0, 7, 6, 5, 4]])
    assert (
        policy.to_spec()
        == sub_policies.concatenated(spaces.get("autoaugment_search"), best).to_spec()
    )
    assert policy.steps.op.shape == (25, 2) and len(spaces.get("autoaugment_search").ops) == 16


@pytest.mark.parametrize("stream", [False, True])
def test_fast_autoaugment_scores_each_fold_on_images_that_it_did_not_train_on(stream):
    options = {"space": "fading", "folds": 2, "repeats": 1, "trials": 14, "keep": 2}
    options |= {"child_epochs": 20, "runtime.stream": stream, "data.flip": False}
    search = search_of("fast_autoaugment", **options)
    folds, labels = search._folds, search.workload.task.train.labels
    assert not np.array_equal(*np.sort(folds.trained))
    for trained, held in zip(folds.trained, folds.held, strict=True):
        assert sorted([*trained, *held]) == list(range(256)) and len(trained) == 153
        assert np.ptp(np.bincount(labels[held])) <= 2
    for chunks, rows in zip(folds.chunks(0), (folds.trained, folds.held), strict=True):
        [chunk] = chunks
        for fold in range(2):
            served = np.asarray(chunk.of(fold).batches).ravel()
            own = {image.tobytes() for image in folds.task.train.images[rows[fold]]}
            assert {x.tobytes() for x in np.asarray(chunk.images)[served[served >= 0]]} <= own

    state, _ = finish(search)
    steps = state.points.reshape(2, 14, 10, 3)
    darkening = (steps[..., 1] * (1 - steps[..., 2])).mean(-1)
    assert np.corrcoef(darkening.ravel(), state.rewards.ravel())[0, 1] < -0.5
    assert search.export(state).policy.steps.op.shape == (2 * 2 * 5, 2)

    half_blank = policies.Stage(
        (policies.Choice((policies.Step("brightness", 0, probability=0.5),)),)
    )
    candidates = policies.Candidates.of(spaces.get("fading"), [half_blank] * 2)
    plain, once, five = (
        folds.population.evaluate(state.models.weights, folds.chunks(0)[1], *how).accuracy
        for how in ((), (candidates, 1), (candidates, 5))
    )
    assert (once < 0.8 * plain).all() and (five > 0.9 * plain).all()


@needs_devices
def test_fast_autoaugments_trials_are_the_same_with_batches_shared_among_devices():
    options = {"space": "fading", "folds": 3, "repeats": 1, "trials": 2, "child_epochs": 1}
    one, four = (
        search_of("fast_autoaugment", **options, **{"runtime.placement": name})
        for name in ("sequence", "shard")
    )
    assert (four._folds.placement.groups, four._scorer.placement.split) == (3, 4)
    np.testing.assert_allclose(finish(four)[0].rewards, finish(one)[0].rewards, atol=1e-4)


@needs_devices
@pytest.mark.parametrize(
    ("name", "options"), [("autoaugment", {"trials": 4}), ("pba", {"interval_epochs": 0.5})]
)
def test_children_learn_the_same_on_one_device_and_on_four(name, options):
    options = options | {"space": "fading", "num_replicas": 2, "reward": "loss"}
    one, four = (
        finish(search_of(name, **options, **{"runtime.placement": placement}))[1]
        for placement in ("sequence", "shard")
    )
    for ours, theirs in zip(one, four, strict=True):
        np.testing.assert_allclose(ours["rewards"], theirs["rewards"], atol=1e-4)


def test_pba_copies_weights_with_genes_and_exports_the_winners_lineage():
    search = search_of("pba", space="fading", num_replicas=4, interval_epochs=0.5, reward="loss")
    state = search.init()
    for index in range(4):
        before, (state, metrics) = state, search.step(state, index)
        parents = metrics["parents"]
        np.testing.assert_array_equal(state.lineages[:, :index], before.lineages[parents, :index])
        if index:
            [replaced] = np.flatnonzero(parents != np.arange(4))
            assert before.rewards[replaced] == before.rewards.min()
            assert before.rewards[parents[replaced]] == before.rewards.max()
    assert not state.lineages[:, 0].any() and state.lineages.any()

    broken = jax.tree.map(
        lambda x: x.at[0].set(np.nan) if x.dtype == "float32" else x, before.members
    )
    rewards = np.array([np.nan, 1, 2, 3], np.float32)
    assert np.isfinite(
        search.step(pba.PbaState(broken, before.lineages, rewards), 3)[0].rewards
    ).all()

    lineages = np.zeros_like(state.lineages)
    lineages[3, 2:] = 10, 0
    schedule = search.export(pba.PbaState(None, lineages, rewards)).policy
    assert schedule.ends.tolist() == [0.5, 1]
    assert schedule.at(0.4).op_shares() == {"identity": 1}
    assert schedule.at(0.6).op_shares()["brightness"] == pytest.approx(1.3 / 1.5)


def test_ohls_final_policy_and_its_whole_schedule_train_another_model_on_other_data(tmp_path):
    jaxaug.run(
        quick_config(**{"search.eta_theta": 1, "search.space": "fading"}), tmp_path / "found"
    )
    schedule = jaxaug.load_policy(tmp_path / "found/schedule.json")
    assert schedule.ends.tolist() == [0.25, 0.5, 0.75, 1]
    np.testing.assert_allclose(schedule.at(0).weights, 0.25)
    for line, progress in zip(log(tmp_path / "found"), (0.3, 0.6, 0.9), strict=False):
        rows = schedule.at(progress).weights.reshape(2, 2).sum(1)
        np.testing.assert_allclose(rows, line["marginals"], rtol=1e-5)
    assert not np.allclose(rows, 0.5)
    assert (tmp_path / "found/schedule.json").read_text().count('"choices"') == 1

    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "rgb.npz", x=rng.integers(0, 256, (450, 6, 6, 3), "uint8"), y=np.arange(450) % 3
    )
    other = {"data.source": tmp_path / "rgb.npz", "train.with_validation": True}
    for name in ("policy.json", "schedule.json"):
        config = quick_config("none", **other, **{"policy.name": tmp_path / "found" / name})
        result = jaxaug.run(config, tmp_path / f"from-{name}")
        assert (result.images_trained, result.val_accuracy) == (2 * (356 // 32) * 32, None)
        used = (tmp_path / f"from-{name}/policy.json").read_text()
        assert used == (tmp_path / "found" / name).read_text()


def test_a_version_2_file_keeps_its_meaning_and_names_its_faults(tmp_path):
    stored = ROOT / "tests/stored/policy-v2.json"
    schedule = jaxaug.load_policy(stored)
    assert schedule.at(0.1).op_shares() == {"invert": 0.75, "rotate": 0.25}
    assert schedule.at(0.9).op_shares() == {"invert": 0, "rotate": 1}
    assert int(schedule.at(0.9).draws) == 2
    for weights, message in (
        ([1], "needs 2 numbers"),
        ([1, -1], r"weights\[1\]"),
        ([0, 0], "positive"),
    ):
        document = json.loads(stored.read_text())
        document["stages"][1]["weights"] = weights
        (tmp_path / "bad.json").write_text(json.dumps(document))
        with pytest.raises(jaxaug.InputError, match=rf"stages\[1\].*{message}"):
            jaxaug.load_policy(tmp_path / "bad.json")


def test_a_finished_run_of_the_first_release_opens(tmp_path):
    workdir = shutil.copytree(ROOT / "tests/stored/finished-v1", tmp_path / "run")
    result = jaxaug.run(tiny_config("none"), workdir)
    assert (result.images_trained, result.iterations_at_1024, result.retraining_images) == (
        512,
        0.5,
        0,
    )
    test = jaxaug.data.load("digits").test
    predicted = jaxaug.load_model(workdir).probabilities(test.images).argmax(-1)
    assert (predicted == test.labels).mean() == pytest.approx(result.test_accuracy, abs=0.01)


@pytest.mark.parametrize(
    ("data", "held_out", "published", "ratio"),
    [("cifar10", 45_000 / 50_000, 7.03e6, 60), ("imagenet", 1_231_167 / 1_281_167, 1.76e7, 24)],
)
def test_dry_runs_give_the_papers_cost_ratios_with_no_data(data, held_out, published, ratio):
    configs = (
        fields.from_file(ROOT / f"configs/{data}_{name}.py") for name in ("autoaugment", "ohl")
    )
    theirs, ours = (jaxaug.dry_run(config).search_images for config in configs)
    assert theirs / 1024 == pytest.approx(published, rel=0.01)
    assert theirs / (ours / held_out) == pytest.approx(ratio, rel=0.03)


def test_a_dry_run_prints_the_cost_and_writes_nothing(tmp_path, capsys, compilations):
    config = ROOT / "configs/digits_pba.py"
    assert main(["run", f"--config={config}", "--dry-run", f"--workdir={tmp_path / 'run'}"]) == 0
    assert "159,360 images trained" in capsys.readouterr().out
    assert not (tmp_path / "run").exists() and not any("round" in name for name in compilations)
