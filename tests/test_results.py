"""The headline and what qualifies it, the report's mistakes, and `predict` and `evaluate`."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics
from support import Parsed, quick_config

import jaxaug
from jaxaug import reports
from jaxaug.cli import main
from jaxaug.rundir import headline
from jaxaug.rundir.scorecard import Scorecard, Tally, wilson

pytestmark = pytest.mark.slow

NAMES = {0: "=common", 1: "<b>rare", 2: "third"}
DIGITS = jaxaug.data.load("digits", val_size=0)


def write(root, images, labels, factor=16):
    """As 12-bit PNG files."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := root / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0].astype(np.uint16) * factor).save(folder / f"{number}.png")


def some(split, counts):
    rows = np.concatenate([np.flatnonzero(split.labels == c)[:n] for c, n in enumerate(counts)])
    return split.images[rows], split.labels[rows]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Unbalanced classes, five test images that are in training too, and a damaged file."""
    root = tmp_path_factory.mktemp("results")
    (images, labels), (test, truth) = (
        some(DIGITS.train, (140, 14, 60)),
        some(DIGITS.test, (30, 6, 20)),
    )
    write(root / "data/train", np.concatenate([images, test[:5]]), [*labels, *truth[:5]])
    truth[-3:] = 0  # Wrong labels, for the model to disagree with.
    write(root / "data/test", test, truth)
    (root / "data/train/third/cut.png").write_bytes(b"\x89PNG")
    own = {"data.source": root / "data", "data.train_size": None, "data.val_size": 20}
    config = quick_config("none", **own, **{"train.epochs": 8, "runtime.report": True})
    return root, jaxaug.run(config, root / "run")


def test_whatever_qualifies_the_headline_stands_beside_it_everywhere(run):
    root, result = run
    stored, page = (
        json.loads((root / "run/result.json").read_text()),
        Parsed(root / "run/report.html"),
    )
    assert [stored[f] for f in ("test_images", "copies_left_out", "test_copies", "skipped")] == [
        56,
        5,
        0,
        1,
    ]
    assert stored["imbalance"] > 5 and stored["test_top5_accuracy"] is None
    low, high = stored["test_interval"]
    assert low < result.test_accuracy < high
    for text in (str(result), page.text):
        assert f"balanced accuracy {result.test_balanced_accuracy:.2%}" in text
        assert f"{low:.1%} to {high:.1%}, on 56 images" in text
        assert "5 copies" in text and "1 file(s)" in text and "unbalanced" in text


def test_the_report_shows_the_mistakes_above_the_runs_own_figures(run):
    root, _ = run
    page = Parsed(root / "run/report.html")
    titles = ("Each class's recall", "Confusion matrix", "The worst mistakes", "Learning curves")
    places = [page.text.index(title) for title in titles]
    assert places == sorted(places) and "b" not in page.tags and "<b>rare" in page.text
    worst = Scorecard.read(root / "run/scorecard.json").mistakes[:3]
    assert {m.name.rpartition("/")[2] for m in worst} == {"53.png", "54.png", "55.png"}


def test_evaluate_and_predict_agree_with_the_run_through_the_stored_pixel_scale(run, tmp_path):
    root, result = run
    found = jaxaug.evaluate(
        root / "run", root / "data", tmp_path / "e.csv", report=tmp_path / "e.html"
    )
    assert (found.accuracy, found.loss) == pytest.approx((result.test_accuracy, result.test_loss))
    assert found.seen_before == 0 and "Confusion matrix" in Parsed(tmp_path / "e.html").text
    rows = list(csv.DictReader((tmp_path / "e.csv").open(encoding="utf-8")))
    assert np.mean([row["label"] == row["prediction"] for row in rows]) == found.accuracy
    assert {row["label"] for row in rows} == {"'=common", "<b>rare", "third"}
    predicted = {
        row.file: row.prediction for row in jaxaug.predict(root / "run", root / "data/test")
    }
    assert predicted == {row["file"]: row["prediction"].lstrip("'") for row in rows}


def test_evaluate_says_which_images_the_run_has_seen(run, capsys):
    root, _ = run
    assert (
        main(["evaluate", str(root / "run"), f"--data={root / 'data'}", "--split=train", MODEL])
        == 0
    )
    said = capsys.readouterr().out
    assert "214 of them were in the run's own" in said and "On the other 5" in said
    assert "cut.png" in said


MODEL = f"--model={quick_config().model.name}"


def test_predict_writes_text_as_text_and_lists_what_it_cannot_read(run, tmp_path, capsys):
    root, _ = run
    new, out = (
        shutil.copytree(root / "data/test/=common", tmp_path / "new"),
        tmp_path / "labels.csv",
    )
    shutil.copy(new / "0.png", new / 'a,"b"\n.png')
    (new / "empty.jpg").touch()
    command = ["predict", str(root / "run"), str(new), MODEL]
    for _ in range(2):  # Its own table may be written again.
        assert main([*command, f"--out={out}"]) == 0
    assert "1 could not be read" in capsys.readouterr().err
    rows = {row["file"]: row for row in csv.DictReader(out.open(encoding="utf-8", newline=""))}
    assert len(rows) == 35 and rows[str(new / "empty.jpg")]["problem"]
    assert rows[str(new / 'a,"b"\n.png')]["prediction"] == "'=common"
    assert main(command) == 0 and len(capsys.readouterr().out.splitlines()) == 36

    out.write_text("path,label\nmine.png,cat\n")
    assert main([*command, f"--out={out}"]) == 2 and "mine.png" in out.read_text()
    assert main(["predict", str(root / "run"), str(tmp_path / "absent"), MODEL]) == 2


def test_one_array_gets_one_name_and_a_folder_one_for_each_image(run):
    root, _ = run
    model, grey = jaxaug.load_model(root / "run"), some(DIGITS.test, (0, 0, 1))[0][0, ..., 0]
    opaque = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
    for image in (grey, np.stack([grey] * 3), opaque):
        assert model.predict(image) == "third"
    assert model.predict([grey] * 3) == ["third"] * 3
    assert len(model.predict(root / "data/test/third")) == 17


def test_evaluating_ten_times_the_files_holds_no_more_pixels(run, tmp_path):
    peaks, noise = [], np.random.default_rng(0).integers(0, 256, (1500, 64, 64, 1), np.uint8)
    for count in (150, 150, 1500):
        write(tmp_path / str(count), noise[:count], np.arange(count) % 3)
        tracemalloc.start()
        assert jaxaug.evaluate(run[0] / "run", tmp_path / str(count)).images == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1350 * 2000  # A file's name may stay, but not its 4,096 pixels.


def card_of(log_p, labels):
    tally = Tally([f"class {n}" for n in range(log_p.shape[1])])
    for start in range(0, len(labels), 500):
        own = slice(start, start + 500)
        tally.add(log_p[own], labels[own], np.zeros((500, 4, 4, 3), np.uint8), str)
    return tally.scorecard()


def test_a_thousand_classes_give_scikit_learns_figures_and_a_short_page(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(5000) % 1000
    log_p = rng.normal(size=(5000, 1000)) + 3 * np.eye(1000)[labels]
    log_p -= np.log(np.exp(log_p).sum(-1, keepdims=True))
    card = card_of(log_p, labels)
    assert card.top5_accuracy == metrics.top_k_accuracy_score(labels, log_p, k=5)
    assert card.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, log_p.argmax(-1))
    )
    assert card.loss == pytest.approx(metrics.log_loss(labels, np.exp(log_p)))
    reports.of_evaluation(tmp_path / "page.html", "", [], card)
    unfolded = (tmp_path / "page.html").read_text().partition("<details>")[0]
    assert unfolded.count("<tr>") < 50 and "most often confused" in unfolded


def test_a_model_that_names_only_the_large_class_is_shown_up():
    card = card_of(np.log([[0.9, 0.1]] * 80), np.repeat([0, 1], [74, 6]))
    assert (card.accuracy, card.balanced_accuracy) == (74 / 80, 0.5)
    unbalanced, weak = headline.of_classes(card)
    assert "92.5%" in unbalanced and "'class 1' has a recall of only 0%" in weak
    assert not list(headline.of_classes(card_of(np.log(np.eye(2) * 0.8 + 0.1), np.arange(2))))


@pytest.mark.parametrize(("right", "images"), [(0, 5), (11, 12), (394, 394)])
def test_the_interval_is_wilsons(right, images):
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert wilson(right, images) == pytest.approx(tuple(expected), abs=1e-6)
