"""`tfds:NAME`, on a data set that TFDS itself prepares here."""

import importlib.util
import io
from typing import ClassVar

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import jaxaug
from jaxaug.data import load

IMAGES = np.random.default_rng(0).integers(0, 256, (50, 9, 7, 3), np.uint8)
NAMES = ["zebra", "ant", "moth"]


class JaxaugToy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    ROWS: ClassVar = {"train": range(30), "validation": range(30, 40), "test": range(40, 50)}

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(None, None, 3)),
            "coarse": tfds.features.ClassLabel(num_classes=2),
            "kind": tfds.features.ClassLabel(names=NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "kind"),
        )

    def _split_generators(self, manager):
        return {split: self._generate_examples(rows) for split, rows in self.ROWS.items()}

    def _generate_examples(self, rows):
        for row in rows:
            encoded = io.BytesIO()  # TFDS itself would need TensorFlow to encode an array.
            Image.fromarray(IMAGES[row]).save(encoded, "PNG")
            yield (
                row,
                {"picture": encoded.getvalue(), "coarse": 0, "kind": row % 3 if row < 40 else -1},
            )


class JaxaugNeedsTensorflow(JaxaugToy):
    def _split_generators(self, manager):
        return tfds.core.utils.lazy_imports_utils.tensorflow.io.gfile.listdir(".")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


@pytest.mark.parametrize("memory", [1 << 30, 0], ids=["held", "streamed"])
def test_a_prepared_set_keeps_its_images_labels_and_splits(tmp_path, memory):
    JaxaugToy(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    dataset = load("tfds:jaxaug_toy", dir=tmp_path, memory=memory)
    assert dataset.class_names == tuple(NAMES) and not dataset.skipped
    found = {}
    for name, split in dataset.splits().items():
        rows = [
            (image == IMAGES).all(axis=(1, 2, 3)).argmax() for image in np.asarray(split.images)
        ]
        assert [row % 3 for row in rows] == split.labels.tolist()
        found[name] = sorted(rows)
    # Its own test split has no labels, so one is made from the training images.
    assert found["val"] == list(range(30, 40))
    assert sorted(found["train"] + found["test"]) == list(range(30))


def test_a_set_is_prepared_on_first_use(tmp_path):
    assert len(load("tfds:jaxaug_toy", dir=tmp_path).val) == 10


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is not None, reason="has TensorFlow")
def test_a_set_that_needs_tensorflow_names_the_extra(tmp_path):
    with pytest.raises(jaxaug.InputError, match="`tensorflow` extra"):
        load("tfds:jaxaug_needs_tensorflow", dir=tmp_path)
