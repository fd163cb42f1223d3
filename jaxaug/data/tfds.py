"""Any image-classification set of TensorFlow Datasets, read without TensorFlow."""

import bisect
import dataclasses
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxaug.data import cache, decode, listing
from jaxaug.data.assemble import assemble
from jaxaug.data.dataset import SPLITS, Dataset
from jaxaug.data.options import ReadOptions
from jaxaug.errors import InputError

_SPLIT_NAMES = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}


@dataclasses.dataclass(frozen=True)
class _Records:
    """The records of several splits, one after another."""

    title: str
    sources: dict[str, Any]
    image_key: str

    def __len__(self) -> int:
        return sum(map(len, self.sources.values()))

    def _locate(self, number: int) -> tuple[str, int]:
        starts = [0, *itertools.accumulate(map(len, self.sources.values()))]
        index = bisect.bisect_right(starts, number) - 1
        return list(self.sources)[index], int(number) - starts[index]

    def record(self, number: int) -> dict[str, Any]:
        split, row = self._locate(number)
        return self.sources[split][row]

    def name(self, number: int) -> str:
        return "{} {}[{}]".format(self.title, *self._locate(number))

    def open(self, number: int) -> Image.Image:
        return decode.opened(io.BytesIO(self.record(number)[self.image_key]), self.name(number))


def read_tfds(name: str, options: ReadOptions) -> Dataset:
    import tensorflow_datasets as tfds

    title, builder = f"tfds:{name}", _prepared(tfds, name, options)
    image_key, label_key = (
        _key(builder.info, kind, title) for kind in (tfds.features.Image, tfds.features.ClassLabel)
    )
    splits = [split for split in _SPLIT_NAMES if split in builder.info.splits]
    if "train" not in splits:
        raise InputError(f"{title} has no train split, only {', '.join(builder.info.splits)}.")
    undecoded = {image_key: tfds.decode.SkipDecoding()}
    sources = {split: builder.as_data_source(split, decoders=undecoded) for split in splits}
    records = _Records(title, sources, image_key)

    version = [cache.stamp(path) for path in sorted(Path(builder.data_dir).iterdir())]
    labels = cache.load((title, version)).get("labels")
    if labels is None:
        labels = np.array([records.record(n)[label_key] for n in range(len(records))], np.int32)
        cache.save((title, version), labels=labels)
    sizes = [len(source) for source in sources.values()]
    split_of = np.repeat([SPLITS.index(_SPLIT_NAMES[split]) for split in splits], sizes)
    # An unlabelled image, as in many test splits, has the label -1 and joins no split.
    split_of[labels < 0] = -1
    stamps = np.arange(len(labels), dtype=np.uint64) ^ np.uint64(hash(tuple(version)) % 2**63)
    names = builder.info.features[label_key].names
    found = listing.Listing(
        f"{title} in {builder.data_dir}", records, stamps, labels, split_of, names
    )
    return assemble(found, options)


def _prepared(tfds: Any, name: str, options: ReadOptions) -> Any:
    folder = options.dir and Path(options.dir).expanduser()
    try:
        builder = tfds.builder(name, data_dir=folder)
        if not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")
    except ImportError as error:
        if "tensorflow" not in str(error).lower():
            raise InputError(f"TFDS needs another package to prepare {name}: {error}") from error
        raise InputError(
            f"TFDS needs TensorFlow to prepare {name}, though not to read it afterwards. Install "
            "jaxaug's `tensorflow` extra and run this once, or copy in a prepared data set."
        ) from error
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(f"TFDS has no data set {name!r}, registered or in data.dir.") from error
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        raise InputError(f"TFDS could not prepare {name}: {error}") from error
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{builder.data_dir} cannot be read in shuffled order, as it is not in ArrayRecord "
            "files. Set data.dir to a new folder, and it is prepared again there."
        )
    return builder


def _key(info: Any, kind: type, title: str) -> str:
    """The one feature of a kind, or the one that the data set marks for supervised learning."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    keys = [key for key in keys if key in (info.supervised_keys or ())] or keys
    if len(keys) != 1:
        raise InputError(
            f"{title} is no image-classification set: it has {len(keys)} {kind.__name__} features."
        )
    return keys[0]
