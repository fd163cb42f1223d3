"""ImageNet and Stanford Cars, which stream from their publishers' files with random crops."""

import dataclasses
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxaug import files
from jaxaug.data import cache
from jaxaug.data.catalog import archives
from jaxaug.data.catalog.download import Remote, fetch
from jaxaug.data.dataset import Dataset, Split, digest
from jaxaug.data.folder import read_folder
from jaxaug.data.options import OFF, ReadOptions
from jaxaug.data.pictures import Files, Pictures, Spans, Store
from jaxaug.errors import InputError

_KRAUSE = "http://ai.stanford.edu/~jkrause/car196/"
REMOTES = {
    remote.name: remote
    for remote in (
        Remote(
            _KRAUSE + "cars_test.tgz",
            "bffea656d6f425cba3c91c6d83336e4c5f86c6cffd8975b0f375d3a10da8e243",
        ),
        Remote(
            _KRAUSE + "cars_test_annos_withlabels.mat",
            "790f75be8ea34eeded134cc559332baf23e30e91367e9ddca97d26ed9b895f05",
        ),
        Remote(
            _KRAUSE + "cars_train.tgz",
            "512b227b30e2f0a8aab9e09485786ab4479582073a144998da74d64b801fd288",
        ),
        Remote(
            "https://ai.stanford.edu/~jkrause/cars/car_devkit.tgz",
            "b97deb463af7d58b6bfaa18b2a4de9829f0f79e8ce663dfa9261bf7810e9accd",
        ),
    )
}
_IMAGENET_FILES = (
    "ILSVRC2012_img_train.tar",
    "ILSVRC2012_img_val.tar",
    "ILSVRC2012_devkit_t12.tar.gz",
)
USUAL = {"flip": True, "space": "ohl"}
IMAGENET = USUAL | {"val_size": 50_000}
REDUCED_IMAGENET = USUAL | {"train_size": 6000, "val_size": 6000}
SIDE = 224


def imagenet(options: ReadOptions) -> Dataset:
    """ILSVRC 2012. Its validation images are the test split, as in the papers."""
    folder, usual = options.folder("imagenet"), IMAGENET
    train_tar, val_tar, devkit = paths = [folder / name for name in _IMAGENET_FILES]
    if not train_tar.exists() and (folder / "train").is_dir():
        framing = options.framing(SIDE, SIDE, crops=True)
        asked = dataclasses.replace(
            options, image_size=framing.height, resized_crop=framing.resized_crop, group_column=OFF
        )
        unpacked = read_folder(folder, asked)
        if unpacked.val is None:
            raise InputError(f"{folder} needs val/, with a folder for each class as in train/.")
        return dataclasses.replace(unpacked, val=None, test=unpacked.val, usual=usual)
    if missing := [path.name for path in paths if not path.exists()]:
        raise InputError(
            f"ImageNet cannot be downloaded without an account. Fetch {', '.join(missing)} from "
            f"https://image-net.org into {folder}, or set data.dir to the folder that has them."
        )

    meta, truth = archives.members(devkit, ["meta.mat", "ILSVRC2012_validation_ground_truth.txt"])
    with archives.reading(devkit):
        [synsets] = archives.matlab(meta, "synsets")
        wnid_of = dict(zip(synsets["ILSVRC2012_ID"].tolist(), synsets["WNID"], strict=True))
        val_wnids = [wnid_of[int(number)] for number in truth.data.split()]
    train_names, train_spans = _tar_index(train_tar)
    val_names, val_spans = _tar_index(val_tar)
    classes, train_labels = np.unique(
        [n.partition(b"_")[0] for n in train_names], return_inverse=True
    )
    wnids = tuple(name.decode() for name in classes)
    if len(val_names) != len(val_wnids) or not set(val_wnids) <= set(wnids):
        raise InputError(
            f"{train_tar} or {val_tar.name} is truncated: they lack what {devkit.name} lists."
        )
    train = _split(Spans(train_tar, train_spans), train_names, train_labels, options)
    test = _split(Spans(val_tar, val_spans), val_names, np.searchsorted(wnids, val_wnids), options)
    return Dataset(train, wnids, test=test, usual=usual)


def reduced_imagenet(options: ReadOptions) -> Dataset:
    """6,000 images of 120 classes. The paper does not list them, so `split_seed` draws them."""
    whole = imagenet(options)
    shuffled = np.random.RandomState(options.split_seed).permutation(len(whole.class_names))
    chosen = np.sort(shuffled[:120])

    def narrowed(split: Split) -> Split:
        kept = split[np.flatnonzero(np.isin(split.labels, chosen))]
        return dataclasses.replace(
            kept, labels=np.searchsorted(chosen, kept.labels).astype(np.int32)
        )

    splits = {name: narrowed(split) for name, split in whole.splits().items()}
    names = tuple(whole.class_names[number] for number in chosen)
    return dataclasses.replace(whole, class_names=names, usual=REDUCED_IMAGENET, **splits)  # type: ignore[arg-type]


def stanford_cars(options: ReadOptions) -> Dataset:
    folder, names = options.folder("stanford_cars"), ["cars_meta.mat", "cars_train_annos.mat"]
    found = archives.loose([folder / "devkit"], names)
    meta, train = found or archives.members(fetch(REMOTES["car_devkit.tgz"], folder), names)
    test = fetch(REMOTES["cars_test_annos_withlabels.mat"], folder)
    classes = tuple(archives.matlab(meta, "class_names")[0].tolist())

    def read(name: str, member: archives.Member) -> Split:
        with archives.reading(member.where):
            [rows] = archives.matlab(member, "annotations")
            names, labels = [Path(n).name for n in rows["fname"]], rows["class"].astype(int) - 1
        images = _unpacked(folder, name, names)
        return _split(
            Files([str(images / n) for n in names]), np.array(names, "S"), labels, options
        )

    test_split = read("cars_test", archives.Member(str(test), test.read_bytes()))
    return Dataset(read("cars_train", train), classes, test=test_split, usual=USUAL)


def _split(store: Store, names: np.ndarray, labels: np.ndarray, options: ReadOptions) -> Split:
    """These files are not scanned, so an image is known by its name and not by its pixels."""
    place = Path(store.name(0)).parent.name.encode() if isinstance(store, Files) else b""
    digests = np.fromiter((digest(place + name) for name in names.tolist()), np.uint64, len(names))
    images = Pictures.of(store, options.framing(SIDE, SIDE, crops=True))
    return Split(images, labels.astype(np.int32), digests)


def _unpacked(folder: Path, name: str, wanted: list[str]) -> Path:
    """The folder of a split's images. A gzipped archive has no random access, so it is unpacked."""
    for place in (folder / name, files.cache_dir() / "data" / "stanford_cars" / name):
        if missing := {file for file in wanted if not (place / file).is_file()}:
            continue
        return place
    archive = fetch(REMOTES[f"{name}.tgz"], folder)
    for file, data in archives.files_in(archive):
        if file in missing:
            missing.remove(file)
            with files.atomic_write(place / file) as output:
                output.write(data)
    if missing:
        raise InputError(f"{archive} lacks {min(missing)}; delete it and fetch it again.")
    return place


def _tar_index(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The sorted names of the images in a plain tar file, or in tars inside it, and their spans."""

    def images(tar: tarfile.TarFile, start: int) -> Iterator[tuple[bytes, int, int]]:
        for member in filter(tarfile.TarInfo.isfile, tar):
            offset = start + member.offset_data
            if member.name.endswith(".tar"):
                with tarfile.open(fileobj=tar.extractfile(member), mode="r:") as inner:
                    yield from images(inner, offset)
            else:
                yield Path(member.name).name.encode(), offset, member.size

    key = ("tar index", cache.stamp(path))
    if not (index := cache.load(key)):
        with archives.reading(path), tarfile.open(path, "r:") as tar:
            names, *spans = zip(*sorted(images(tar, 0)), strict=True)
        index = {"names": np.array(names), "spans": np.array(spans).T}
        cache.save(key, **index)
    return index["names"], index["spans"]
