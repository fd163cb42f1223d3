"""The images that a trained model is given."""

import itertools
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import jaxaug
from jaxaug.data import from_arrays, load
from jaxaug.data.decode import Framing
from jaxaug.data.glimpse import glimpse
from jaxaug.data.inputs import is_one, labelled, unlabelled
from jaxaug.data.options import ReadOptions

X = np.random.default_rng(0).integers(0, 4096, (24, 12, 10), np.uint16)
Y = np.arange(24) % 2
NAMES = ("cat", "dog")
COLOUR = Framing(6, 5)


@pytest.fixture
def root(tmp_path):
    """The same 12-bit images as a folder, a table and an .npz. The last six are for testing."""
    rows = ["path,label,split"]
    for n, split in enumerate(["train"] * 18 + ["test"] * 6):
        (folder := tmp_path / "photos" / split / NAMES[Y[n]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[n]).save(folder / f"{n:02d}.png")
        rows.append(f"{folder}/{n:02d}.png,{NAMES[Y[n]]},{split}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    np.savez_compressed(tmp_path / "a.npz", x=X, y=Y, is_test=np.arange(24) >= 18, classes=NAMES)
    return tmp_path


@pytest.mark.parametrize("name", ["photos", "t.csv", "a.npz", "digits"])
@pytest.mark.parametrize("loaded", [False, True], ids=["path", "dataset"])
def test_images_are_read_as_the_run_read_them(name, loaded, root):
    source = name if name == "digits" else root / name
    dataset = load(source, image_size=7)
    which, found = labelled(dataset if loaded else source, dataset.framing, dataset.class_names)
    found, test = {one.name: one for one in found}, dataset.test
    assert which == "test" and len(found) == len(test)
    for row in range(len(test)):
        one = found[test.name(row)]
        np.testing.assert_array_equal(one.pixels, test.images[row])
        assert (one.digest, one.label) == (test.digests[row], dataset.class_names[test.labels[row]])
    if name in ("photos", "a.npz"):
        assert set(test.digests.tolist()) < {x.digest for x in unlabelled(source, dataset.framing)}


def test_dark_arrays_get_the_models_scale_and_not_their_own():
    framing = from_arrays(X, Y).framing
    _, found = labelled(from_arrays(X // 4, Y), framing, ["0", "1"])
    assert max(one.pixels.max() for one in found) == 64


def test_floats_to_1_and_to_255_are_told_apart_whichever_was_trained_on():
    unit = X / 4095
    for trained, given in ((unit, unit * 255), (unit * 255, unit)):
        dataset = from_arrays(trained, Y)
        found = [one.pixels for one in unlabelled(given, dataset.framing)]
        np.testing.assert_allclose(found, dataset.train.images.astype(int), atol=1)


def test_some_classes_or_only_a_test_folder_will_do_and_strangers_will_not(root):
    photos = root / "photos"
    assert len(list(labelled(photos, COLOUR, NAMES, split="train")[1])) == 18
    with pytest.raises(
        jaxaug.InputError, match="no split 'val'; choose from 'train', 'test', 'all'"
    ):
        labelled(photos, COLOUR, NAMES, split="val")
    with pytest.raises(jaxaug.InputError, match="'dog', which the model lacks"):
        labelled(photos, COLOUR, ["cat", "cow"])
    shutil.rmtree(photos / "train")
    shutil.rmtree(photos / "test/dog")
    for source, name in ((photos, "test"), (photos / "test", "all")):
        which, found = labelled(source, COLOUR, ["Cat", "Dog"])
        assert (which, [one.label for one in found]) == (name, ["Cat"] * 3)


def test_damage_and_bad_rows_are_yielded_and_litter_is_not(root):
    folder = root / "photos/test/cat"
    (folder / "18.png").write_bytes(b"")
    (folder / "notes.txt").write_text("notes")
    (folder / "run").mkdir()
    (folder / "run/config.json").write_text('{"run_format": 1}')
    shutil.copy(folder / "20.png", folder / "run")
    found = [(one.name[-6:], one.pixels is None) for one in unlabelled(folder, COLOUR)]
    assert found == [("18.png", True), ("20.png", False), ("22.png", False)]
    (root / "t.csv").write_text((root / "t.csv").read_text().replace("3.png,dog", "3.png,"))
    problems = [x.problem for x in labelled(root / "t.csv", COLOUR, NAMES)[1] if x.problem]
    assert len(problems) == 2 and "unlabelled" in problems[1]
    with pytest.raises(jaxaug.InputError, match=r"absent\.png"):
        unlabelled([folder, root / "absent.png"], COLOUR)


def test_one_picture_in_any_form_is_one_input(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
    Image.fromarray(rgb).save(path := tmp_path / "one.png")
    opaque = np.dstack([rgb, np.full((6, 5), 255, np.uint8)])
    forms = [path, Image.open(path), Image.fromarray(rgb), rgb, rgb / 255, opaque, opaque / 255]
    forms += [rgb.transpose(2, 0, 1), opaque.transpose(2, 0, 1), rgb.astype(int)]
    assert all(is_one(form, COLOUR) for form in forms)
    assert not any(is_one(many, COLOUR) for many in (tmp_path, [path], rgb[None], X))
    found = list(unlabelled(iter(forms), COLOUR))
    np.testing.assert_array_equal([one.pixels for one in found], [rgb] * len(forms))
    assert is_one(X[:3], COLOUR) and not is_one(X[:3], Framing(12, 10, 1))


def test_only_a_little_is_read_ahead(tmp_path):
    taken = itertools.count()
    next(unlabelled((X[0] for _ in taken), COLOUR))
    assert next(taken) < 200

    np.savez(tmp_path / "large.npz", x=np.zeros((400, 200, 200), np.uint8))
    tracemalloc.start()
    count = sum(1 for _ in unlabelled(tmp_path / "large.npz", COLOUR))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < 400 * 200 * 200 / 2


@pytest.mark.parametrize("name", ["photos", "t.csv", "photos/train/cat"])
def test_a_preview_shows_training_images_as_training_reads_them(name, root):
    shown = glimpse(str(root / name), 5, np.random.default_rng(0), ReadOptions())
    train = load(root / "photos", val_size=0).train.images
    assert len(shown) == 5
    assert {image[..., 0].tobytes() for image in shown} < {image.tobytes() for image in train}
