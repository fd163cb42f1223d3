"""Users' own splits, groups and copies, in folders and `.npz` files."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxaug
from jaxaug.data import load, summary

_SEEDS = itertools.count()
X = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8)
Y = np.arange(60) % 2
LATE = np.arange(60) >= 48


def fill(root, *folders, count=4):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = np.random.default_rng(next(_SEEDS)).integers(0, 256, (4, 4, 3), np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{number}.png")
    return root


def folders(split, root):
    return {str(Path(name).parent.relative_to(root)) for name in split.names}


def said(dataset):
    return "\n".join(summary.warnings(json.loads(json.dumps(summary.summarize(dataset))), False))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("{}/train", "{}/test"),
        ("{}/Training/day", "{}/Testing/day"),
        ("{}", "{}/test"),
        ("{0}/{0}_train", "{0}/{0}_test"),
        ("wrapper/wrapper/{}/train", "wrapper/wrapper/{}/test"),
        ("train_dir/{}", "test_dir/{}"),
        ("trainA/{}", "testA/{}"),
        ("train/{}", "eval/{}"),
        ("TrainImages/{}", "Hold-out/{}"),
        ("train_2019/{}", "final_test/{}"),
        ("train_test_split/train/{}", "train_test_split/test/{}"),
        ("train_{}", "test_{}"),
        ("{}Train", "{}Test"),
    ],
)
def test_a_split_is_kept_wherever_folders_express_it(train, test, tmp_path):
    names = {form: {form.format(c) for c in ("cat", "dog")} for form in (train, test)}
    root = fill(tmp_path, *names[train], *names[test])
    dataset = load(root / "wrapper" if "wrapper" in train else root, val_size=0)
    assert dataset.class_names == ("cat", "dog") and len(dataset.train) == len(dataset.test) == 8
    assert folders(dataset.train, root) == names[train]
    assert folders(dataset.test, root) == names[test]


def test_folders_of_one_split_and_class_each(tmp_path):
    dataset = load(fill(tmp_path, "trainA", "trainB", "testA", "testB"))
    assert dataset.class_names == ("A", "B") and folders(dataset.test, tmp_path) == {
        "testA",
        "testB",
    }


@pytest.mark.parametrize(
    "names",
    [
        ("bullet_train", "crash_test"),
        ("bullet_train/x", "bullet_train/y", "crash_test/z"),
        ("bullet_train/x", "bus/y"),
        ("goods_train/x", "goods_train/y", "steam_train/x", "steam_train/y"),
        ("animal/cat", "animal/dog", "vehicle/bus", "vehicle/train"),
    ],
)
def test_classes_that_only_sound_like_splits(names, tmp_path):
    dataset = load(fill(tmp_path, *names))
    assert (
        set(dataset.class_names) == {name.split("/")[0] for name in names} and not dataset.skipped
    )


def test_folders_beside_the_splits_are_listed_and_folds_are_questioned(tmp_path):
    homes = ("train", "val", "test", "train_backup", "eval")
    dataset = load(fill(tmp_path / "1", *(f"{home}/{c}" for home in homes for c in "ab"), count=2))
    assert {Path(name).name for name in dataset.skipped} == {"train_backup", "eval"}
    folds = fill(tmp_path / "2", "fold1/a", "fold1/b", "fold2/a", "fold2/b")
    assert "'fold1', 'fold2' are read as classes" in said(load(folds))


def test_finding_splits_can_be_turned_off(tmp_path):
    root = fill(tmp_path / "1", "train/cat", "train/dog", "test/cat", "test/dog")
    pooled = load(root, split_column="none")
    assert pooled.class_names == ("cat", "dog") and len(pooled.train) == 12
    root = fill(tmp_path / "2", "train/x", "train/y", "bus")
    assert load(root, split_column="none").class_names == ("bus", "train")
    with pytest.raises(jaxaug.InputError, match=r"data\.label_column is set.*folder"):
        load(root, label_column="kind")


def patients(dataset):
    return [{Path(name).parent.name for name in s.names} for s in dataset.splits().values()]


@pytest.mark.parametrize(
    "form", ["{c}/{c}{n}", "{c}/patient{n}", "{c}/images/{c}{n}"], ids=["own", "shared", "deeper"]
)
def test_a_sub_folder_stays_on_one_side(form, tmp_path):
    fill(tmp_path, *(form.format(c=c, n=n) for c in ("sick", "well") for n in range(7)), count=3)
    for seed in range(3):
        dataset = load(tmp_path, split_seed=seed)
        assert not any(a & b for a, b in itertools.combinations(patients(dataset), 2))
        assert np.bincount(dataset.test.labels).tolist() == [3, 3] and len(dataset.val) == 6
    assert "drawn by groups" in said(dataset)
    plain = load(tmp_path, group_column="none")
    assert patients(plain)[0] & patients(plain)[2]
    assert load(tmp_path, earlier_rules=True).fingerprint == plain.fingerprint


@pytest.mark.parametrize("counts", [(6, 6), (30, 1, 2)], ids=["few", "uneven"])
def test_groups_that_cannot_be_split_by_are_said_to_be_so(counts, tmp_path):
    for number, count in enumerate(counts):
        fill(tmp_path, f"a/a{number}", f"b/b{number}", count=count)
    dataset = load(tmp_path)
    assert dataset.fingerprint == load(tmp_path, group_column="none").fingerprint
    assert "too few or too uneven" in said(dataset)


def test_one_class_without_groups_enough_does_not_cost_the_others_theirs(tmp_path):
    fill(tmp_path, *(f"a/p{n}" for n in range(7)), count=3)
    dataset = load(fill(tmp_path, "b/all", count=20))
    assert patients(dataset)[0] & patients(dataset)[2] == {"all"} and "In 'b'" in said(dataset)


def test_copies_of_scored_images_are_not_trained_on(tmp_path):
    fill(tmp_path, "Training/a", "Training/b", "Testing/a", "Testing/b", count=8)
    for number in range(5):
        shutil.copy(tmp_path / f"Testing/a/{number}.png", tmp_path / f"Training/a/c{number}.png")
    dataset = load(tmp_path)
    facts = summary.summarize(dataset)
    assert len(facts["copies_left_out"]) == 5 and not facts["in_two_splits"]
    assert (len(dataset.train) + len(dataset.val), len(dataset.test)) == (16, 16)
    assert "Left 5 image(s) out of training" in said(dataset)
    assert len(summary.summarize(load(tmp_path, earlier_rules=True))["in_two_splits"]) == 5

    shutil.copytree(tmp_path / "Testing/b", tmp_path / "Training/b", dirs_exist_ok=True)
    with pytest.raises(jaxaug.InputError, match="Every training image of 'b' is also in the test"):
        load(tmp_path)


def test_images_that_are_equal_only_once_shrunk_are_not_copies(tmp_path):
    for number, folder in enumerate(["train/a", "train/b", "test/a", "test/b"] * 3):
        pixels = np.full((64, 64), 20 * (number // 4) + 100 * (number % 2), np.uint8)
        pixels[number, 0] += 1
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / folder / f"{number}.png")
    dataset = load(tmp_path, image_size=4, val_size=0)
    assert np.isin(dataset.train.digests, dataset.test.digests).all()
    assert len(dataset.train) == 6 and not said(dataset)


def test_what_jaxaug_wrote_is_never_data(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXAUG_CACHE", str(tmp_path / "cache"))
    before = load(fill(tmp_path, "cat", "dog"))
    for folder, name, key in (
        ("runs/a", "config.json", "run_format"),
        ("runs/deep/s", "sweep.json", "sweep_format"),
        ("cat/run", "config.json", "run_format"),
    ):
        fill(tmp_path, f"{folder}/report", count=1)
        (tmp_path / folder / name).write_text(json.dumps({key: 1}))
    (tmp_path / "runs/empty").mkdir()
    (tmp_path / "runs/a.log").write_text("log")
    shutil.copy(tmp_path / "cat/0.png", tmp_path / "preview.png")
    after = load(fill(tmp_path, "cache/data", count=1))
    assert after.fingerprint == before.fingerprint and not said(after)
    with pytest.raises(jaxaug.InputError, match="directory of a run"):
        load(tmp_path / "runs/a")


def test_spellings_of_a_class_are_merged_but_not_single_letters(tmp_path):
    dataset = load(fill(fill(tmp_path, "Cat", "cat ", "A", "a"), "cat", count=5))
    assert dataset.class_names == ("A", "a", "cat") and "'Cat', 'cat ' as 'cat'" in said(dataset)


def saved(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.mark.parametrize(
    "arrays",
    [
        {"xtrain": X[:48], "ytrain": Y[:48], "xtest": X[48:], "ytest": Y[48:]},
        {"trainX": X[:48], "trainY": Y[:48], "evalX": X[48:], "evalY": Y[48:]},
        {"x": X, "y": Y, "split": np.where(LATE, b"test", b"train")},
        {"x": X, "y": Y, "is_train": ~LATE},
        {"x": X, "y": Y, "test_mask": LATE.astype(int)},
        {"x": X, "y": Y, "train_idx": np.arange(48), "test_idx": np.arange(48, 60)},
    ],
    ids=lambda arrays: list(arrays)[2],
)
def test_an_npz_keeps_its_split(arrays, tmp_path):
    dataset = load(saved(tmp_path, **arrays, weights=np.ones(3)))
    np.testing.assert_array_equal(dataset.test.images, X[48:])
    assert said(dataset) == "data.npz: these arrays are not used: 'weights'."


def test_an_npz_with_a_numbered_split_groups_or_missing_labels(tmp_path):
    path = saved(tmp_path, x=X, y=Y, split=LATE.astype(int))
    with pytest.raises(jaxaug.InputError, match=r"data\.split_column to 'split=1'"):
        load(path)
    np.testing.assert_array_equal(load(path, split_column="split=1").test.images, X[48:])

    dataset = load(saved(tmp_path, x=X, y=np.where(LATE, -1, Y), patient=np.arange(60) // 4))
    assert dataset.class_names == ("0", "1") and len(dataset.skipped) == 12
    assert not set(dataset.test.names // 4) & set(dataset.train.names // 4)
    assert load(saved(tmp_path, x=X, y=2 * Y - 1)).class_names == ("-1", "1")
    with pytest.raises(jaxaug.InputError, match="y_train is empty"):
        load(saved(tmp_path, x=X, y=[]))
