"""The mean and deviation that pretrained weights bring with them."""

import json

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.numpy import save_file

import jaxaug
from jaxaug.models import pretrained

TIMM, PROCESSOR = "config.json", "preprocessor_config.json"
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@pytest.fixture(params=["file", "folder", "hub"])
def load(request, tmp_path, monkeypatch):
    """Loads the outline of a ResNet-18 that has these configs beside it."""
    names = (f"layer{stage}.{block}.bn1.bias" for stage in range(1, 5) for block in range(2))
    save_file({name: np.zeros(1, np.float32) for name in names}, tmp_path / "model.safetensors")

    def download(repository, name):
        if not (tmp_path / name).exists():
            raise EntryNotFoundError(name)
        return str(tmp_path / name)

    def loaded(configs):
        for name, config in configs.items():
            (tmp_path / name).write_text(config if isinstance(config, str) else json.dumps(config))
        sources = {"file": tmp_path / "model.safetensors", "folder": tmp_path, "hub": "some/net"}
        return pretrained.load.__wrapped__(str(sources[request.param]))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return loaded


@pytest.mark.parametrize(
    ("configs", "mean", "std"),
    [
        ({}, pretrained.MEAN, pretrained.STD),
        ({TIMM: {"pretrained_cfg": IMAGENET}, PROCESSOR: HALVES}, pretrained.MEAN, pretrained.STD),
        ({TIMM: {"pretrained_cfg": {"mean": [0, 0.5, 1], "std": [1]}}}, [0, 127.5, 255], 255),
        ({TIMM: {"mean": 0.5, "std": 0.5}}, 127.5, 127.5),
        ({TIMM: {"model_type": "resnet"}, PROCESSOR: HALVES}, 127.5, 63.75),
        ({PROCESSOR: HALVES | {"rescale_factor": 1 / 128}}, 64, 32),
        ({PROCESSOR: {"image_mean": 120, "image_std": 60, "do_rescale": False}}, 120, 60),
        ({PROCESSOR: HALVES | {"do_normalize": False}}, 0, 255),
    ],
)
def test_the_statistics_are_the_configs(load, configs, mean, std):
    weights = load(configs)
    for actual, expected in ((weights.mean, mean), (weights.std, std)):
        np.testing.assert_array_equal(actual, np.full(3, expected, np.float32), strict=True)


@pytest.mark.parametrize(
    "configs",
    [
        {TIMM: '{"pretrained_cfg": {"mea'},
        {TIMM: []},
        {TIMM: {"pretrained_cfg": {"mean": [0.5] * 3}}},
        {PROCESSOR: HALVES | {"image_std": [0.2, 0, 0.2]}},
        {PROCESSOR: HALVES | {"image_mean": [0.5] * 4}},
        {PROCESSOR: HALVES | {"image_mean": "imagenet"}},
    ],
)
def test_a_config_that_cannot_be_read_is_an_error(load, configs):
    with pytest.raises(jaxaug.InputError, match=f"mean and std in {next(iter(configs))}"):
        load(configs)


@pytest.mark.parametrize("load", ["hub"], indirect=True)
def test_a_hub_that_does_not_answer_is_not_taken_to_have_no_config(load, tmp_path, monkeypatch):
    def offline(repository, name):
        if name.endswith(".json"):
            raise LocalEntryNotFoundError("No connection")
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(jaxaug.InputError, match="No connection"):
        load({})
    absent = huggingface_hub._CACHED_NO_EXIST
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: absent)
    np.testing.assert_array_equal(load({}).mean, pretrained.MEAN)
