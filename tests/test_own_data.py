"""A user's folder from the command line to predictions, held in memory or streamed."""

import collections
import json
import random

import numpy as np
import pytest
from PIL import Image
from support import assert_same_run, log, quick_config, tiny_config, weights

import jaxaug
from jaxaug.cli import main
from jaxaug.data import decode, load, stream
from jaxaug.data.feed import Feed
from jaxaug.data.pictures import Files
from jaxaug.learner import Scores
from jaxaug.search.ohl import Ohl

NAMES = ("eins", "null", "二")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, digits = tmp_path_factory.mktemp("photos"), load("digits").train
    for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        if label < 3:
            (root / NAMES[label]).mkdir(exist_ok=True)
            Image.fromarray(image[..., 0]).save(root / NAMES[label] / f"{number}.png")
    return root


@pytest.mark.slow
def test_one_command_gives_a_model_and_a_policy(photos, tmp_path, capsys):
    flags = ["--config.train.epochs=6", "--config.search.num_replicas=2"]
    assert main(["run", f"--data={photos}/", f"--workdir={tmp_path}", *flags]) == 0
    said = capsys.readouterr().err
    assert "二" in said and "(all)" in said and "too small to tell policies apart" in said
    config, result = (
        json.loads((tmp_path / n).read_text()) for n in ("config.json", "result.json")
    )
    assert [config["data"][field] for field in ("pad", "flip", "cutout")] == [0, False, 0]
    assert {"identity", "flip_left_right", "flip_up_down", "cutout"} <= result["op_shares"].keys()
    assert result["test_balanced_accuracy"] > 0.9

    model, test = jaxaug.load_model(tmp_path), load(photos).test
    assert model.class_names == list(NAMES)
    predicted = model.predict(list(test.names))
    truth = [NAMES[label] for label in test.labels]
    assert np.mean(np.array(predicted) == truth) == pytest.approx(result["test_accuracy"])
    loss = -np.log(model.probabilities(test.images)[np.arange(len(test)), test.labels]).mean()
    assert loss == pytest.approx(
        result["test_loss"], abs=2e-2 if config["model"]["dtype"] != "float32" else 1e-4
    )
    enlarged = Image.open(test.names[0]).convert("RGB").resize((80, 64))
    for one in (test.names[0], enlarged, test.images[0], test.images[0, ..., 0] / 255):
        assert model.predict(one) == predicted[0]
    assert model.predict([]) == []
    with pytest.raises(jaxaug.InputError, match=r"absent\.png"):
        model.predict(tmp_path / "absent.png")


def test_balanced_accuracy_weighs_the_classes_that_were_seen_alike():
    scores = Scores(np.array([90.0, 10, 0]), np.array([90.0, 2, 0]), np.zeros(3))
    assert (scores.accuracy, scores.balanced_accuracy) == pytest.approx((0.92, 0.6))


def folder_config(photos, **overrides):
    fields = {"data.source": photos, "data.train_size": 192, "data.val_size": 50}
    fields |= {"search.reward": "balanced_accuracy"}
    return quick_config(**fields, **overrides)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 2 * 32 * 8 * 8)


@pytest.mark.slow
def test_streaming_gives_the_same_run_and_decodes_each_image_once_for_all_replicas(
    photos, tmp_path, small_chunks, monkeypatch
):
    jaxaug.run(folder_config(photos), tmp_path / "held")
    opened, step, original = [], Ohl.step, Files.open

    def counted(self, state, index):
        with monkeypatch.context() as patch:
            patch.setattr(Files, "open", lambda self, n: opened.append(n) or original(self, n))
            return step(self, state, index)

    monkeypatch.setattr(Ohl, "step", counted)
    jaxaug.run(folder_config(photos, **{"runtime.stream": True}), tmp_path / "streamed")
    # Two epochs in three rounds, of two chunks each.
    assert collections.Counter(collections.Counter(opened).values()) == {2: 192, 3: 50}
    for held, streamed in zip(log(tmp_path / "held"), log(tmp_path / "streamed"), strict=True):
        assert held["rewards"] == pytest.approx(streamed["rewards"])
        assert max(held["rewards"]) == held["val_balanced_accuracy"]
    for name, array in weights(tmp_path / "held").items():
        np.testing.assert_allclose(weights(tmp_path / "streamed")[name], array, atol=1e-4)


@pytest.mark.slow
def test_a_streamed_run_with_random_crops_resumes_mid_epoch(
    photos, tmp_path, small_chunks, monkeypatch
):
    config = folder_config(photos, **{"data.resized_crop": True, "runtime.placement": "auto"})
    jaxaug.run(config, tmp_path / "whole")
    step = Ohl.step

    def interrupted(self, state, index):
        if index == 1:
            raise KeyboardInterrupt
        return step(self, state, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ohl, "step", interrupted)
        jaxaug.run(config, tmp_path / "parts")
    jaxaug.run(config, tmp_path / "parts")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_streamed_crops_follow_the_step_and_not_the_chunks(photos, monkeypatch):
    feed = Feed(load(photos, resized_crop=True).train, 20, lambda x: x, streams=True)

    def pixels(seed, start, steps):
        return np.concatenate([chunk.images for chunk in feed.training(seed, start, steps)])

    whole = pixels(0, 0, 7)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 3 * 20 * 64)
    np.testing.assert_array_equal(pixels(0, 2, 5), whole[40:])
    assert not np.array_equal(pixels(1, 0, 7), whole)


def test_random_resized_and_centre_crops_are_imagenets():
    framing, rng = decode.Framing(224, 224, resized_crop=True), random.Random(0)
    left, top, right, bottom = np.array(
        [framing._box(500, 375, (224, 224), rng) for _ in range(2000)]
    ).T
    area, aspect = (right - left) * (bottom - top) / (500 * 375), (right - left) / (bottom - top)
    assert min(left.min(), top.min()) >= 0 and right.max() <= 500 and bottom.max() <= 375
    assert 0.08 <= area.min() < 0.09 and area.max() > 0.9
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert framing._box(512, 256, (224, 224), None) == (144, 16, 368, 240)


def test_arrays_from_python_are_a_data_set(tmp_path):
    digits = load("digits", val_size=0).train
    arrays = jaxaug.data.from_arrays(digits.images, np.array(list("abcdefghij"))[digits.labels])
    source = jaxaug.make_config(data=arrays).data.source
    jaxaug.run(tiny_config(**{"data.source": source, "search.space": "ohl"}), tmp_path)
    assert jaxaug.load_model(tmp_path / "weights.npz").class_names == list("abcdefghij")


@pytest.mark.parametrize(
    ("flags", "tiles"),
    [(["--policy=trivial_augment", "--rows=3", "--columns=4"], (3, 5)), (["--space=ohl"], (14, 4))],
)
@pytest.mark.slow
def test_preview_draws_a_sheet_of_any_folder(photos, tmp_path, flags, tiles):
    out = tmp_path / "sheet.png"
    assert main(["preview", f"--data={photos / 'eins'}", f"--out={out}", *flags]) == 0
    sheet = np.asarray(Image.open(out))
    assert sheet.shape[:2] == (tiles[0] * 185 + 8, tiles[1] * 168 + 8)
    first_row = [sheet[8:168, 8 + 168 * x :][:, :160].tobytes() for x in range(tiles[1])]
    assert len(set(first_row)) > 2
    assert sheet[168:185, 176:336].min() < 100  # A caption.
