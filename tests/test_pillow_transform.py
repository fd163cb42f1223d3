"""The Pillow transform: its distribution, its seeding, and that it stays clear of JAX."""

import collections
import multiprocessing
import pickle

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import PHOTOS, python

import jaxaug
from jaxaug import policies
from jaxaug.pillow import Transform
from jaxaug.policies import Step

PICTURE = Image.fromarray(PHOTOS[0][200:224, 200:232])
DRAWS = 20_000


def draws(transform, count=20):
    return [transform.draw(32, 32) for _ in range(count)]


@pytest.mark.parametrize(
    "policy",
    [
        policies.auto_augment("svhn"),
        policies.rand_augment(2, 9),
        policies.rand_augment(2, 6, convention="timm_increasing"),
        policies.trivial_augment(),
        policies.uniform_augment(),
        policies.ordered_pairs().with_weights(np.arange(1296.0) ** 3),
    ],
    ids=lambda policy: policy.space,
)
def test_it_draws_from_the_same_distribution_as_the_jax_path(policy):
    plan, _ = jax.jit(policy.sample, static_argnums=(1, 2, 3))(jax.random.key(0), DRAWS, 50, 331)
    names = np.array([op.name for op in plan.ops])[np.asarray(plan.op)]
    in_jax = map(zip, names.tolist(), np.asarray(plan.value).tolist())
    transform = Transform(policy, seed=0)
    in_pillow = (transform.draw(50, 331) for _ in range(DRAWS))

    sequences, values = [], []
    for side in (in_jax, in_pillow):
        applied = [[step for step in steps if step[0] != "identity"] for steps in side]
        sequences.append(collections.Counter(tuple(op for op, _ in steps) for steps in applied))
        values.append(collections.defaultdict(list))
        for op, value in (step for steps in applied for step in steps):
            values[-1][op].append(round(value, 3))
    table = [[counts[ops] for ops in sequences[0] | sequences[1]] for counts in sequences]
    assert stats.chi2_contingency(table).pvalue > 1e-3
    for op in values[0]:
        assert stats.ks_2samp(values[0][op], values[1][op], method="asymp").pvalue > 1e-4, op


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_fixed_chain_gives_the_jax_paths_pixels(mode):
    steps = [Step("translate_y", 0.3, "side"), Step("rotate", 17), Step("posterize", 3)]
    policy = policies.from_choices([steps], fill=(250, 10, 90))
    picture = PICTURE.convert(mode)
    expected = jaxaug.augment(jax.random.key(0), np.atleast_3d(picture), policy)
    np.testing.assert_array_equal(np.atleast_3d(Transform(policy)(picture)), expected)


@pytest.mark.parametrize("step", [Step("cutout", 9), Step("elastic", 40)], ids=lambda s: s.op)
def test_random_ops_change_as_much_as_in_jax(step):
    policy, source = policies.from_choices([[step]]), np.asarray(PICTURE, float)
    transform = Transform(policy, seed=0)
    in_pillow = np.stack([transform(PICTURE) for _ in range(400)])
    in_jax = jaxaug.augment(jax.random.key(0), np.stack([PICTURE] * 400), policy)
    assert np.abs(in_pillow - source).mean() == pytest.approx(np.abs(in_jax - source).mean(), 0.08)
    np.testing.assert_array_equal(PICTURE, source)


def test_sample_pairing_mixes_in_the_image_before():
    transform = Transform(policies.from_choices([[Step("sample_pairing", 0.25)]]))
    assert transform(Image.new("L", (3, 3), 200)).getpixel((0, 0)) == 200
    assert transform(Image.new("RGB", (5, 4), (40, 40, 40))).getpixel((0, 0)) == (80, 80, 80)


def test_a_seed_repeats_and_survives_pickling():
    policy = policies.trivial_augment()
    copy = pickle.loads(pickle.dumps(Transform(policy, seed=3)))
    assert draws(copy) == draws(Transform(policy, seed=3)) != draws(Transform(policy, seed=4))
    assert draws(Transform(policy)) != draws(Transform(policy))


def test_distributed_ranks_differ(monkeypatch):
    first = draws(Transform(policies.trivial_augment(), seed=0))
    monkeypatch.setenv("RANK", "1")
    assert draws(Transform(policies.trivial_augment(), seed=0)) != first


def test_copies_in_other_processes_differ():
    transform = Transform(policies.trivial_augment(), seed=0)
    streams = [draws(transform)]
    for _ in range(2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            streams.append(pool.starmap(transform.draw, [(32, 32)] * 20, chunksize=20))
    assert len({repr(stream) for stream in streams}) == 3


def test_a_schedule_must_be_told_the_progress():
    transform = Transform(policies.schedule([policies.none(), policies.uniform(num_ops=1)]))
    with pytest.raises(jaxaug.InputError, match="set_progress"):
        transform(PICTURE)
    for progress, count in ((0, 0), (0.49, 0), (0.5, 1), (1, 1)):
        transform.set_progress(progress)
        assert len(pickle.loads(pickle.dumps(transform)).draw(8, 8)) == count


def test_an_own_op_needs_its_pillow_form():
    jaxaug.ops.register("darken", lambda image, value: image // 2)
    policy = policies.from_choices([[Step("darken")]])
    with pytest.raises(jaxaug.InputError, match=r"jaxaug\.pillow\.register"):
        Transform(policy)
    jaxaug.pillow.register("darken", lambda image, value: image.point(lambda x: x // 2))
    np.testing.assert_array_equal(Transform(policy)(PICTURE), np.asarray(PICTURE) // 2)


def test_other_inputs_are_named():
    transform = Transform(policies.none())
    for given, message in (
        (np.asarray(PICTURE) / 255, "before ToTensor"),
        (PICTURE.convert("P"), "RGB"),
    ):
        with pytest.raises(jaxaug.InputError, match=message):
            transform(given)


def test_jax_is_never_imported(tmp_path):
    steps = [Step("hue", 20), Step("blur", 1), Step("elastic", 9), Step("gamma", 2)]
    policies.from_choices([steps]).save(tmp_path / "policy.json")
    code = """
import sys, jaxaug, numpy
from PIL import Image
jaxaug.pillow.Transform.load(sys.argv[1])(Image.new("RGB", (8, 8)))
jaxaug.pillow.Transform.load(sys.argv[1])({"image": numpy.zeros((8, 8, 3), "uint8"), "label": 1})
print(sorted({"jax", "jaxlib", "flax", "torch"} & set(sys.modules)))
"""
    assert python(code, tmp_path / "policy.json") == "[]\n"
