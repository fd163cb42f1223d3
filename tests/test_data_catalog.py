"""The named data sets, on small files in their publishers' formats, and on all of CIFAR-10."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from support import CIFAR_SHEETS, needs_cifar, python

import jaxaug
from jaxaug.data import load, summary
from jaxaug.data.catalog import large, small
from jaxaug.data.catalog.download import Remote

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (60, 32, 32, 3), np.uint8)
LABELS = np.arange(60) % 10


def tar(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def mat(**variables):
    buffer = io.BytesIO()
    savemat(buffer, variables)
    return buffer.getvalue()


def records(rows, coarse=b""):
    """The label, then 1,024 red values row by row, then the green, then the blue."""
    return b"".join(
        coarse + bytes([LABELS[i]]) + b"".join(IMAGES[i, :, :, c].tobytes() for c in range(3))
        for i in rows
    )


def cifar10_archive():
    files = {f"data_batch_{n + 1}.bin": records(range(10 * n, 10 * n + 10)) for n in range(5)}
    files |= {
        "test_batch.bin": records(range(50, 60)),
        "batches.meta.txt": "\n".join("abcdefghij").encode(),
    }
    return tar({f"cifar-10-batches-bin/{name}": data for name, data in files.items()})


def assert_holds_the_images(dataset, images=IMAGES):
    np.testing.assert_array_equal(dataset.train.images, images[:50])
    np.testing.assert_array_equal(dataset.test.images, images[50:])
    np.testing.assert_array_equal([*dataset.train.labels, *dataset.test.labels], LABELS)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Every download goes to a server on loopback, which serves this folder."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        for remotes in (small.REMOTES, large.REMOTES):
            for name, remote in list(remotes.items()):
                url = f"http://127.0.0.1:{httpd.server_port}/{name}"
                monkeypatch.setitem(remotes, name, Remote(url, remote.sha256))
        monkeypatch.setenv("JAXAUG_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        httpd.shutdown()


def test_a_download_is_checksummed_shows_progress_and_leaves_nothing_half_written(
    server, tmp_path, monkeypatch, capsys
):
    name, content = "cifar-10-binary.tar.gz", cifar10_archive()
    url, folder = small.REMOTES[name].url, tmp_path / "cache" / "data" / "cifar10"
    monkeypatch.setitem(small.REMOTES, name, Remote(url, hashlib.sha256(content).hexdigest()))
    with pytest.raises(jaxaug.InputError, match=f"Fetch {url} and put it in {folder}"):
        load("cifar10")
    (server / name).write_bytes(content[:-100])
    with pytest.raises(jaxaug.InputError, match="checksum is wrong"):
        load("cifar10")
    assert not list(folder.iterdir())

    (server / name).write_bytes(content)
    assert_holds_the_images(load("cifar10", val_size=0))
    assert "100%" in capsys.readouterr().err
    (server / name).unlink()
    assert {path.name for path in folder.iterdir()} == {name, "cifar-10-batches-bin"}
    (folder / name).unlink()
    assert_holds_the_images(load("cifar10", val_size=0))
    assert load("cifar10").class_names == tuple("abcdefghij")


def test_an_archive_on_disk_loads_with_an_empty_cache_and_no_tensorflow(tmp_path):
    archive = tmp_path / "cifar-10-binary.tar.gz"
    archive.write_bytes(cifar10_archive())
    assert_holds_the_images(load("cifar10", dir=tmp_path, val_size=0))
    assert not (tmp_path / "cifar-10-batches-bin").exists()
    code = """
import sys, jaxaug
size = len(jaxaug.data.load(sys.argv[1]).test)
print(size, [m for m in sys.modules if m.startswith(("tensorflow", "jax."))])
"""
    assert python(code, archive) == "10 []\n"
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(jaxaug.InputError, match=r"binary\.tar\.gz is truncated"):
        load(archive)


def test_cifar100_takes_the_fine_label(tmp_path):
    files = {"train.bin": records(range(50), b"\x13"), "test.bin": records(range(50, 60), b"\x13")}
    files["fine_label_names.txt"] = "\n".join(f"name_{n}" for n in range(100)).encode()
    (tmp_path / "cifar-100-binary.tar.gz").write_bytes(
        tar({f"cifar-100-binary/{n}": d for n, d in files.items()})
    )
    dataset = load("cifar100", dir=tmp_path, val_size=0)
    assert_holds_the_images(dataset)
    assert dataset.class_names[9] == "name_9" and dataset.usual["flip"]


def test_svhn_stores_zero_as_ten_and_is_never_flipped(tmp_path):
    for split, rows in {"train": slice(30), "extra": slice(30, 50), "test": slice(50, 60)}.items():
        y = np.where(LABELS[rows] == 0, 10, LABELS[rows]).astype(np.uint8)[:, None]
        (tmp_path / f"{split}_32x32.mat").write_bytes(
            mat(X=IMAGES[rows].transpose(1, 2, 3, 0), y=y)
        )
    assert_holds_the_images(load("svhn", dir=tmp_path, val_size=0))
    for name in ("svhn_core", "reduced_svhn"):
        core = load(name, dir=tmp_path, val_size=0)
        assert len(core.train) == 30 and not core.usual.get("flip")
    path = tmp_path / "test_32x32.mat"
    for length in (9000, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(jaxaug.InputError, match=r"test_32x32\.mat is truncated"):
            load("svhn", dir=tmp_path)


def test_fashion_mnist_reads_idx(tmp_path):
    images = IMAGES[:, :28, :28, :1]
    for split, rows in {"train": slice(50), "t10k": slice(50, 60)}.items():
        x, y = images[rows], LABELS[rows].astype(np.uint8)
        pixels = struct.pack(">4i", 2051, len(x), 28, 28) + x.tobytes()
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        labels = struct.pack(">2i", 2049, len(y)) + y.tobytes()
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    dataset = load("fashion_mnist", dir=tmp_path, val_size=0)
    assert_holds_the_images(dataset, images)
    assert dataset.class_names[9] == "Ankle boot"
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels[:-5]))
    with pytest.raises(jaxaug.InputError, match=r"t10k-images.* is truncated"):
        load("fashion_mnist", dir=tmp_path)


def jpeg(level, mode="RGB"):
    buffer = io.BytesIO()
    Image.new("L", (50, 40), level).convert(mode).save(buffer, "JPEG")
    return buffer.getvalue()


def assert_levels_follow_labels(dataset):
    assert dataset.image_shape == (224, 224, 3) and dataset.resized_crop
    for split in dataset.splits().values():
        np.testing.assert_allclose(
            np.asarray(split.images).mean((1, 2, 3)), 50 * split.labels, atol=2
        )


def test_imagenet_streams_from_its_nested_tar_files(tmp_path):
    with pytest.raises(jaxaug.InputError, match=f"ILSVRC2012_img_train.tar, .* into {tmp_path}"):
        load("imagenet", dir=tmp_path)
    wnids = ["n01440764", "n02119789", "n03000134"]
    inner = {
        f"{wnid}.tar": tar(
            {
                f"{wnid}_{n}.JPEG": jpeg(50 * label, mode)
                for n, mode in enumerate(["RGB", "L", "CMYK"] * 3)
            },
            "w",
        )
        for label, wnid in reversed(list(enumerate(wnids)))
    }
    (tmp_path / "ILSVRC2012_img_train.tar").write_bytes(tar(inner, "w"))
    # The devkit numbers the classes in another order, and lists their ancestors too.
    synsets = [(1, wnids[1], 0), (2, wnids[2], 0), (3, wnids[0], 0), (4, "n00001740", 3)]
    table = np.array(synsets, [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")])
    devkit = {
        "meta.mat": mat(synsets=table),
        "ILSVRC2012_validation_ground_truth.txt": b"2\n3\n1\n",
    }
    (tmp_path / "ILSVRC2012_devkit_t12.tar.gz").write_bytes(
        tar({f"ILSVRC2012_devkit_t12/data/{n}": d for n, d in devkit.items()})
    )
    val = {f"ILSVRC2012_val_{n:08d}.JPEG": jpeg(level) for n, level in ((3, 50), (1, 100), (2, 0))}
    (tmp_path / "ILSVRC2012_img_val.tar").write_bytes(tar(val, "w"))

    for name in ("imagenet", "reduced_imagenet"):
        dataset = load(name, dir=tmp_path)
        assert dataset.class_names == tuple(wnids) and dataset.test.labels.tolist() == [2, 0, 1]
        assert (len(dataset.train), len(dataset.val)) == (23, 4)
        assert_levels_follow_labels(dataset)
    path = tmp_path / "ILSVRC2012_img_train.tar"
    path.write_bytes(path.read_bytes()[:25_000])
    with pytest.raises(jaxaug.InputError, match=r"img_train\.tar.* is truncated"):
        load("imagenet", dir=tmp_path)


def test_imagenet_may_be_unpacked_into_class_folders(tmp_path):
    for split, count in (("train", 3), ("val", 1)):
        for label in range(2):
            (folder := tmp_path / split / f"n0{label}").mkdir(parents=True)
            for number in range(count):
                (folder / f"{number}.JPEG").write_bytes(jpeg(50 * label))
    dataset = load("imagenet", dir=tmp_path, val_size=0)
    assert (len(dataset.train), len(dataset.test), dataset.image_shape[:2]) == (6, 2, (224, 224))


def test_cars_unpacks_inside_its_own_folder_only(tmp_path):
    folder = tmp_path / "cars"
    folder.mkdir()
    fields = [
        (name, "O") for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")
    ]
    annotations = mat(
        annotations=np.array([(1, 1, 9, 9, n % 3 + 1, f"{n:05d}.jpg") for n in range(12)], fields)
    )
    devkit = {
        "cars_meta.mat": mat(class_names=np.array(["Acura", "BMW M3", "Volvo"], "O")),
        "cars_train_annos.mat": annotations,
    }
    (folder / "car_devkit.tgz").write_bytes(tar({f"devkit/{n}": d for n, d in devkit.items()}))
    (folder / "cars_test_annos_withlabels.mat").write_bytes(annotations)
    escapes = {"../../../../escaped.jpg": b"!", str(tmp_path / "escaped.jpg"): b"!"}
    for split in ("cars_train", "cars_test"):
        images = {f"../{split}/{n:05d}.jpg": jpeg(50 * (n % 3)) for n in range(12)}
        (folder / f"{split}.tgz").write_bytes(tar(escapes | images))
    dataset = load("stanford_cars", dir=folder)
    assert dataset.class_names == ("Acura", "BMW M3", "Volvo")
    assert_levels_follow_labels(dataset)
    assert not summary.summarize(dataset)["in_two_splits"]
    written = {path.parent.name for path in tmp_path.rglob("*.jpg")}
    assert written == {"cars_train", "cars_test"} and not list(tmp_path.rglob("escaped*"))


@needs_cifar
@pytest.mark.slow
def test_real_cifar10_is_the_same_as_npz_binary_and_png_files(tmp_path):
    unpack = [sys.executable, CIFAR_SHEETS / "unpack_cifar10.py", tmp_path, "--binary", "--folder"]
    subprocess.run(unpack, check=True)
    binary = load("cifar10", dir=tmp_path)
    assert [len(split) for split in binary.splits().values()] == [45_000, 5000, 10_000]
    assert set(np.bincount(binary.val.labels)) == {500}
    for other in (load(tmp_path / "cifar10.npz"), load(tmp_path / "cifar10")):
        for name, split in other.splits().items():
            assert np.array_equal(split.images, binary.splits()[name].images)
            assert np.array_equal(split.labels, binary.splits()[name].labels)
    reduced = load("reduced_cifar10", dir=tmp_path)
    assert set(np.bincount(reduced.train.labels)) == {400} and len(reduced.val) == 5000
