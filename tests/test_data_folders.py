"""Folders and CSV files as people keep them."""

import json
import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import PHOTOS

import jaxaug
from jaxaug.data import cache, decode, load, scan, summary

CLASSES = ("a", "b", "c")
EACH = 12


def picture(number, mode="RGB"):
    y, x = 40 + 7 * number, 30 + 13 * number
    return Image.fromarray(PHOTOS[1][y : y + 120 : 10, x : x + 160 : 10]).convert(mode)


def write(root, classes=CLASSES, first=0, count=EACH, mode="RGB"):
    """Tidy PNG files, all different. Returns their paths."""
    paths = []
    for number in range(first, first + count * len(classes)):
        path = root / classes[number % len(classes)] / f"{number:03d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(number, mode).save(path)
        paths.append(path)
    return paths


def assert_same(first, second):
    assert first.class_names == second.class_names
    for name, split in first.splits().items():
        np.testing.assert_array_equal(split.images, second.splits()[name].images)
        np.testing.assert_array_equal(split.labels, second.splits()[name].labels)


@pytest.fixture
def tidy(tmp_path):
    write(tmp_path / "tidy")
    return load(tmp_path / "tidy")


def test_a_tidy_folder_keeps_its_pixels_and_gets_its_splits(tidy):
    assert (tidy.class_names, tidy.image_shape, tidy.skipped) == (CLASSES, (12, 16, 3), {})
    assert [len(split) for split in tidy.splits().values()] == [26, 5, 5]
    for split in tidy.splits().values():
        for name, image, label in zip(split.names, split.images, split.labels, strict=True):
            np.testing.assert_array_equal(image, Image.open(name))
            assert name.split(os.sep)[-2] == CLASSES[label]


def test_classes_come_from_the_training_split(tmp_path):
    write(tmp_path / "train", count=4)
    write(tmp_path / "val", ("a", "c"), first=20, count=2)
    write(tmp_path / "train" / ".ipynb_checkpoints", ("x",), count=1)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    dataset = load(tmp_path)
    assert dataset.class_names == CLASSES
    for split in (dataset.train, dataset.val):
        in_c = [f"{os.sep}c{os.sep}" in name for name in split.names]
        assert set(split.labels[in_c]) == {2}
    assert sorted(set(dataset.val.labels)) == [0, 2]


@pytest.mark.parametrize(
    "names",
    [
        ("Training", "Validation", "TEST"),
        ("train_set", "valid", "testing"),
        ("seg_train/seg_train", "dev", "seg_test"),
    ],
)
def test_other_spellings_of_the_splits(names, tmp_path):
    for root, folders in (("plain", ("train", "val", "test")), ("other/wrapper", names)):
        for number, folder in enumerate(folders):
            classes = ("A", "B", "C") if number == 1 and root != "plain" else CLASSES
            write(tmp_path / root / folder, classes, first=12 * number, count=4)
    assert_same(load(tmp_path / "other"), load(tmp_path / "plain"))


def test_a_class_may_be_called_train_or_a_number(tmp_path):
    write(tmp_path / "vehicles", ("bus", "test", "train"))
    assert load(tmp_path / "vehicles").class_names == ("bus", "test", "train")
    write(tmp_path / "trains", ("goods_train", "steam_train"))
    assert load(tmp_path / "trains").class_names == ("goods_train", "steam_train")
    write(tmp_path / "numbers", ("10", "2", "1"))
    assert load(tmp_path / "numbers").class_names == ("1", "2", "10")


def test_an_unlabelled_test_folder_is_reported_and_not_used(tmp_path):
    paths = write(tmp_path / "train")
    (tmp_path / "test").mkdir()
    shutil.copy(paths[0], tmp_path / "test")
    dataset = load(tmp_path)
    assert list(dataset.skipped.values()) == ["in no class folder"] and len(dataset.test) == 5


def rotated(orientation, file_format):
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 8: "ROTATE_270"}

    def save(image, path):
        exif = Image.Exif()
        exif[0x0112] = orientation
        turned = image.transpose(Image.Transpose[undo[orientation]])
        turned.save(path, file_format, exif=exif, lossless=True)

    return save


def test_formats_rotation_names_links_and_litter_change_nothing(tidy, tmp_path):
    root, elsewhere = tmp_path / "messy", tmp_path / "elsewhere"
    elsewhere.mkdir()

    def linked(image, path):
        image.save(elsewhere / path.name)
        path.symlink_to(elsewhere / path.name)

    def nested(image, path):
        (path.parent / "2019 日本").mkdir(exist_ok=True)
        image.save(path.parent / "2019 日本" / path.name)

    ways = [
        *(lambda im, p, s=s: im.save(p.with_suffix(s)) for s in (".PNG", ".bmp", ".tif", ".ppm")),
        *(lambda im, p, s=s: im.save(p.with_suffix(s), "PNG") for s in (".jpg", ".txt", "")),
        lambda im, p: im.convert("RGBA").save(p),
        lambda im, p: im.convert("CMYK").save(p.with_suffix(".TIFF")),
        lambda im, p: im.save(p, "WEBP", lossless=True),
        lambda im, p: im.save(p, save_all=True, append_images=[picture(0)]),
        *(rotated(n, kind) for n in (2, 3, 5, 6, 8) for kind in ("PNG", "TIFF", "WEBP")),
        linked,
        nested,
    ]
    for path, way in zip(write(root), ways, strict=False):
        image = Image.open(path).copy()
        path.unlink()
        way(image, path)
    (root / "c").rename(elsewhere / "c")
    (root / "c").symlink_to(elsewhere / "c")
    (root / "a" / "loop").symlink_to(root)
    (root / "b" / "self").symlink_to(root / "b")
    for litter in (".DS_Store", "a/Thumbs.db", "a/._000.png", "b/notes.txt", "README.md"):
        (root / litter).write_bytes(b"\0\5\26\7 litter")
    write(root / "__MACOSX", count=1)
    write(root / "b" / ".thumbnails", count=1)
    os.mkfifo(root / "a" / "pipe.png")
    messy = load(root)
    assert_same(messy, tidy)
    assert not messy.skipped


def test_every_grey_mode_and_depth_gives_one_channel_of_the_same_levels(tmp_path):
    write(tmp_path / "tidy", mode="L")
    ways = [
        *(lambda im, p, m=m: im.convert(m).save(p) for m in ("RGB", "LA", "P", "RGBA")),
        lambda im, p: im.save(p, "GIF"),
        *(
            lambda im, p, f=f: Image.fromarray(np.asarray(im, np.uint16) * 257).save(p, f)
            for f in ("PNG", "TIFF", "PPM")
        ),
        lambda im, p: Image.fromarray((np.asarray(im, np.uint16) * 257).astype(">u2")).save(
            p, "TIFF"
        ),
        lambda im, p: Image.fromarray(np.asarray(im, np.float32) / 255).save(p, "TIFF"),
    ]
    for path, way in zip(write(tmp_path / "messy", mode="L"), ways, strict=False):
        way(Image.open(path).copy(), path)
    assert load(tmp_path / "messy").image_shape == (12, 16, 1)
    assert_same(load(tmp_path / "messy"), load(tmp_path / "tidy"))


@pytest.mark.parametrize(
    "mode", sorted(set(Image.MODES) - {"I;16N", "I;16L", "I;16B", "I;16", "La", "RGBa"})
)
def test_no_pillow_mode_fails(mode):
    white = (
        Image.new("RGB", (3, 3), "white").convert("RGBA" if mode == "PA" else "RGB").convert(mode)
    )
    assert decode.Framing(2, 2).pixels(white).min() >= 250


def test_what_is_transparent_is_white():
    assert decode.Framing(2, 2).pixels(Image.new("RGBA", (2, 2), (9, 200, 9, 0))).min() == 255


def test_a_large_rotated_jpeg_among_small_images_is_the_same_picture(tmp_path):
    paths = write(tmp_path)
    large = Image.fromarray(PHOTOS[0][:401, :533])
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(paths[0], "JPEG", exif=exif, quality=95)
    dataset = load(tmp_path)
    [image] = [
        s.images[s.names == str(paths[0])][0]
        for s in dataset.splits().values()
        if str(paths[0]) in s.names
    ]
    expected = np.asarray(large.resize((16, 12), Image.Resampling.BILINEAR), int)
    assert np.abs(image - expected).mean() < 2


def test_large_images_shrink_in_proportion_unless_a_size_is_given(tmp_path):
    for path in write(tmp_path):
        Image.open(path).resize((400, 300)).save(path)
    assert load(tmp_path).image_shape == (48, 64, 3)
    assert load(tmp_path, image_size=20).image_shape == (20, 20, 3)


def test_names_in_any_script_and_unicode_form_match_across_splits(tmp_path):
    names = ("café", "кошка", "猫 <b>")
    write(tmp_path / "train", [unicodedata.normalize("NFD", name) for name in names], count=4)
    write(tmp_path / "val", names, first=20, count=1)
    dataset = load(tmp_path)
    assert dataset.class_names == names and sorted(dataset.val.labels) == [0, 1, 2]


def test_unreadable_files_are_skipped_counted_and_listed(tidy, tmp_path):
    root = tmp_path / "tidy"
    whole = (root / "a" / "000.png").read_bytes()
    for name, content in {
        "cut.png": whole[:200],
        "empty.jpg": b"",
        "page\n.jpg": b"<html>",
    }.items():
        (root / "b" / name).write_bytes(content)
    (root / "b" / "gone.png").symlink_to(root / "nowhere")
    for dataset in (load(root), load(root)):  # The second is from the cache.
        assert_same(dataset, tidy)
        lines = list(summary.warnings(json.loads(json.dumps(summary.summarize(dataset))), False))
        assert lines[0].startswith("Skipped 4 file") and len("\n".join(lines).splitlines()) == 5
        assert "cut.png: image file is truncated" in lines[1] and "No such file" in lines[3]


def test_an_image_in_two_splits_is_left_out_of_training_in_any_format(tmp_path):
    paths = write(tmp_path / "train", count=4)
    write(tmp_path / "test", first=20, count=1)
    Image.open(paths[1]).save(tmp_path / "test" / "b" / "copy.bmp")
    [pair] = summary.summarize(load(tmp_path, val_size=0))["copies_left_out"]
    assert pair == {"train": str(paths[1]), "test": str(tmp_path / "test" / "b" / "copy.bmp")}


def test_the_cache_decodes_only_what_changed(tidy, tmp_path, monkeypatch):
    root, decoded, original = tmp_path / "tidy", [], scan._scan_some

    def counting(store, numbers, *rest):
        decoded.extend(store.name(number) for number in numbers)
        return original(store, numbers, *rest)

    monkeypatch.setattr(scan, "_scan_some", counting)
    assert_same(load(root), tidy)
    assert not decoded

    changed = root / "a" / "000.png"
    before = changed.stat()
    picture(40).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "b" / "001.png").unlink()
    picture(41).save(root / "c" / "new.png")
    updated = load(root)
    assert sorted(decoded) == [str(changed), str(root / "c" / "new.png")]
    assert_same(updated, load(shutil.copytree(root, tmp_path / "fresh")))
    cache.load(None)  # Waits for the writes in the background.
    for path in (jaxaug.files.cache_dir() / "decoded").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert_same(load(root), updated)


def oversized(root):
    Image.new("1", (9000, 9000)).save(write(root)[0].with_name("poster.png"))


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda r: write(r, ("cats",)), "one class, 'cats'"),
        (lambda r: (write(r), (r / "d").mkdir()), "class 'd' is empty"),
        (
            lambda r: write(r, count=1)[1].write_text("?"),
            r"class 'b' is empty.*001\.png: not an image",
        ),
        (lambda r: (write(r / "train"), write(r / "val", ("z",))), r"000\.png is in the val .*'z'"),
        (lambda r: picture(0).save(r / "only.png"), "no class folders"),
        (lambda r: (write(r / "val"), write(r / "test")), "no train/ folder"),
        (lambda r: (write(r / "train"), write(r / "training")), "could be the train split"),
        (lambda r: (write(r / "train"), write(r, ("bus",))), "could be a split or a class"),
        (oversized, r"poster\.png has more than 80,000,000 pixels"),
    ],
)
def test_a_bad_folder_gets_the_place_and_the_cause(prepare, message, tmp_path):
    prepare(tmp_path)
    with pytest.raises(jaxaug.InputError, match=message) as caught:
        load(tmp_path)
    assert str(tmp_path) in str(caught.value)


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("path,label\n", "tidy/{c}/{n},{c}\n", "utf-8"),
        ("", "tidy/{c}/{n},{c}\n", "utf-8"),
        (
            "sep=;\r\nMy photos;;\r\n\r\nID;Class;File Name\r\n",
            "7; {c} ;tidy\\{c}\\{n}\r\n;;\r\n",
            "utf-8-sig",
        ),
        ('"image_path"\t"Label"\t"note"\n', '"{root}/tidy/{c}/{n}"\t"{c}"\t"é, ü"\n', "utf-8"),
    ],
)
def test_a_csv_gives_what_the_folder_gives(head, row, encoding, tidy, tmp_path):
    paths = sorted((tmp_path / "tidy").glob("*/*"), reverse=True)
    text = head + "".join(row.format(c=p.parent.name, n=p.name, root=tmp_path) for p in paths)
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    assert_same(load(tmp_path / "labels.csv"), tidy)


def test_a_csv_may_give_splits_and_name_a_missing_file(tmp_path):
    paths = write(tmp_path / "images", ("all",), count=12)
    rows = [f"{p.name},{i % 2},{('Train', 'valid', 'test')[i // 4]}" for i, p in enumerate(paths)]
    (tmp_path / "t.csv").write_text("\n".join(["file,class,split", *rows, "lost.png,0,train"]))
    dataset = load(tmp_path / "t.csv", dir=paths[0].parent)
    assert list(dataset.val.names) == list(map(str, paths[4:8]))
    assert list(dataset.skipped) == [str(paths[0].with_name("lost.png"))]
