"""The default model and its training, fine-tuning, `--minutes`, and test-time augmentation."""

import json
import types

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special
from support import PHOTOS, assert_same_run, log, quick_config, weights

import jaxaug
from jaxaug import models
from jaxaug._xla import max_pool
from jaxaug.config import fields
from jaxaug.models.fast import FastNet, LeanNet
from jaxaug.training import budget
from jaxaug.training.job import Job

pytestmark = pytest.mark.slow

DIGITS = jaxaug.data.load("digits")


def default_config(**overrides):
    own = {"runtime.progress": False, "runtime.report": False, "runtime.placement": "sequence"}
    return fields.overridden(jaxaug.make_config(search="none"), own | overrides)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("default")
    return workdir, jaxaug.run(default_config(**{"train.epochs": 10, "model.width": 16}), workdir)


def test_the_default_model_learns_the_digits_in_ninety_steps(trained):
    workdir, result = trained
    config, final = jaxaug.load_run(workdir).config, weights(workdir)
    assert (config["model"]["name"], config["train"]["optimizer"]) == ("lean", "muon_sgd")
    assert result.test_accuracy > 0.97 and "underfitted" not in str(result)
    kernel = final["params/stages/1/second/conv/kernel"]
    assert np.sum(kernel**2) == pytest.approx(kernel.shape[-1], rel=0.02)
    first = Job(fields.check(default_config()), None).search.init().weights.stats["whitening"]
    np.testing.assert_array_equal(final["stats/whitening"], first)


def test_the_first_layer_whitens_patches_with_both_signs():
    images = (
        PHOTOS[0][:416, :640].reshape(13, 32, 20, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
        - 128.0
    ) / 64
    filters = FastNet.from_images(images)["stats/whitening"]
    patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2))
    outputs = np.moveaxis(patches, 3, -1).reshape(-1, 12) @ filters
    np.testing.assert_allclose(outputs[:, 12:], -outputs[:, :12])
    np.testing.assert_allclose(
        outputs[:, :6].T @ outputs[:, :6] / len(outputs), np.eye(6), atol=0.12
    )


def test_the_lean_nets_filters_see_whitened_patches():
    images = (PHOTOS[0][:416].reshape(13, 32, 20, 32, 3).swapaxes(1, 2) - 128.0) / 64
    images = np.repeat(images.reshape(-1, 32, 32, 3)[::4], 4, axis=0)  # It reads every fourth.
    patches = np.moveaxis(np.lib.stride_tricks.sliding_window_view(images, (3, 3), (1, 2)), 3, -1)
    outputs = patches.reshape(-1, 27) @ LeanNet.from_images(images)["stats/whitening"][:, :9]
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), np.eye(9), atol=0.15)


@pytest.mark.parametrize(
    ("shape", "stages"),
    [((1, 1, 1), 3), ((8, 8, 1), 3), ((25, 163, 3), 3), ((65, 70, 3), 3), ((600, 600, 3), 5)],
)
@pytest.mark.parametrize("name", models.FOR_MUON_SGD)
def test_the_default_models_fit_any_image(name, shape, stages):
    model = models.build(name, 5, shape)
    like, images = model.shapes(), jax.ShapeDtypeStruct((2, *shape), "float32")
    whole = sum(path.endswith("first/conv/kernel") for path in like.params)
    assert whole + (name == "lean") == stages
    assert jax.eval_shape(model.apply, like, images, None)[0].shape == (2, 5)


def test_pooling_has_the_values_and_the_gradient_of_flaxs():
    x, weight = (jax.random.normal(jax.random.key(0), s) for s in ((2, 7, 4, 3), (2, 3, 2, 3)))
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, pool=pool: (pool(x) * weight).sum()))(x)
        for pool in (lambda x: max_pool(x, True), lambda x: nnx.max_pool(x, (2, 2), (2, 2)))
    )
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6)
    np.testing.assert_array_equal(ours[1], theirs[1])


def test_a_short_last_round_is_not_compiled_apart_and_takes_the_same_steps(tmp_path, compilations):
    def run(name, steps):
        config = quick_config("none", **{"train.steps_per_round": steps, "data.val_size": 0})
        assert jaxaug.run(config, tmp_path / name).images_trained == 16 * 32
        return np.array([line["train_loss"] for line in log(tmp_path / name)]).ravel()

    uneven = run("uneven", 7)
    assert sum("plain_round" in name for name in compilations) == 1
    assert np.average(uneven, weights=[7, 7, 2]) == pytest.approx(run("even", 4).mean(), abs=1e-5)
    for path, array in weights(tmp_path / "even").items():
        np.testing.assert_allclose(weights(tmp_path / "uneven")[path], array, atol=1e-6)


def test_a_named_model_keeps_sgd_and_a_child_of_another_model_gets_it():
    train = Job(fields.check(jaxaug.make_config(model="small")), None).settings.train
    assert (train.optimizer, train.schedule, train.weight_decay, train.label_smoothing) == (
        "sgd",
        "cosine",
        5e-4,
        0,
    )
    for child, optimizer in ((None, "muon_sgd"), ("small", "sgd")):
        config = jaxaug.make_config(search="pba")
        config.search.child_model = child
        assert Job(fields.check(config), None).workload.task.learner.optimization.name == optimizer


def test_test_time_augmentation_averages_the_views_and_says_so(trained):
    workdir, result = trained
    images, plain = DIGITS.test.images[:20], jaxaug.load_model(workdir)
    wide = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
    views = [(images, 2), (wide[:, 2:, 2:], 1), (wide[:, :-2, :-2], 1)]
    logits = (
        sum(n * np.log(plain.probabilities(v)) for x, n in views for v in (x, x[:, :, ::-1])) / 8
    )
    averaged = jaxaug.load_model(workdir, tta="both").probabilities(images)
    np.testing.assert_allclose(averaged, special.softmax(logits, axis=-1), atol=1e-5)
    mirrored, usual = (jaxaug.evaluate(workdir, "digits", tta=tta) for tta in ("flip", None))
    assert "test-time augmentation (flip)" in str(mirrored) and "test-time" not in str(usual)
    assert usual.loss == pytest.approx(result.test_loss) != mirrored.loss


def test_a_frozen_backbone_trains_only_the_head_and_a_short_run_says_it_underfits(tmp_path):
    short = jaxaug.run(quick_config("none"), tmp_path / "first")
    assert "underfitted" in str(short) and "Raise train.epochs" in str(short)
    own = {"train.init_from": tmp_path / "first", "train.freeze_backbone": True}
    jaxaug.run(quick_config("none", **own), tmp_path / "second")
    before, after = weights(tmp_path / "first"), weights(tmp_path / "second")
    changed = {path for path in before if not np.array_equal(before[path], after[path])}
    assert changed == {"params/Dense_0/kernel", "params/Dense_0/bias"}


def test_minutes_set_the_length_by_a_timed_round_and_resume_exactly(tmp_path, monkeypatch):
    def timed(workdir, seconds_a_round, **options):
        ticks = iter(np.arange(9) * seconds_a_round)
        monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=lambda: next(ticks)))
        monkeypatch.setattr(
            jaxaug.training.runner, "time", types.SimpleNamespace(monotonic=lambda: 0)
        )
        config = quick_config("none", **{"train.epochs": None, "train.minutes": 1})
        return jaxaug.run(config, tmp_path / workdir, **options)

    slow, quick = timed("slow", 8.0), timed("quick", 2.0)
    assert (slow.images_trained, quick.images_trained) == (3 * 128, 24 * 128)
    assert "train.epochs" in json.loads((tmp_path / "quick/config.json").read_text())["automatic"]
    with pytest.raises(ZeroDivisionError):
        timed("resumed", 2.0, callbacks=[lambda line: 1 / (line["round"] - 5)])
    timed("resumed", 8.0)
    assert_same_run(tmp_path / "resumed", tmp_path / "quick")


def test_more_minutes_buy_a_wider_model():
    def width(minutes):
        job = Job(fields.check(default_config(**{"train.minutes": minutes})), None)
        budget.plan(job, 60 * minutes)
        return job.settings.model.width

    assert (width(1e-4), width(5000)) == (32, 128)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"train.minutes": 1, "train.epochs": 3}, "both set the length"),
        ({"train.minutes": 1, "search.name": "pba"}, "has several"),
        ({"data.border": "reflect"}, "data.pad is 0"),
        ({"data.alternate_flips": True}, "data.flip is off"),
        ({"train.freeze_backbone": True}, "needs model.pretrained"),
        ({"train.optimizer": "muon_sgd", "model.name": "small"}, "is for lean and fast"),
    ],
)
def test_settings_that_do_not_fit_are_refused(own, message, tmp_path):
    with pytest.raises(jaxaug.InputError, match=message):
        jaxaug.run(default_config(**own), tmp_path)
