"""Arrays, `.npz` files, and how splits and batches are made."""

import numpy as np
import pytest

import jaxaug
from jaxaug.data import from_arrays, load, summary
from jaxaug.data.dataset import hold_out
from jaxaug.data.feed import evaluation_rows, training_rows

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (200, 6, 5, 3), np.uint8)
Y = RNG.permutation(np.repeat([0, 1, 2], [120, 60, 20]))


def saved(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def test_missing_splits_are_stratified_disjoint_and_follow_their_own_seed(tmp_path):
    path = saved(tmp_path, x=X, y=Y)
    dataset = load(path)
    for split in (dataset.val, dataset.test):
        assert np.bincount(split.labels).tolist() == [18, 9, 3]
    rows = np.concatenate([split.names for split in dataset.splits().values()])
    assert sorted(rows) == list(range(200))
    assert load(path).fingerprint == dataset.fingerprint != load(path, split_seed=1).fingerprint
    np.testing.assert_array_equal(load(path, val_size=0.3).test.images, dataset.test.images)
    assert np.bincount(load(path, train_size=50).train.labels).tolist() == [30, 15, 5]


def test_the_digits_test_split_never_moves():
    first, second = load("digits"), load("digits", split_seed=5, val_size=300)
    np.testing.assert_array_equal(first.test.images, second.test.images)
    assert [len(split) for split in first.splits().values()] == [1222, 216, 359]


def test_copies_stay_on_one_side_and_a_rare_class_stays_in_training():
    whole = from_arrays(np.concatenate([X, X[:80], 255 - X[:1]]), [*Y, *Y[:80], 3]).train
    rest, held = hold_out(whole, 0.5, 0, "val")
    assert not np.isin(held.digests, rest.digests).any()
    assert 3 in rest.labels and len(held) == pytest.approx(140, abs=12)


def test_an_image_in_two_given_splits_is_reported():
    facts = summary.summarize(from_arrays(X[:150], Y[:150], x_test=X[149:], y_test=Y[149:]))
    assert facts["in_two_splits"] == [{"train": "image 149", "test": "image 0"}]


@pytest.mark.parametrize(
    "arrays",
    [
        {"X_train": X, "Y_train": Y[:, None]},
        {"train_images": X / 255, "train_labels": Y.astype(float)},
        {"images": X.astype(np.int64), "labels": np.eye(3)[Y]},
        {"x": X.transpose(0, 3, 1, 2).astype(np.float32), "y": Y.astype(str)},
        {"x": X, "y": Y + 1, "class_names": ["unused", "0", "1", "2"]},
    ],
    ids=lambda arrays: "+".join(arrays),
)
def test_arrays_as_people_save_them_load_alike(arrays, tmp_path):
    expected = load(saved(tmp_path, x_train=X, y_train=Y)).fingerprint
    assert load(saved(tmp_path, **arrays)).fingerprint == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y[:-1]}, "200 images but y_train has 199"),
        ({"x": X, "y": Y * 0}, "one class"),
        ({"x": X, "y": Y, "x_val": X[:1], "y_val": [7]}, "y_val has the class 7"),
        ({"x": X, "y": Y, "x_test": X[:, :4], "y_test": Y}, "x_test has images of"),
        ({"x": X, "y": Y, "x_test": X}, "x_test and y_test go together"),
        ({"x": X / 64 - 2, "y": Y}, "not normalised"),
        ({"x": X * np.nan, "y": Y}, "spans nan"),
        ({"x": X.reshape(200, -1), "y": Y}, r"\[N, H, W\]"),
        ({"x": X, "y": Y + 0.5}, "one integer or string"),
        ({"x": X, "images": X, "y": Y}, "both x and images"),
        ({"arr_0": X, "arr_1": Y}, "it has arr_0, arr_1"),
    ],
)
def test_a_bad_npz_gets_its_name_and_the_cause(arrays, message, tmp_path):
    with pytest.raises(jaxaug.InputError, match=rf"data\.npz: .*{message}"):
        load(saved(tmp_path, **arrays))


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a data file was unpickled",)


def test_nothing_is_unpickled_and_a_truncated_file_is_named(tmp_path):
    with pytest.raises(jaxaug.InputError, match="nothing is ever unpickled"):
        load(saved(tmp_path, x=X, y=np.array([Bomb()] * 200)))
    path = saved(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(jaxaug.InputError, match=r"Cannot read .*data\.npz"):
        load(path)


def test_arrays_can_be_resized(tmp_path):
    dataset = load(saved(tmp_path, x=X[..., 0], y=Y), image_size=12)
    assert {split.images.shape[1:] for split in dataset.splits().values()} == {(12, 12, 1)}


def test_each_epoch_is_a_new_shuffle_that_can_be_entered_anywhere():
    rows = training_rows(23, 5, 0, 0, 12)
    epochs = rows.reshape(3, 20)
    assert all(len(set(epoch)) == 20 for epoch in epochs) and len(np.unique(epochs, axis=0)) == 3
    np.testing.assert_array_equal(training_rows(23, 5, 0, 3, 7), rows[3:10])
    assert not np.array_equal(training_rows(23, 5, 1, 0, 12), rows)


@pytest.mark.parametrize("size", [1, 7, 8, 9, 100])
def test_evaluation_takes_every_image_once(size):
    rows = evaluation_rows(size, 8)
    assert rows.shape[1] <= 8 and rows[rows >= 0].tolist() == list(range(size))
