"""A run's ResNet, as timm loads it."""

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import PHOTOS

import jaxaug
from jaxaug import models, trees
from jaxaug.data.decode import Framing
from jaxaug.rundir import weights
from jaxaug.training.exporting import export

CLASSES = ["cat", "dog", "émeu"]
SMALL = Framing(32, 32)


def stored(folder, name="resnet18_imagenet", framing=SMALL, width=None):
    """Writes the `weights.npz` of a run, with every array random."""
    channels, rng = framing.channels, np.random.default_rng(0)
    mean, std = [120.0, 110.0, 100.0][:channels], [60.0, 50.0, 70.0][:channels]
    description = weights.Description(name, width, CLASSES, framing, mean, std)
    model = models.build(name, len(CLASSES), description.image_shape, width=width)

    def drawn(path, shape):
        centred = rng.random(shape, np.float32) - 0.5
        if path.endswith("kernel"):
            return centred * np.float32(4 / np.prod(shape[:-1]) ** 0.5)
        return centred / 2 + path.endswith(("var", "scale"))

    like = trees.by_path(jax.eval_shape(model.init, jax.random.key(0)))
    arrays = {path: drawn(path, leaf.shape) for path, leaf in like.items()}
    weights.save(folder / "weights.npz", arrays, description)
    return folder


@pytest.fixture
def one_block(monkeypatch):
    """A ResNet-18 of one block, for the tests that do not load it in timm."""
    monkeypatch.setitem(models.resnet.STAGES, 18, (1, 0, 0, 0))
    models._build.cache_clear()
    yield
    models._build.cache_clear()


@pytest.mark.parametrize(
    ("name", "framing"),
    [
        ("resnet18_imagenet", Framing(40, 56, 1)),
        pytest.param("resnet50", Framing(72, 96, 3), marks=pytest.mark.slow),
    ],
)
def test_timm_gives_our_logits_from_a_photograph(tmp_path, name, framing):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    folder = export(stored(tmp_path, name, framing), tmp_path / "out")
    module = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    assert list(module.pretrained_cfg["label_names"]) == CLASSES

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    images = [Image.fromarray(p).convert("RGB" if framing.channels == 3 else "L") for p in PHOTOS]
    with torch.no_grad():
        expected = module(torch.stack([transform(x) for x in images])).log_softmax(1).numpy()
    model = jaxaug.load_model(tmp_path)
    model.batch_size = len(images)
    with jax.default_matmul_precision("highest"):
        ours = model.log_probabilities(np.stack([framing.pixels(x) for x in images]))
    print(f"largest difference {np.abs(ours - expected).max():.1e} of {np.abs(ours).max():.1f}")
    assert np.abs(ours[0] - ours[1]).max() > 0.01
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=1e-5)


def test_an_export_can_be_fine_tuned_again(tmp_path, one_block):
    folder = export(stored(tmp_path), tmp_path / "out")
    arrays, description = weights.read(tmp_path / "weights.npz")
    again = models.build("resnet18_imagenet", 3, (32, 32, 3), pretrained=str(folder))
    np.testing.assert_equal(again.pretrained, arrays)
    np.testing.assert_allclose(models.pretrained.load(str(folder)).std, description.std, 1e-6)


@pytest.mark.parametrize(
    ("name", "width", "message"),
    [
        ("small", 4, "Only jaxaug's ResNets .* 'small'"),
        ("resnet18", None, "model.name=resnet18_imagenet"),
        ("resnet18_imagenet", 8, "model.width of 8"),
    ],
)
def test_models_that_timm_has_not_are_refused(tmp_path, one_block, name, width, message):
    with pytest.raises(jaxaug.InputError, match=message):
        export(stored(tmp_path, name, width=width), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_an_earlier_export_is_replaced(tmp_path, one_block):
    folder = export(stored(tmp_path), tmp_path / "out")
    before = (folder / "config.json").read_bytes()
    export(stored(tmp_path, framing=Framing(32, 32, 1)), folder)
    assert (folder / "config.json").read_bytes() != before

    for name, write in (
        ("config.json", lambda path: path.write_text('{"seed": 0}')),
        ("model.safetensors", lambda path: save_file({"mine": np.ones(1)}, path)),
    ):
        (other := tmp_path / f"with-{name}").mkdir()
        write(other / name)
        content = (other / name).read_bytes()
        with pytest.raises(jaxaug.InputError, match=f"{name} exists and is not from an export"):
            export(tmp_path, other)
        assert [path.read_bytes() for path in other.iterdir()] == [content]
    with pytest.raises(jaxaug.InputError, match="Cannot write to"):
        export(tmp_path, tmp_path / "weights.npz")
