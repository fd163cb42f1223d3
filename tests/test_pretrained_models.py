"""Weights from timm and transformers give those libraries' logits, or are refused."""

import functools
import json

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import PHOTOS, tiny_config, weights

import jaxaug
from jaxaug import models
from jaxaug.models import pretrained, vit
from jaxaug.models.pretrained import positions, resnets

TINY = {
    "tiny_vit": vit.Variant(64, 2, 1, patch=4),
    "tiny_vit_hf": vit.Variant(8, 2, 2, patch=4, epsilon=1e-12),
    "tiny_dinov2": vit.Variant(8, 2, 2, patch=4, dinov2=True),
}


@pytest.fixture(autouse=True)
def tiny_models(monkeypatch):
    for name, variant in TINY.items():
        monkeypatch.setitem(vit.VARIANTS, name, variant)
        factory = functools.partial(vit.VisionTransformer, variant)
        monkeypatch.setitem(models._BUILT_IN, name, factory)


def photos(source, height, width):
    own = pretrained.load(source)
    images = np.stack([Image.fromarray(photo).resize((width, height)) for photo in PHOTOS])
    return (images - own.mean) / own.std


def theirs(module, inputs, **options):
    """The logits. A grey image is given as equal red, green and blue."""
    import torch

    with torch.no_grad():
        colour = torch.from_numpy(inputs).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
        output = module.eval()(colour, **options)
    return getattr(output, "logits", output).numpy()


def assert_same_logits(source, inputs, expected, atol, head=None):
    name = pretrained.load(source).model
    model = models.build(name, expected.shape[1], inputs.shape[1:], pretrained=source)
    like = jax.eval_shape(model.init, jax.random.key(0))
    first = jaxaug.trees.from_paths(model.pretrained | (head or {}), like)
    with jax.default_matmul_precision("highest"):
        logits = np.asarray(jax.jit(model.apply)(first, inputs, None)[0])
    print(f"{source} {inputs.shape[1:]}: largest difference {np.abs(logits - expected).max():.1e}")
    np.testing.assert_allclose(logits, expected, atol=atol)


def resnet_outline(folder, library, config, without="no such name", **more):
    """A ResNet-50's names, with one number under each."""
    keys = [key for key in resnets.names(50, library).values() if without not in key]
    return written(folder, dict.fromkeys(keys, (1,)) | more, config)


def vit_outline(folder, config, **more):
    """The shapes that tell which model timm's weights are of."""
    shapes = {"cls_token": (1, 1, 64), "pos_embed": (1, 5, 64), "blocks.0.norm1.bias": (64,)}
    shapes |= {"patch_embed.proj.weight": (64, 3, 4, 4), "blocks.1.norm1.bias": (64,)}
    return written(folder, shapes | more, config)


def written(folder, shapes, config):
    save_file({k: np.zeros(v, "f") for k, v in shapes.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize(
    ("library", "changes", "message"),
    [
        ("transformers", {"config": {"downsample_in_bottleneck": True}}, "in_bottleneck=True"),
        ("transformers", {"config": {"downsample_in_first_stage": True}}, "first_stage=True"),
        ("transformers", {"config": {"hidden_act": "gelu"}}, "'gelu' .* our ResNet has 'relu'"),
        ("transformers", {"without": "stages.2.layers.5"}, r"\(3, 4, 5, 3\) bottleneck"),
        ("timm", {"config": {"architecture": "resnetaa50"}}, "resnetaa50, which is not a plain"),
        ("timm", {"config": {"model_args": {"output_stride": 8}}}, "sets output_stride"),
        ("timm", {"without": "conv3"}, "basic blocks"),
        ("timm", {"layer1.0.se.fc1.bias": (1,)}, "se.fc1.bias, which a plain ResNet"),
        ("timm", {"without": "layer"}, "neither a ResNet nor a Vision Transformer"),
    ],
)
def test_other_resnets_are_refused(tmp_path, library, changes, message):
    with pytest.raises(jaxaug.InputError, match=message):
        pretrained.load(resnet_outline(tmp_path, library, **{"config": {}} | changes))


@pytest.mark.parametrize(
    ("config", "more", "message"),
    [
        ({"global_pool": "avg"}, {}, "global_pool='avg'"),
        ({"architecture": "vit_base_patch16_clip_224"}, {}, "not a plain Vision Transformer"),
        ({}, {"blocks.2.norm1.bias": (64,)}, "3 blocks"),
        ({}, {"pos_embed": (1, 4, 64)}, "class token and a square"),
        ({}, {"reg_token": (1, 4, 64)}, "has reg_token"),
    ],
)
def test_other_transformers_are_refused(tmp_path, config, more, message):
    with pytest.raises(jaxaug.InputError, match=message):
        pretrained.load(vit_outline(tmp_path, config, **more))


def test_a_head_is_kept_whole_or_not_at_all():
    arrays = {"norm/bias": np.ones(4), "head/kernel": np.ones((4, 3)), "head/bias": np.ones(3)}
    own = pretrained.Pretrained("net", arrays, pretrained.MEAN, pretrained.STD)

    def kept(changes):
        return set(own.fitting(models.Weights(arrays | changes, {})).params)

    assert kept({}) == set(arrays)
    assert kept({"head/kernel": np.ones((8, 3))}) == {"norm/bias"}
    with pytest.raises(jaxaug.InputError, match=r"no norm/scale of \(4,\)"):
        kept({"norm/scale": np.ones(4)})


@pytest.mark.parametrize("antialias", [False, True])
def test_positions_are_resized_as_pytorch_resizes(antialias):
    torch = pytest.importorskip("torch")
    grid = np.random.default_rng(0).normal(size=(14, 14, 3)).astype("f")
    for size in ((14, 14), (2, 9), (31, 5)):
        expected = torch.nn.functional.interpolate(
            torch.from_numpy(grid).permute(2, 0, 1)[None], size, mode="bicubic", antialias=antialias
        )
        actual = positions.resized(grid, *size, antialias)
        np.testing.assert_allclose(actual, expected[0].permute(1, 2, 0), atol=2e-5)


def randomised(module):
    """With no weight left at 0 or 1."""
    import torch

    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def test_a_random_transformer_of_timm_gives_its_logits_on_grey_images(tmp_path):
    sizes = {"patch_size": 4, "embed_dim": 64, "depth": 2, "num_heads": 1, "num_classes": 3}
    timm = pytest.importorskip("timm")
    module = randomised(timm.models.VisionTransformer(16, dynamic_img_size=True, **sizes))
    save_file({k: v.numpy() for k, v in module.state_dict().items()}, tmp_path / "w.safetensors")
    inputs = photos(source := str(tmp_path / "w.safetensors"), 12, 24)[..., :1]
    assert_same_logits(source, inputs, theirs(module, inputs), 1e-3)


def random_checkpoint(kind, folder):
    """A tiny model of transformers, which takes seconds to import."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "num_labels": 3}
    config = getattr(transformers, f"{kind}Config")(
        **sizes, intermediate_size=32, patch_size=4, image_size=16
    )
    module = randomised(getattr(transformers, f"{kind}ForImageClassification")(config))
    module.save_pretrained(folder)
    return module


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "channels", "options"),
    [("ViT", 3, {"interpolate_pos_encoding": True}), ("Dinov2", 1, {})],
)
def test_a_random_transformer_gives_the_same_logits_at_an_odd_size(
    tmp_path, kind, channels, options
):
    module = random_checkpoint(kind, tmp_path)
    inputs = photos(str(tmp_path), 14, 23)[..., :channels]
    assert_same_logits(str(tmp_path), inputs, theirs(module, inputs, **options), 1e-4)


@pytest.mark.slow
def test_a_transformer_is_fine_tuned_with_per_image_credit_and_loads_alone(tmp_path):
    module = random_checkpoint("Dinov2", tmp_path / "first")
    own = {"model.name": None, "model.width": None, "model.pretrained": tmp_path / "first"}
    own |= {"search.estimator": "per_image", "train.learning_rate": 1e-4}
    jaxaug.run(tiny_config(**own), tmp_path / "run")
    trained, first = weights(tmp_path / "run"), module.dinov2.layernorm.weight.detach().numpy()
    assert 0 < np.abs(trained["params/norm/scale"] - first).max() < 0.01
    assert trained["params/head/kernel"].shape == (16, 10)

    (tmp_path / "first/model.safetensors").unlink()
    pretrained.load.cache_clear()
    model, test = jaxaug.load_model(tmp_path / "run"), jaxaug.data.load("digits").test
    chances = model.probabilities(test.images)[np.arange(len(test)), test.labels]
    result = jaxaug.load_run(tmp_path / "run").result
    assert -np.log(chances).mean() == pytest.approx(result.test_loss, rel=1e-4)


def downloaded(source):
    try:
        return pretrained.load(source)
    except jaxaug.InputError as error:
        if "Hugging Face said" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name", "options"),
    [
        ("microsoft/resnet-50", "resnet50_imagenet", {}),
        ("google/vit-base-patch16-224", "vit_base_patch16_hf", {"interpolate_pos_encoding": True}),
        ("facebook/dinov2-small", "dinov2_small", {}),
    ],
)
def test_published_weights_give_the_logits_of_transformers(source, name, options):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    assert downloaded(source).model == name
    module, head = transformers.AutoModelForImageClassification.from_pretrained(source), None
    if name == "dinov2_small":  # It has no head, and this one shows its features.
        module.classifier = torch.nn.Identity()
        head = {
            "params/head/kernel": np.eye(768, dtype="f"),
            "params/head/bias": np.zeros(768, "f"),
        }
    for size in ((224, 224), (100, 150)):
        inputs = photos(source, *size)
        assert_same_logits(source, inputs, theirs(module, inputs, **options), 1e-3, head)


@pytest.mark.slow
def test_timms_vision_transformer_gives_timms_logits():
    timm, name = pytest.importorskip("timm"), "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    source = f"timm/{name}"
    assert downloaded(source).model == "vit_tiny_patch16"
    for size in ((224, 224), (100, 150)):
        module = timm.create_model(name, pretrained=True, img_size=size)
        inputs = photos(source, *size)
        assert_same_logits(source, inputs, theirs(module, inputs), 1e-3)
