"""`jaxaug.augment`: its draws, its masks, and its behaviour inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import needs_devices, varied_images

import jaxaug
from jaxaug import augment, policies
from jaxaug.policies import Step, pieces

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
IMAGES = varied_images(np.random.default_rng(0), 16, (12, 12, 3))
FEW_OPS = policies.from_choices(
    [[Step("rotate", (5, 40), sign="random")], [Step("equalize")], [Step("color", 1.7)]], draws=2
)


def test_draws_differ_by_image_and_key_and_compile_once(compilations):
    copies = jnp.asarray(np.repeat(IMAGES[:1], 256, axis=0))
    keys = [KEY, jax.random.key(1), KEY]
    settings = [policies.rand_augment(2, magnitude) for magnitude in (9, 9, 9, 20)]
    compilations.clear()
    first, second, again, stronger = map(augment, [*keys, KEY], [copies] * 4, settings)
    assert len(compilations) == 1
    assert len(np.unique(first, axis=0)) > 100
    assert (np.asarray(first) != second).any(axis=(1, 2, 3)).mean() > 0.9
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, stronger)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU works in pieces")
@pytest.mark.parametrize("scale", [np.uint8(1), 1 / 255])
def test_a_huge_batch_goes_in_pieces_to_the_same_result(scale, monkeypatch, compilations):
    images = varied_images(np.random.default_rng(0), 50, (12, 12, 3)).reshape(2, 25, 12, 12, 3)
    steps = [Step("sample_pairing", 0.4), Step("cutout", 5), Step("rotate", (5, 40))]
    images, policy = images * scale, policies.from_choices([[s] for s in steps], draws=2)
    whole = augment(KEY, images, policy)
    monkeypatch.setattr(pieces, "LEAST_BYTES", 0)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 0)
    compilations.clear()
    np.testing.assert_array_equal(augment(KEY, images, policy), whole, strict=True)
    assert sum("_piece" in name for name in compilations) == 1
    np.testing.assert_array_equal(jax.jit(lambda: augment(KEY, images, policy))(), whole)
    device = jax.devices()[-1]
    assert augment(KEY, jax.device_put(images, device), policy).devices() == {device}


def test_a_random_sign_goes_each_way_and_never_to_zero():
    policy = policies.from_choices([[Step("rotate", 30, sign="random")]])
    degrees = np.asarray(policy.sample(KEY, 4096, 32, 32)[0].value)
    assert set(np.unique(degrees)) == {-30, 30}
    assert np.mean(degrees > 0) == pytest.approx(0.5, abs=0.03)


def test_choices_follow_their_weights_and_weight_zero_is_never_drawn():
    weights = np.random.default_rng(0).random(1296) * (np.arange(1296) % 3 > 0)
    _, choices = policies.ordered_pairs().with_weights(weights).sample(KEY, 400_000, 8, 8)
    counts, expected = (
        np.bincount(choices.ravel(), minlength=1296),
        400_000 * weights / weights.sum(),
    )
    assert not counts[weights == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_two_warps_stay_two_warps_in_order():
    steps = [Step("rotate", 20), Step("solarize", 100), Step("shear_x", 0.3)]
    expected = jaxaug.ops.shear_x(jaxaug.ops.solarize(jaxaug.ops.rotate(IMAGES, 20), 100), 0.3)
    for form in ("looped", "batched"):
        result = augment(KEY, IMAGES, policies.from_choices([steps]), form=form)
        np.testing.assert_array_equal(result, expected)


def test_both_forms_agree_on_chains_with_random_ops():
    extra = [Step("cutout", 0.4, "side"), Step("sample_pairing", 0.3), Step("elastic", 30)]
    elements = [*jaxaug.spaces.get("ohl").elements(), *extra * 4]
    policy = policies.from_choices([[step] for step in elements], draws=3)
    images = varied_images(np.random.default_rng(1), 400, (20, 24, 3))
    looped, batched = (augment(KEY, images, policy, form=form) for form in ("looped", "batched"))
    np.testing.assert_array_equal(looped, batched)


def test_the_batched_form_has_no_loop_or_branch_over_images(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plan, _ = policies.rand_augment().sample(KEY, 16, 12, 12)
    program = jax.jit(jaxaug.ops.executor.execute).lower(IMAGES, plan).as_text()
    assert "stablehlo.gather" in program
    assert not any(f"stablehlo.{op}" in program for op in ("while", "case", "if"))


@pytest.mark.parametrize("form", ["looped", "batched"])
def test_memory_does_not_grow_with_the_number_of_ops(form):
    images = jax.ShapeDtypeStruct((64, 64, 64, 3), jnp.uint8)

    def scratch(num_ops):
        run = jax.jit(lambda images, policy: augment(KEY, images, policy, form=form))
        compiled = run.lower(images, policies.rand_augment(num_ops)).compile()
        return compiled.memory_analysis().temp_size_in_bytes / images.size

    few, many = scratch(4), scratch(16)
    assert many < 1.1 * few + 0.1
    assert few < 1 or form == "batched"


@pytest.mark.parametrize("sampling", ["nearest", "bicubic"])
def test_a_mask_follows_the_geometry_and_nothing_else(sampling):
    masks = np.zeros((8, 24, 24), np.int32)
    masks[:, 4:15, 9:20] = 7
    images = np.repeat(masks[..., None] * 30, 3, axis=3).astype(np.uint8)
    steps = [Step("rotate", (10, 80), sign="random"), Step("elastic", 20), Step("invert")]
    policy = policies.from_choices([steps], sampling=sampling)
    moved, labels = augment(KEY, images, policy, masks=masks, mask_fill=-1)
    assert (labels.shape, labels.dtype) == (masks.shape, masks.dtype)
    assert set(np.unique(labels)) == {-1, 0, 7}
    expected = np.select([labels == 7, labels == 0], [255 - 210, 255], 255 - 128)
    agreement = np.mean(np.abs(moved[..., 0] - expected) < 42)
    assert agreement >= (1 if sampling == "nearest" else 0.85)  # Sampling blurs the edges.
    np.testing.assert_array_equal(moved, augment(KEY, images, policy))


def test_under_vmap_each_call_is_as_it_would_be_alone_and_no_op_is_wasted():
    keys, groups = jax.random.split(KEY, 4), IMAGES.reshape(4, 4, 12, 12, 3)
    mapped = jax.vmap(augment, (0, 0, None))
    expected = [augment(key, group, FEW_OPS) for key, group in zip(keys, groups, strict=True)]
    np.testing.assert_array_equal(mapped(keys, groups, FEW_OPS), expected)
    if jax.default_backend() == "cpu":
        assert "length=16" in str(jax.make_jaxpr(mapped)(keys, groups, FEW_OPS))


def test_a_schedule_changes_inside_scan():
    stages = [policies.none(), policies.from_choices([[Step("invert")]], draws=3), FEW_OPS]
    schedule = policies.schedule(stages, until=[0.25, 0.5, 1])
    results = jax.lax.map(lambda p: augment(KEY, IMAGES, schedule.at(p)), jnp.array([0, 0.25, 1]))
    np.testing.assert_array_equal(results[0], IMAGES)
    np.testing.assert_array_equal(results[1], 255 - IMAGES)
    assert len(np.unique(results[2][0] ^ IMAGES[0])) > 2
    with pytest.raises(jaxaug.InputError, match=r"schedule\.at"):
        augment(KEY, IMAGES, schedule)


def test_gradients_pass_by_an_augmented_batch():
    images = IMAGES / np.float32(255)
    gradient = jax.grad(lambda w: (w * augment(KEY, images, FEW_OPS)).sum())(1.0)
    assert gradient == pytest.approx(np.asarray(augment(KEY, images, FEW_OPS)).sum(), rel=1e-4)


@needs_devices
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("form", ["looped", "batched"])
def test_a_sharded_batch_gives_the_same_pixels_and_stays_sharded(axis_type, form):
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,))
    policy = policies.from_choices([[Step("sample_pairing", 0.3)], [Step("rotate", 9)]], draws=2)
    sharded = jax.device_put(IMAGES, NamedSharding(mesh, PartitionSpec("batch")))
    expected = augment(KEY, IMAGES, policy)
    run = jax.jit(lambda images: augment(KEY, images, policy, form=form))
    with jax.set_mesh(mesh):
        inside = run(sharded)
    for result in (inside, run(sharded)):
        np.testing.assert_array_equal(result, expected)
        assert result.sharding.shard_shape(result.shape)[0] == 4


@needs_devices
@pytest.mark.parametrize("form", ["looped", "batched", "dense"])
def test_inside_shard_map_each_device_draws_its_own(form):
    mesh = jax.make_mesh((4,), ("replica",), (AxisType.Auto,))
    keys, split = jax.random.split(KEY, 4), PartitionSpec("replica")
    run = jax.shard_map(
        lambda keys, images: augment(keys[0], images, FEW_OPS, form=form)[None],
        mesh=mesh,
        in_specs=(split, PartitionSpec()),
        out_specs=split,
    )
    expected = [augment(key, IMAGES, FEW_OPS) for key in keys]
    np.testing.assert_array_equal(jax.jit(run)(keys, IMAGES), expected)


def test_single_images_empty_batches_and_raw_keys():
    assert augment(jax.random.PRNGKey(0), IMAGES[0], FEW_OPS).shape == (12, 12, 3)
    assert augment(KEY, IMAGES[:0], FEW_OPS).shape == (0, 12, 12, 3)
    np.testing.assert_array_equal(augment(KEY, IMAGES, policies.rand_augment(0)), IMAGES)
