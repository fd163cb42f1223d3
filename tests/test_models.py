"""The built-in models, users' own, and the learner's preprocessing and optimiser."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from nets import OwnLinen, OwnNnx
from support import log, tiny_config, weights

import jaxaug
from jaxaug import models
from jaxaug.data.decode import Framing
from jaxaug.learner import Optimization, Preprocess
from jaxaug.models.batch_norm import BatchNorm
from jaxaug.rundir.weights import Description, save

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "classes", "side", "parameters"),
    [
        ("resnet18", 10, 32, 11_173_962),
        ("resnet18", 1000, 224, 11_689_512),
        ("wrn-28-2", 10, 32, 1_467_610),
        ("wrn-40-2", 10, 32, 2_243_546),
        ("wrn-28-10", 10, 32, 36_479_194),
    ],
)
def test_parameter_counts_are_the_published_ones(name, classes, side, parameters):
    assert models.build(name, classes, (side, side, 3)).parameters == parameters


@pytest.mark.parametrize("name", ["small", "resnet18", "wrn-10-1"])
def test_bfloat16_keeps_float32_weights_and_logits(name):
    model = models.build(name, 7, (33, 70, 1), "bfloat16")
    state = jax.eval_shape(model.init, KEY)
    inputs = jax.ShapeDtypeStruct((4, 33, 70, 1), jnp.float32)
    results = jax.eval_shape(model.apply, state, inputs, KEY)
    assert {leaf.dtype for leaf in jax.tree.leaves((state, results))} == {np.dtype("float32")}
    program = jax.jit(model.apply).lower(state, inputs, KEY).as_text().splitlines()
    assert all("f32" not in line for line in program if "stablehlo.convolution" in line)


def test_batch_norm_is_flaxs():
    x = jax.random.normal(KEY, (6, 16, 12, 5)) * 3 + 1

    def trace(layer):
        layer.scale[...], layer.bias[...] = jnp.arange(5.0) - 1.5, jnp.arange(5.0)
        grads = nnx.grad(lambda layer, x: jnp.sin(layer(x) + x).sum(), argnums=(0, 1))(layer, x)
        layer.eval()
        return grads[0].scale[...], grads[0].bias[...], grads[1], layer.var[...], layer(x)

    flax = nnx.BatchNorm(5, momentum=0.9, rngs=nnx.Rngs(0))
    for ours, theirs in zip(trace(BatchNorm(5)), trace(flax), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("own", [OwnNnx, OwnLinen])
def test_a_users_model_trains_with_its_dropout_and_statistics(own, tmp_path):
    name = jaxaug.make_config(model=own).model.name
    model, x = models.build(name, 10, (8, 8, 1)), jax.random.normal(KEY, (4, 8, 8, 1))
    start, apply = jax.jit(model.init)(KEY), jax.jit(model.apply)
    first, again, other = (apply(start, x, jax.random.key(seed))[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_allclose(
        apply(start, x, None)[0][:1], apply(start, x[:1], None)[0], atol=1e-5
    )

    fields = {"model.name": name, "model.width": None, "data.flip": False, "data.pad": 0}
    result = jaxaug.run(tiny_config(**fields, **{"train.epochs": 8}), tmp_path)
    assert result.test_accuracy > 0.6
    assert log(tmp_path)[-1]["train_loss"] < log(tmp_path)[0]["train_loss"]
    assert all(x.any() for path, x in weights(tmp_path).items() if path.endswith("mean"))


def test_an_import_path_names_a_model_but_a_weights_file_imports_nothing(tmp_path):
    assert models.find("nets:OwnLinen") is OwnLinen
    for path in ("nets:Absent", "absent:Net", "absent.py:Net", "nets:__doc__"):
        with pytest.raises(jaxaug.InputError, match="model"):
            models.find(path)
    (tmp_path / "evil.py").write_text("raise SystemExit")
    description = Description(f"{tmp_path}/evil.py:Net", None, ["a"], Framing(8, 8, 1), [0], [1])
    save(tmp_path / "weights.npz", {}, description)
    with pytest.raises(jaxaug.InputError, match="pass it as `model`"):
        jaxaug.load_model(tmp_path)


def test_a_model_of_the_wrong_width_is_refused():
    models.register("three_way", lambda: OwnLinen(3))
    with pytest.raises(jaxaug.InputError, match=r"\(2, 3\).*10 classes"):
        models.build("three_way", 10, (8, 8, 1))


def test_crop_flip_policy_cutout_and_normalisation_in_that_order():
    image = np.zeros((8, 8, 1), np.uint8) + 100
    image[3, 2] = 200
    images = np.stack([image] * 2000)
    plan, _ = jaxaug.policies.from_choices([[jaxaug.policies.Step("invert")]]).sample(
        KEY, 2000, 8, 8
    )

    def run(**options):
        step = Preprocess(np.float32([5]), np.float32([10]), **options)
        return np.round(np.asarray(step.for_training(KEY, images, plan))[..., 0])

    moved = run(pad=1, flip=True, cutout=0)
    assert set(np.unique(moved)) == {5, 15, 25}  # The black border was inverted too.
    places = {(y, x) for _, y, x in np.argwhere(moved == 5)}
    assert places == {(y, x) for y in (2, 3, 4) for x in (1, 2, 3, 4, 5, 6)}
    holes = (run(pad=0, flip=False, cutout=4) == 0).sum(axis=(1, 2))
    assert (holes.min(), holes.max()) == (4, 16)


def test_a_border_can_mirror_the_image_and_flips_can_alternate():
    images = np.random.default_rng(0).integers(0, 256, (200, 6, 6, 1), np.uint8)
    plan, _ = jaxaug.policies.none().sample(KEY, 200, 6, 6)

    def run(step, pad, flip, **options):
        own = Preprocess(np.float32([0]), np.float32([1]), pad, flip, 0, **options)
        return np.asarray(own.for_training(jax.random.key(step), images, plan, step))

    wide = np.pad(images[..., 0], ((0, 0), (2, 2), (2, 2)), "reflect")
    crops = np.lib.stride_tricks.sliding_window_view(wide, (6, 6), (1, 2))
    found = (crops == run(0, 2, False, reflects=True)[:, None, None, :, :, 0]).all(axis=(3, 4))
    assert found.any(axis=(1, 2)).all() and found.any(axis=0).all()
    first, same_epoch, second = (run(step, 0, True, flip_period=5) for step in (0, 4, 5))
    np.testing.assert_array_equal(first, same_epoch)
    np.testing.assert_array_equal(first, second[:, :, ::-1])
    assert 0.35 < (first == images).all(axis=(1, 2, 3)).mean() < 0.65


def test_the_optimiser_clips_then_decays_with_nesterov_momentum_and_a_cosine():
    recipe = Optimization(0.2, 0.01, 0.9, 0.0, 10, 110, clip_norm=5.0, nesterov=True)
    rates = [float(recipe.rate(step)) for step in (0, 9, 10, 60, 110)]
    assert rates == pytest.approx([0.02, 0.2, 0.2, 0.1, 0], abs=1e-7)
    params, optimizer = jnp.array([100.0, 0.0]), recipe.optimizer(10)
    update, _ = optimizer.update(jnp.array([30.0, 40.0]), optimizer.init(params), params)
    np.testing.assert_allclose(update, -0.2 * 1.9 * np.array([3 + 1, 4]), rtol=1e-5)
