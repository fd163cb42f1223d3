"""Users' optimisers, losses, rewards, metrics, estimators and callbacks, and what is built in."""

import functools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas
import pytest
from sklearn.metrics import recall_score
from support import FEW_OPS, ROOT, Parsed, assert_same_run, log, quick_config, weights

import jaxaug
from jaxaug.config import fields
from jaxaug.data.feed import training_rows
from jaxaug.learner import Mixing
from jaxaug.training.job import Job

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def squared(logits, targets):
    return 100 + ((jax.nn.softmax(logits) - targets) ** 2).sum(-1)


def calibrated(logits, labels):
    return -jaxaug.metrics.calibration_error(logits, labels)


def images_scored(logits, labels):
    return len(labels)


class WinnerTakesAll(jaxaug.ohl.Estimator):
    def gradient(self, distribution, state, counts, rewards):
        won = (rewards == jnp.nanmax(rewards)) * 1.0
        return distribution.gradient(state.theta, counts, won - won.mean())


def noisy_lion(rate):
    """Its state has a random key."""
    return optax.chain(optax.add_noise(1e-12, 0.5, key=0), optax.lion(rate))


OWN = {"train.optimizer": noisy_lion, "train.loss": squared, "train.learning_rate": 0.003}
OWN |= {"train.epochs": 20, "train.steps_per_round": 40, "data.flip": False, "data.pad": 0}
OWN |= {"train.mixup": 0.2, "train.cutmix": 1.0, "train.balanced": True}
OWN |= {"train.metrics": ["worst_class_accuracy", calibrated, images_scored]}
OHL = {
    "search.reward": calibrated,
    "search.estimator": WinnerTakesAll,
    "search.optimizer": optax.sgd,
}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    workdir, lines = tmp_path_factory.mktemp("everything"), []
    config = quick_config(**FEW_OPS | OWN | OHL | {"runtime.report": True})
    return config, workdir, jaxaug.run(config, workdir, callbacks=[lines.append]), lines


def test_all_of_it_at_once_is_logged_scored_and_reported(everything):
    _, workdir, result, lines = everything
    assert lines == log(workdir) and result.test_accuracy > 0.3
    assert 100 < lines[-1]["train_loss"] < 101
    assert all(
        x["val_calibrated"] == max(x["rewards"]) and x["val_images_scored"] == 100 for x in lines
    )
    digits = jaxaug.data.load("digits", val_size=100)
    model = jaxaug.load_model(workdir)
    on_val = calibrated(np.log(model.probabilities(digits.val.images)), digits.val.labels)
    assert lines[-1]["val_calibrated"] == pytest.approx(float(on_val), abs=1e-4)
    predicted = model.probabilities(digits.test.images).argmax(-1)
    worst = recall_score(digits.test.labels, predicted, average=None).min()
    assert result.test_metrics["worst_class_accuracy"] == pytest.approx(worst)
    text = Parsed(workdir / "report.html").text
    assert "val_worst_class_accuracy" in text and "images_scored 359" in text and "pairs" in text


def test_a_callback_that_raises_stops_a_run_that_resumes_exactly(everything, tmp_path):
    config, workdir, *_ = everything
    with pytest.raises(ZeroDivisionError):
        jaxaug.run(config, tmp_path, callbacks=[lambda line: 1 / (line["round"] - 2)])
    rounds = []
    jaxaug.run(config, tmp_path, callbacks=[lambda line: rounds.append(line["round"])])
    assert rounds == [3, 4]
    assert_same_run(tmp_path, workdir)


def test_load_run_labels_theta_and_each_rounds_policy(everything):
    _, workdir, result, lines = everything
    run = jaxaug.load_run(workdir)
    assert (run.result, run.metrics, run.rounds) == (result, lines, [1, 2, 3, 4])
    theta = pandas.DataFrame(run.theta["pair"], run.labels["pair"], run.labels["pair"])
    chances = 1 / (1 + np.exp(-theta))
    final = dict(zip(run.labels["choice"], run.policy.weights.tolist(), strict=True))
    assert theta.abs().max().max() > 0.01
    assert final["invert, rotate ±20"] == pytest.approx(
        chances.loc["invert", "rotate ±20"] / chances.sum().sum()
    )
    np.testing.assert_allclose(run.policy_at(4).weights, run.weights[3])
    np.testing.assert_allclose(
        run.weights[3].reshape(len(theta), -1).sum(1), lines[2]["marginals"], atol=1e-6
    )
    assert pandas.DataFrame(run.op_shares).groupby("round").share.sum().tolist() == pytest.approx(
        [1] * 4
    )


def test_load_run_reads_theta_that_0_2_0_stored(tmp_path):
    run = jaxaug.load_run(shutil.copytree(ROOT / "tests/stored/run-v2/per_image", tmp_path / "run"))
    assert run.result is None and run.labels["op"] == ["rotate", "posterize", "invert"]
    assert {term: x.shape for term, x in run.theta.items()} == {"op": (3,), "element": (7,)}
    assert run.theta["op"].all()


def test_a_sweep_gives_all_of_it_to_its_controls_and_has_a_tidy_table(everything, tmp_path):
    config, lines = everything[0], []
    grid = {"search.eta_theta": [0.05, 0.5]}
    jaxaug.sweep(
        config, tmp_path, grid, seeds=1, controls=["eta_zero", "none"], callbacks=[lines.append]
    )
    swept = jaxaug.load_run(tmp_path)
    table = pandas.DataFrame(swept.table)
    assert table.arm.tolist() == ["search", "η_θ = 0", "no policy", "search"]
    assert table["search.eta_theta"].dropna().tolist() == [0.05, 0.5]
    assert table.test_images_scored.tolist() == [359] * 4
    assert {line["run"] for line in lines} == set(table.run) and len(lines) == len(
        swept.metrics
    ) == 16
    assert all(run.config["train"]["mixup"] == 0.2 for run in swept.runs.values())
    assert_same_run(tmp_path / "runs" / table.run[0], everything[1])


@pytest.mark.parametrize(
    ("search", "options"),
    [
        ("ohl", {"estimator": "per_image", "num_replicas": 2, "reward": calibrated}),
        ("autoaugment", {"trials": 2, "num_replicas": 2, "reward": calibrated}),
        ("fast_autoaugment", {"folds": 2, "repeats": 1, "trials": 2, "objective": calibrated}),
        ("pba", {"num_replicas": 2, "reward": calibrated}),
        ("randaugment", {"num_ops": 1, "magnitudes": (1, 2), "reward": calibrated}),
    ],
)
def test_all_of_it_works_with_every_search_on_data_that_streams(
    search, options, everything, tmp_path
):
    own = {f"search.{name}": value for name, value in options.items()}
    own |= {"runtime.stream": True, "train.init_from": everything[1], "train.epochs": 2}
    result = jaxaug.run(quick_config(search, **FEW_OPS | OWN | own), tmp_path)
    ranked = next(line for line in log(tmp_path) if "rewards" in line)
    assert -1 < max(ranked["rewards"]) < 0 and "val_calibrated" in log(tmp_path)[0]
    assert log(tmp_path)[-1]["val_images_scored"] == 100
    assert log(tmp_path)[0]["val_accuracy"] > 0.4  # It began where the other run ended.
    assert result.test_accuracy > 0.4


@pytest.mark.parametrize(
    "name", ["adamw", "muon", optax.adam(0.003)], ids=["adamw", "muon", "ready"]
)
def test_an_optimiser_learns_at_its_default_rate(name):
    task = Job(
        fields.check(quick_config("none", **{"train.optimizer": name, "train.epochs": 9})), None
    ).task
    learner, inputs = task.learner, task.learner.preprocess.normalize(task.train.images[:32])

    def step(state, _):
        return learner.update(state, KEY, inputs, task.train.labels[:32])

    losses = jax.lax.scan(step, learner.init(KEY), length=40)[1]
    assert losses[-1] < 0.3 * losses[0]


def test_muon_orthogonalises_a_convolutions_step_and_adamw_decays_only_kernels():
    params = {"kernel": jnp.ones((3, 3, 4, 8)), "bias": jnp.ones(8)}
    grads = {
        "kernel": jax.random.normal(KEY, (3, 3, 4, 8)) * 2.0 ** jnp.arange(8) / 99,
        "bias": jnp.zeros(8),
    }

    def update(name, grads):
        config = quick_config(
            "none", **{"train.optimizer": name, "train.weight_decay": 0.1 * (name == "adamw")}
        )
        optimizer = Job(fields.check(config), None).task.learner.optimization.optimizer(0)
        return jax.jit(optimizer.update)(grads, optimizer.init(params), params)[0]

    values = np.linalg.svd(update("muon", grads)["kernel"].reshape(-1, 8), compute_uv=False)
    assert values.max() < 2 * values.min()
    decayed = update("adamw", optax.tree.zeros_like(grads))
    assert np.allclose(decayed["kernel"], -1e-4) and not decayed["bias"].any()


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.4, 0.0), (0.0, 1.0), (0.4, 1.0)])
def test_mixed_targets_follow_the_pixels(mixup, cutmix):
    images, targets = jnp.arange(2.0).reshape(2, 1, 1, 1) * jnp.ones((2, 12, 9, 1)), jnp.eye(2)
    mix = jax.jit(jax.vmap(Mixing.apply, (None, 0, None, None)))
    mixed, shares = mix(Mixing(mixup, cutmix), jax.random.split(KEY, 2000), images, targets)
    np.testing.assert_allclose(mixed.mean((2, 3, 4)), shares[..., 1], atol=1e-5)
    pasted = np.ptp(mixed[:, 0], axis=(1, 2, 3)) == 1
    assert pasted.mean() == pytest.approx(0 if not cutmix else 0.5 if mixup else 1, abs=0.05)
    if not cutmix:
        assert shares[:, 0, 0].var() == pytest.approx(1 / (4 * (2 * mixup + 1)), rel=0.1)


def test_a_balanced_epoch_has_every_class_equally_and_resumes_anywhere():
    classes = np.repeat([0, 1, 2], [90, 24, 6])
    rows = training_rows(120, 10, 0, 0, 36, classes)
    assert np.bincount(classes[rows[:12]].ravel()).tolist() == [40] * 3
    assert len(set(rows[:12].ravel())) == 40 + 24 + 6 < len(set(rows.ravel()))
    np.testing.assert_array_equal(training_rows(120, 10, 0, 7, 9, classes), rows[7:16])


def test_init_from_keeps_the_weights_renews_the_head_for_other_classes_and_owns_up_to_a_leak(
    everything, tmp_path
):
    source, digits = everything[1], jaxaug.data.load("digits", val_size=100).train
    renamed = jaxaug.data.from_arrays(digits.images, digits.labels, class_names=list("abcdefghij"))
    jaxaug.data.register("renamed", renamed)

    def first_weights(**own):
        config = quick_config("none", **{"train.init_from": source} | own)
        return config, jaxaug.trees.by_path(Job(fields.check(config), None).search.init().weights)

    np.testing.assert_equal(
        jax.device_get(first_weights(**{"model.name": None})[1]), weights(source)
    )
    config, other = first_weights(**{"data.source": "renamed"})
    fresh = {name for name, x in weights(source).items() if not np.array_equal(x, other[name])}
    assert fresh == {"params/Dense_0/kernel", "params/Dense_0/bias"}
    assert "train.init_from trained or chose on" in str(jaxaug.run(config, tmp_path))
    assert "train.init_from" in json.loads((tmp_path / "config.json").read_text())["contents"]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"train.optimizer": "adam"}, "did you mean 'adamw'"),
        ({"train.optimizer": lambda rate: rate}, "an Optax transformation"),
        (
            {"train.optimizer": optax.sgd(1), "train.learning_rate": 0.1},
            "learning_rate has no effect",
        ),
        ({"search.optimizer": optax.sgd(1), "search.eta_theta": 0.1}, "eta_theta has no effect"),
        ({"train.loss": "focal"}, "import path"),
        ({"train.loss": lambda logits: logits}, "must take two arrays"),
        ({"train.metrics": [lambda logits, labels: 0.0]}, "cannot name a metric"),
        (
            {"train.metrics": {"each": lambda logits, labels: labels}},
            r"one number, and gives \(7,\)",
        ),
        ({"search.reward": lambda logits, labels: np.asarray(logits).sum()}, "work under jax.jit"),
        ({"search.reward": "calibration_error"}, "Unknown reward"),
        ({"search.estimator": functools.partial(print)}, "no jaxaug.ohl.Estimator"),
        ({"train.init_from": "absent"}, "train.init_from: absent|train.init_from: /"),
        ({"runtime.callbacks": "absent.py:log"}, "Cannot import the callback"),
    ],
)
def test_bad_code_is_named_before_anything_compiles(own, message, tmp_path, compilations):
    with pytest.raises(jaxaug.InputError, match=message):
        jaxaug.run(quick_config(**own), tmp_path / "run")
    assert not compilations and not (tmp_path / "run").exists()
