"""The papers' models: their sizes, their noise, that they learn, and pretrained weights."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from support import PHOTOS, needs_cifar, tiny_config, weights

import jaxaug
from jaxaug import models
from jaxaug.config.task import load_data
from jaxaug.learner import Learner, Optimization, Preprocess
from jaxaug.models import dual_path, efficientnet, noise, pyramidnet, shake_shake
from jaxaug.models.layers import Layers
from jaxaug.sweeps.controls import Controls
from jaxaug.sweeps.design import Design

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "width", "classes", "parameters"),
    [
        ("resnet50", None, 1000, 25_557_032),
        ("resnet200", None, 1000, 64_673_832),
        ("shake_shake", 32, 10, 2_923_162),
        ("shake_shake", None, 10, 26_192_922),
        ("pyramidnet", None, 10, 26_210_842),
        ("dpn92", None, 10, 34_236_634),
        ("efficientnet-b0", None, 1000, 5_288_548),
        ("efficientnet-b7", None, 1000, 66_347_960),
    ],
)
def test_parameter_counts_are_the_published_ones(name, width, classes, parameters):
    side = 32 if classes == 10 else 224
    assert models.build(name, classes, (side, side, 3), width=width).parameters == parameters


def forward_and_backward(function, draws):
    """The factor that each image of a branch gets in each pass."""
    ones = jnp.ones((draws.shape[-1], 1, 1, 1))
    output, pull_back = jax.vjp(lambda x: function(x, draws), ones)
    return np.ravel(output), np.ravel(pull_back(ones)[0])


def test_shake_shake_draws_apart_for_each_pass_and_mixes_evenly_in_evaluation():
    draws = noise.Noise(nnx.Rngs(0))(2, 4000)
    forward, backward = forward_and_backward(lambda x, d: noise.shake_shake(x, 0 * x, d), draws)
    other = forward_and_backward(lambda x, d: noise.shake_shake(0 * x, x, d), draws)
    np.testing.assert_allclose(np.add(other, (forward, backward)), 1, atol=1e-6)
    assert abs(np.corrcoef(forward, backward)[0, 1]) < 0.05
    for factors in (forward, backward):
        np.testing.assert_allclose(
            np.quantile(factors, [0, 0.25, 0.5, 1]), [0, 0.25, 0.5, 1], atol=0.03
        )
    assert noise.shake_shake(jnp.float32(1), jnp.float32(4), None) == 2.5


def test_shake_drop_keeps_or_shakes_and_takes_the_mean_in_evaluation():
    draws = noise.Noise(nnx.Rngs(0))(300, 3, 16)
    passes = [forward_and_backward(lambda x, d: noise.shake_drop(x, 0.7, d), own) for own in draws]
    forward, backward = np.swapaxes(passes, 0, 1)
    kept = (forward == 1).all(axis=1)
    assert kept.mean() == pytest.approx(0.7, abs=0.07) and (backward[kept] == 1).all()
    forward_shaken, backward_shaken = forward[~kept].ravel(), backward[~kept].ravel()
    np.testing.assert_allclose(np.quantile(forward_shaken, [0, 0.5, 1]), [-1, 0, 1], atol=0.1)
    np.testing.assert_allclose(np.quantile(backward_shaken, [0, 0.5, 1]), [0, 0.5, 1], atol=0.05)
    assert abs(np.corrcoef(forward_shaken, backward_shaken)[0, 1]) < 0.1
    assert noise.shake_drop(jnp.float32(1), 0.7, None) == pytest.approx(forward.mean(), abs=0.07)


def test_pyramidnets_padded_loop_computes_what_its_blocks_do_one_by_one():
    make, widths, rng = Layers(jnp.float32, nnx.Rngs(0)), (3, 5), np.random.default_rng(0)
    looped = pyramidnet.Blocks(make, 8, widths, 1)
    singles = [
        pyramidnet.Blocks(make, 8, widths[:1], 1),
        pyramidnet.Blocks(make, 12, widths[1:], 1),
    ]

    def joined(field):
        shapes = "kernel_shapes" if field == "kernels" else "norm_shapes"
        ends = [np.cumsum([np.prod(s[0]) for s in getattr(b, shapes)])[:-1] for b in singles]
        layers = [np.split(getattr(b, field)[...], e) for b, e in zip(singles, ends, strict=True)]
        return np.concatenate([piece for layer in zip(*layers, strict=True) for piece in layer])

    for field in ("kernels", "scale", "bias"):
        for block in singles:
            getattr(block, field)[...] += rng.normal(0, 0.3, getattr(block, field).shape)
        getattr(looped, field)[...] = joined(field)
    x, keep, draws = rng.normal(size=(4, 5, 5, 8)), np.float32([0.9, 0.1]), rng.random((2, 3, 4))
    call, expected = nnx.jit(lambda block, *arguments: block(*arguments)), x
    for number, block in enumerate(singles):
        expected = call(block, expected, keep[number : number + 1], draws[number : number + 1])
    np.testing.assert_allclose(call(looped, x, keep, draws), expected, atol=1e-4)
    np.testing.assert_allclose(looped.var[...], joined("var"), atol=1e-5)


# One of each kind of block. benchmarks/models.py trains the models at their full depth.
SHALLOW = {
    "shake_shake": functools.partial(shake_shake.ShakeShake, width=4, depth=8),
    "pyramidnet": functools.partial(pyramidnet.PyramidNet, width=6, depth=11),
    "dpn": functools.partial(dual_path.DualPathNet, width=8, stages=(1, 2)),
    "efficientnet": functools.partial(
        efficientnet.EfficientNet,
        efficientnet.SCALINGS[0],
        width=8,
        stages=efficientnet.STAGES[:3:2],
    ),
}


@needs_cifar
@pytest.mark.parametrize("family", SHALLOW)
def test_the_loss_falls_on_cifar_and_no_convolution_is_left_in_a_slow_form(family, cifar_folder):
    with np.load(cifar_folder / "cifar10.npz") as cifar:
        images, labels = cifar["x_test"], cifar["y_test"].astype("int32")
    model = models.build(SHALLOW[family], 10, (32, 32, 3))
    preprocess = Preprocess(np.float32(120), np.float32(64), 0, False, 0)
    learner = Learner(preprocess, Optimization(0.1, 0, 0.9, 0, 0, 60, 5.0, True), model)

    def train(state, images, labels):
        def step(state, key):
            return learner.update(state, key, preprocess.normalize(images), labels)

        return jax.lax.scan(step, state, jax.random.split(KEY, 40))[1]

    arguments = (learner.init(KEY), images[:16], labels[:16])
    program = jax.jit(train).lower(*arguments).compile()
    losses = np.asarray(program(*arguments))
    assert losses[-5:].mean() < 0.75 * losses[0]
    if jax.default_backend() == "cpu":
        forms = [line for line in program.as_text().splitlines() if " convolution(" in line]
        assert forms and all("b01f_01io->b01f" in line for line in forms)


@pytest.fixture(scope="module")
def timms_resnet50():
    timm, hub = pytest.importorskip("timm"), pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval()


def test_resnet50_with_timms_weights_gives_timms_logits(timms_resnet50):
    import torch

    images = np.stack([np.asarray(Image.fromarray(photo).resize((224, 224))) for photo in PHOTOS])
    config = timms_resnet50.pretrained_cfg
    inputs = ((images / 255 - config["mean"]) / config["std"]).astype(np.float32)
    np.testing.assert_allclose(
        (images - models.pretrained.MEAN) / models.pretrained.STD, inputs, atol=1e-5
    )
    with torch.no_grad():
        expected = timms_resnet50(torch.from_numpy(inputs).permute(0, 3, 1, 2)).numpy()
    model = models.build("resnet50", 1000, (224, 224, 3), pretrained="timm/resnet50.a1_in1k")
    with jax.default_matmul_precision("highest"):
        like = jax.eval_shape(model.init, jax.random.key(0))
        logits, _ = jax.jit(model.apply)(
            jaxaug.trees.from_paths(model.pretrained, like), inputs, None
        )
    print(f"largest difference {np.abs(logits - expected).max():.1e}")
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_a_run_starts_from_a_files_weights_with_a_new_head(tmp_path, monkeypatch):
    torchvision, files = (
        pytest.importorskip("torchvision"),
        pytest.importorskip("safetensors.torch"),
    )
    # A ResNet-18 of one block, which compiles in seconds.
    monkeypatch.setitem(models.resnet.STAGES, 18, (1, 0, 0, 0))
    state = torchvision.models.resnet18().state_dict()
    kept = ("conv1", "bn1", "layer1.0", "fc")
    files.save_file(
        {k: v for k, v in state.items() if k.startswith(kept)}, tmp_path / "w.safetensors"
    )
    own = {"model.name": None, "model.width": None, "model.pretrained": tmp_path / "w.safetensors"}
    jaxaug.run(tiny_config("none", **own, **{"train.learning_rate": 1e-6}), tmp_path / "run")
    trained = weights(tmp_path / "run")
    grey = state["conv1.weight"].sum(1, keepdim=True).permute(2, 3, 1, 0)
    np.testing.assert_allclose(trained["params/stem/conv/kernel"], grey, atol=1e-4)
    assert trained["params/head/kernel"].shape == (64, 10)
    model, test = jaxaug.load_model(tmp_path / "run"), jaxaug.data.load("digits").test
    chances = model.probabilities(test.images)[np.arange(len(test)), test.labels]
    assert -np.log(chances).mean() == pytest.approx(
        jaxaug.load_run(tmp_path / "run").result.test_loss, rel=1e-4
    )

    # In a sweep, each arm has the image size that it would have alone.
    for number, label in enumerate("ab" * 4):
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PHOTOS[0][number:][:200, :200]).save(
            tmp_path / f"photos/{label}/{number}.png"
        )
    config = jaxaug.make_config(data=tmp_path / "photos", search="none")
    grid = {"model.pretrained": [None, str(own["model.pretrained"])]}
    design = Design(config, grid, 1, Controls(with_defaults=False), load_data)
    small, large = (design.job(run, None).dataset.image_shape[0] for run in design.runs)
    assert small < large

    (tmp_path / "not.safetensors").write_text("weights")
    for fields, message in (
        ({"model.name": "small"}, "leave model.name"),
        ({"model.pretrained": tmp_path / "not.safetensors"}, "cannot read"),
    ):
        with pytest.raises(jaxaug.InputError, match=message):
            jaxaug.run(tiny_config("none", **own | fields), tmp_path / "other")
