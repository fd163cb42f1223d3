"""Deep, many-banded, transparent and oddly shaped images."""

import json
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import jaxaug
from jaxaug.data import from_arrays, inputs, load, pictures
from jaxaug.data.decode import Framing

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
LEVELS = np.arange(256).reshape(16, 16)


def ramp(number, bands=1):
    """Every level once, in an order of its own."""
    rng = np.random.default_rng(number)
    return np.dstack(
        [rng.permutation(RAMP.ravel()).reshape(16, 16) for _ in range(bands)]
    ).squeeze()


def write(root, save, suffix=".tif", count=12):
    for number in range(count):
        (folder := root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        save(folder / f"{number:02d}{suffix}", number)
    return root


def by_number(dataset):
    found = {
        int(name.rpartition(".")[0][-2:]): image.squeeze().astype(int)
        for split in dataset.splits().values()
        for name, image in zip(split.names, np.asarray(split.images), strict=True)
    }
    return [found[number] for number in sorted(found)]


def png(path, values, sbit=None):
    content = imagecodecs.png_encode(np.round(values).astype(np.uint16))
    if sbit:
        chunk = b"sBIT" + bytes([sbit])
        chunk = struct.pack(">I", 1) + chunk + struct.pack(">I", zlib.crc32(chunk))
        content = content[:33] + chunk + content[33:]
    path.write_bytes(content)


def tiff(dtype, **options):
    def save(path, values):
        values = values if np.dtype(dtype).kind == "f" else np.round(values)
        tifffile.imwrite(path, values.astype(dtype), **options)

    return save


def netpbm(maxval):
    def save(path, values):
        header = b"P%d 16 16 %d\n" % (5 if values.ndim == 2 else 6, maxval)
        path.write_bytes(header + np.round(values).astype(">u2").tobytes())

    return save


def planar(path, values):
    tiff("u2", photometric="rgb", planarconfig="separate")(path, np.moveaxis(values, 2, 0))


@pytest.mark.parametrize(
    ("save", "bands", "black", "white"),
    [
        *((save, 1, 0, top) for save in (png, tiff("u2")) for top in (255, 1023, 4095, 65535)),
        (png, 3, 0, 4095),
        (planar, 3, 0, 4095),
        (tiff(">u2", photometric="rgb", compression="lzw"), 3, 0, 10_000),
        (tiff("u2", photometric="minisblack", planarconfig="contig"), 3, 0, 4095),
        (tiff("u2"), 1, 29_000, 31_000),
        (tiff("u4"), 1, 0, 3e9),
        (tiff("i2"), 1, -1024, 3071),
        (tiff("i1"), 1, -128, 127),
        (tiff("f4"), 1, 0, 1),
        (tiff("f4"), 1, 0, 0.003),
        (tiff("f4"), 1, 0, 3000),
        (tiff("f8", photometric="rgb"), 3, -1, 1),
        (netpbm(65535), 1, 0, 4095),
        (netpbm(65535), 3, 0, 4095),
    ],
)
def test_deep_files_fill_the_levels(save, bands, black, white, tmp_path):
    write(tmp_path, lambda path, n: save(path, black + ramp(n, bands) * (white - black)))
    for dataset in (load(tmp_path), load(tmp_path, memory=0)):
        for number, image in enumerate(by_number(dataset)):
            np.testing.assert_allclose(image, ramp(number, bands) * 255, atol=1)
    assert any("share one scale" in note for note in dataset.notes) and not dataset.skipped


@pytest.mark.parametrize(
    ("save", "white"),
    [
        *((tiff("u2", bitspersample=bits), 2**bits - 1) for bits in (10, 12, 14)),
        (lambda path, values: png(path, values, sbit=12), 4095),
        (lambda path, values: png(path, np.round(values) * 16, sbit=12), 4095),
        (netpbm(1023), 1023),
    ],
)
def test_a_declared_depth_is_followed_even_if_the_images_are_dark(save, white, tmp_path):
    write(tmp_path, lambda path, n: save(path, ramp(n) * white / 5))
    np.testing.assert_allclose(by_number(load(tmp_path))[0], ramp(0) * 51, atol=1)


def test_white_is_zero_and_orientation_hold_at_16_bits(tmp_path):
    save = tiff("u2", photometric="miniswhite", extratags=[(274, "H", 1, 6)])
    write(tmp_path, lambda path, n: save(path, np.rot90(1 - ramp(n)[:8]) * 4095))
    np.testing.assert_allclose(by_number(load(tmp_path))[0], ramp(0)[:8] * 255, atol=1)


@pytest.mark.parametrize(
    ("dtype", "white", "stray", "level"),
    [
        ("f4", 1, 1.02, 255),
        ("f4", 1, 40, 255),
        ("f4", 1, np.nan, 0),
        ("f4", 1, -3.4e38, 0),
        ("i2", 4095, -9999, 0),
        ("u2", 4095, 65535, 255),
    ],
)
def test_a_stray_pixel_changes_no_other(dtype, white, stray, level, tmp_path):
    def save(path, number):
        values = ramp(number) * white
        values[0, 0] = stray if number == 3 else values[0, 0]
        tiff(dtype)(path, values)

    expected = ramp(3) * 255
    expected[0, 0] = level
    np.testing.assert_allclose(by_number(load(write(tmp_path, save)))[3], expected, atol=1)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("layout", ["CYX", "YXC"])
def test_bands_that_are_stored_as_pages_make_one_image(layout, dtype, tmp_path):
    def save(path, number):
        values = ramp(number, 5) * 255
        if layout == "CYX":
            tiff(dtype, imagej=True, metadata={"axes": "CYX"})(path, np.moveaxis(values, 2, 0))
        else:
            tiff(dtype)(path, values)

    dataset = load(write(tmp_path, save))
    np.testing.assert_allclose(by_number(dataset)[0], ramp(0, 3) * 255, atol=0.01)
    assert not any("pages" in note for note in dataset.notes)


def test_dark_images_that_share_their_levels_are_not_copies(tmp_path):
    for split, start in (("train", 0), ("test", 20)):
        write(tmp_path / split, lambda p, n, s=start: png(p, ramp(n + s) * (100, 65535)[n % 2]))
    dataset = load(tmp_path, val_size=0)
    assert len(dataset.train) == 12 and any("nearly black" in note for note in dataset.notes)


def test_one_scale_keeps_the_brighter_class_brighter(tmp_path):
    write(tmp_path, lambda path, n: tiff("i4")(path, ramp(n) * (200, 3000)[n % 2]))
    assert [image.max() for image in by_number(load(tmp_path))] == [17, 255] * 6


def test_the_scale_comes_from_training_and_is_stored_for_new_images(tmp_path):
    write(tmp_path / "train", lambda path, n: png(path, ramp(n) * 1023), ".png")
    write(tmp_path / "test", lambda path, n: png(path, ramp(n + 20) * 4092), ".png")
    dataset = load(tmp_path)
    assert any("clipped" in note and "test" in note for note in dataset.notes)
    framing = Framing.from_json(json.loads(json.dumps(dataset.framing.to_json())))
    assert framing == dataset.framing and framing.tone.integers == (0, 1023)
    png(tmp_path / "dark.png", RAMP * 200)
    Image.fromarray(LEVELS.astype(np.uint8)).save(tmp_path / "plain.png")
    given = [tmp_path / "dark.png", (RAMP * 200).astype("u2"), tmp_path / "plain.png", RAMP]
    assert [one.pixels.max() for one in inputs.unlabelled(given, framing)] == [50, 50, 255, 255]
    [earlier] = inputs.unlabelled(given[0], Framing.earlier(16, 16, 1, False))
    assert earlier.pixels.max() == 1


@pytest.mark.parametrize("kind", ["unspecified", "untagged", "planar", "thirteen"])
def test_a_band_that_is_not_alpha_is_left_out_and_named(kind, tmp_path):
    def save(path, number):
        bands = np.zeros((8, 8, 13 if kind == "thirteen" else 4), np.uint8)
        bands[..., :4], bands[0, 0] = (30, 60, 90, 10), number
        if kind == "thirteen":
            tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
        elif kind == "planar":
            options = {"planarconfig": "separate", "extrasamples": [0]}
            tifffile.imwrite(path, np.moveaxis(bands, 2, 0), photometric="rgb", **options)
        else:
            tifffile.imwrite(path, bands, photometric="rgb", extrasamples=[0])
        if kind == "untagged":  # ExtraSamples becomes a tag that means nothing.
            path.write_bytes(path.read_bytes().replace(b"\x52\x01\x03\0", b"\x51\x01\x03\0", 1))

    dataset = load(write(tmp_path, save))
    assert by_number(dataset)[0][4, 4].tolist() == [30, 60, 90]
    assert any("band that was left out" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("inks", "backdrop"), [((255, 255), 0), ((0, 0), 255), ((255, 0), 128)], ids=str
)
@pytest.mark.parametrize("depth", [8, 16])
def test_strokes_on_transparency_can_be_seen(inks, backdrop, depth, tmp_path):
    def save(path, number):
        pixels = np.full((16, 16, 4), inks[number % 2], np.uint8)
        pixels[..., 3] = 255 * (ramp(number) > 0.8)
        Image.fromarray(pixels).save(path) if depth == 8 else png(path, pixels * 257.0)

    dataset = load(write(tmp_path, save, ".png"))
    for number, image in enumerate(by_number(dataset)):
        np.testing.assert_array_equal(
            image, np.where(ramp(number) > 0.8, inks[number % 2], backdrop)
        )
    assert dataset.framing.tone.backdrop == backdrop


@pytest.mark.parametrize(
    ("shapes", "expected", "earlier"),
    [
        ([(32, 2000)], (16, 256), (1, 64)),
        ([(2000, 8)], (512, 8), (64, 1)),
        ([(120, 30), (30, 120)], (60, 60), (30, 30)),
        ([(50, 200)], (16, 64), (16, 64)),
    ],
)
def test_no_side_collapses(shapes, expected, earlier, tmp_path):
    def save(path, number):
        Image.new("L", shapes[number % len(shapes)][::-1], number).save(path)

    write(tmp_path, save, ".png")
    assert load(tmp_path).image_shape[:2] == expected
    assert load(tmp_path, earlier_rules=True).image_shape[:2] == earlier
    assert load(tmp_path, size=(5, 7)).image_shape[:2] == (5, 7)


def test_earlier_rules_scale_each_file_alone(tmp_path):
    write(tmp_path, lambda path, n: tiff("i4")(path, ramp(n) * (200, 3000)[n % 2]))
    dataset = load(tmp_path, earlier_rules=True)
    assert [image.max() for image in by_number(dataset)] == [200, 12] * 6
    assert dataset.framing == Framing.earlier(16, 16, 1, False)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("f4", 0, 1.0000004), ("f4", 0, 254.7), ("u2", 0, 4095), ("i2", -1024, 3071), ("f2", 0, 1)],
)
def test_arrays_of_any_depth_share_the_training_scale(dtype, black, white):
    x = np.stack([black + ramp(n) * (white - black) for n in range(8)]).astype(dtype)
    dim = (black + RAMP[None] * (white - black) / 5).astype(dtype)
    dataset = from_arrays(x, np.arange(8) % 2, x_test=dim, y_test=[0])
    np.testing.assert_allclose(dataset.train.images[0, ..., 0], ramp(0) * 255, atol=1)
    assert dataset.test.images.max() == 51


def test_a_read_error_that_passes_is_not_remembered(tmp_path, monkeypatch):
    write(tmp_path, lambda path, n: tiff("u1")(path, ramp(n) * 255))
    original = pictures.Files.open

    def failing(self, number):
        if self.name(number).endswith("03.tif"):
            raise OSError(5, "Input/output error")
        return original(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(pictures.Files, "open", failing)
        assert list(load(tmp_path).skipped.values()) == ["Input/output error"]
    np.testing.assert_allclose(by_number(load(tmp_path))[3], ramp(3) * 255, atol=1)


def test_streaming_is_decided_by_the_size_of_what_is_kept(tmp_path):
    write(tmp_path, lambda path, n: tiff("u1")(path, ramp(n) * 255))
    held = load(tmp_path, memory=12 * 256)
    assert not held.streams and isinstance(held.train.images, np.ndarray)
    assert load(tmp_path, memory=12 * 256 - 1).streams and load(tmp_path, resized_crop=True).streams
    assert load("digits", memory=0).streams and not load("digits").streams
    with pytest.raises(jaxaug.InputError, match=r"data\.group_column is set"):
        load("digits", group_column="none")
