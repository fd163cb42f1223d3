"""Runs and weights that earlier releases stored open, and resume to what those releases gave.

`stored/run-v2/NAME` was stopped by 0.2.0 after two rounds, and `NAME.whole` is its end. `run-v3`
is a finished run of 0.3.0, and `sweep-v1-fast` a sweep of its default model, less a scorecard.
`sweep-v1-per-image` is of 0.4.0's default search, and `run-v3-factors` was stopped by 0.5.0.
"""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import ROOT, log, quick_config, weights

import jaxaug
from jaxaug.config import fields

STORED = ROOT / "tests" / "stored"


def three_ops_of(space):
    kept = ("invert", "rotate", "posterize")
    return ",".join(op for op in jaxaug.spaces.get(space).ops if op not in kept)


OHL = {"space": "ohl", "exclude": three_ops_of("ohl")}
SEARCHES = {
    "reinforce": ("ohl", OHL),
    "per_image": (
        "ohl",
        OHL | {"estimator": "per_image", "num_replicas": 1, "reward": "balanced_accuracy"},
    ),
    "perturbed": (
        "ohl",
        OHL
        | {"estimator": "perturbed", "num_replicas": 2, "optimizer": "sgd", "baseline": "moving"},
    ),
    "pba": (
        "pba",
        {
            "exclude": three_ops_of("pba"),
            "num_replicas": 2,
            "interval_epochs": 0.5,
            "replaced": 0.5,
        },
    ),
}


def config_of(name, **overrides):
    search, options = SEARCHES[name]
    own = {f"search.{field}": value for field, value in options.items()}
    return quick_config(search, **own | {"model.name": "nets:OwnLinen"} | overrides)


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """12-bit files in sub-folders, with copies in the test split: all read otherwise since."""
    root, digits = (
        tmp_path_factory.mktemp("untidy"),
        jaxaug.data.load("digits", train_size=450).train,
    )
    for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        for split in ("train", "test")[: 1 + (number % 9 == 0)]:
            (folder := root / split / str(label) / f"writer{number % 5}").mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(image[..., 0].astype(np.uint16) * 16).save(folder / f"{number}.png")
    return root


@pytest.mark.parametrize(
    "name",
    [
        "per_image",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("reinforce", "perturbed", "pba")),
    ],
)
def test_a_version_2_run_resumes_to_the_same_result(name, untidy, tmp_path):
    workdir, whole = (
        shutil.copytree(STORED / "run-v2" / name, tmp_path / "run"),
        STORED / f"run-v2/{name}.whole",
    )
    source = {"data.source": untidy} if name == "per_image" else {}
    result = jaxaug.run(config_of(name, **source), workdir)
    for ours, theirs in zip(log(workdir), log(whole), strict=True):
        for field, value in theirs.items():
            assert ours[field] == pytest.approx(value, abs=1e-4), field
    for path, array in weights(whole).items():
        np.testing.assert_allclose(weights(workdir)[path], array, atol=1e-4, err_msg=path)
    assert result.op_shares == pytest.approx(
        jaxaug.load_policy(whole / "policy.json").op_shares(), abs=1e-5
    )
    if source:  # It keeps the copies that it began with, and now says so.
        assert result.test_copies == 42 and "flatters" in str(result)


def test_version_1_weights_scale_each_file_as_they_did(untidy):
    stored = STORED / "run-v2/per_image.whole"
    found = jaxaug.evaluate(stored / "weights.npz", untidy, model="nets:OwnLinen")
    before = json.loads((stored / "result.json").read_text())
    assert found.accuracy == pytest.approx(before["test_accuracy"])
    assert found.loss == pytest.approx(before["test_loss"], abs=1e-4)


def test_a_version_3_run_and_its_version_2_weights_open_and_are_mended(untidy, tmp_path):
    workdir = shutil.copytree(STORED / "run-v3", tmp_path / "run")
    run = jaxaug.load_run(workdir)
    found = jaxaug.evaluate(workdir, untidy, model="nets:OwnLinen")
    assert found.loss == pytest.approx(run.result.test_loss, abs=1e-4) and run.theta["pair"].any()
    assert "Confusion matrix" in jaxaug.report(workdir).read_text()
    (workdir / "weights.npz").unlink()
    jaxaug.run(config_of("reinforce", **{"data.source": untidy}), workdir)
    np.testing.assert_equal(weights(workdir), weights(STORED / "run-v3"))


@pytest.mark.slow
def test_a_sweep_of_an_earlier_default_model_keeps_that_model(tmp_path):
    workdir = shutil.copytree(STORED / "sweep-v1-fast", tmp_path / "sweep")
    [stored] = (STORED / "sweep-v1-fast/runs").iterdir()
    own = {"model.width": 4, "data.train_size": 256, "train.epochs": 2, "runtime.progress": False}
    own |= {"runtime.report": False, "runtime.placement": "sequence"}
    config = fields.overridden(jaxaug.make_config(search="none"), own)
    jaxaug.sweep(config, workdir, seeds=2, controls=[])
    mended, added = (jaxaug.load_run(path) for path in sorted((workdir / "runs").iterdir()))
    assert added.config["model"]["name"] == "fast"
    assert added.config["train"] == mended.config["train"]
    before = json.loads((stored / "result.json").read_text())["test_loss"]
    assert mended.result.test_images and mended.result.test_loss == pytest.approx(before, abs=1e-4)


@pytest.mark.slow
def test_what_began_with_an_earlier_default_search_keeps_that_search(tmp_path):
    workdir = shutil.copytree(STORED / "sweep-v1-per-image", tmp_path / "sweep")
    [run] = (workdir / "runs").iterdir()
    config = quick_config(None, **{"model.name": "nets:OwnLinen", "search.exclude": OHL["exclude"]})
    before = json.loads((run / "result.json").read_text())["test_loss"]
    assert jaxaug.run(config, run).test_loss == before
    jaxaug.sweep(config, workdir, seeds=2, controls=False)
    searches = [own.config["search"] for own in jaxaug.load_run(workdir).runs.values()]
    assert [search["estimator"] for search in searches] == ["per_image"] * 2


FACTORS = {"model.name": "nets:OwnLinen", "search.exclude": "blur sharpness equalize"}


@pytest.mark.slow
def test_a_stopped_run_of_the_default_search_resumes(tmp_path):
    workdir = shutil.copytree(STORED / "run-v3-factors", tmp_path / "run")
    stopped = log(workdir)
    jaxaug.run(quick_config(None, **FACTORS), workdir)
    assert log(workdir)[:2] == stopped and len(log(workdir)) == 4
    assert log(workdir)[2]["train_loss"] < stopped[1]["train_loss"]
    np.testing.assert_allclose(log(workdir)[2]["strengths"], stopped[1]["strengths"], rtol=0.5)
