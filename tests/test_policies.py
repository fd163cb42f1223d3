"""Spaces, fixed policies and `policy.json`."""

import dataclasses
import hashlib
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, python, varied_images

import jaxaug
from jaxaug import policies, spaces
from jaxaug.policies import Step

KEY = jax.random.key(0)
EVERY_KIND = {
    "none": policies.none,
    "pairs": lambda: policies.ordered_pairs().with_weights(jnp.linspace(0, 1, 1296)),
    "auto_augment": lambda: policies.auto_augment("cifar10", convention="google"),
    "rand_augment": lambda: policies.rand_augment(3, 7.5, convention="timm"),
    "trivial_augment": policies.trivial_augment,
    "uniform_augment": policies.uniform_augment,
    "uniform": lambda: policies.uniform("ohl_aws", exclude="invert", fill=(1, 2, 3)),
    "schedule": lambda: policies.schedule([policies.rand_augment(1, 3), policies.auto_augment()]),
}


def magnitudes(policy):
    return {step.op: step.magnitude for _, step in policy.to_spec().steps()}


def test_ohl_has_36_elements_of_14_ops():
    for name in ("ohl", "ohl_aws"):
        space = spaces.get(name)
        assert (len(space.elements()), len(space.ops)) == (36, 14)
    assert spaces.get("ohl").ops["solarize"].magnitudes == (26, 102, 179)


def test_rand_augments_rotation():
    assert [magnitudes(policies.rand_augment(2, m))["rotate"] for m in (0, 9, 30)] == [0, 9, 30]
    for magnitude in (31, -1):
        with pytest.raises(jaxaug.InputError, match="level from 0 to 30"):
            policies.rand_augment(2, magnitude)


def test_by_default_strength_only_rises_with_the_magnitude():
    for scale in spaces.get("randaugment").scales:
        mildest = {"posterize": 8, "solarize": 255}.get(scale.op, 0)
        strengths = np.abs(np.array(scale.magnitudes) - mildest)
        assert not len(strengths) or (strengths[0] == 0 and (np.diff(strengths) >= 0).all())


def test_googles_cifar_convention():
    ops = spaces.get("autoaugment_google").ops
    at_five = {op: ops[op].step(5).magnitude for op in ("translate_x", "solarize", "posterize")}
    assert at_five == {"translate_x": 5, "solarize": 128, "posterize": 2}
    assert ops["color"].step(0).magnitude == 0.1


@pytest.mark.parametrize(
    ("convention", "level", "expected"),
    [
        ("timm", 7.5, {"posterize": 3, "solarize": 192, "solarize_add": 82, "rotate": 22.5}),
        ("timm_increasing", 7.5, {"posterize": 1, "solarize": 64}),
        ("torchvision", 3.5, {"posterize": 8}),
        ("torchvision", 3.8, {"posterize": 7}),
        ("google", 2.6, {"posterize": 1, "solarize": 66, "solarize_add": 28, "cutout": 20}),
        ("google", 23.5, {"posterize": 8, "solarize": 256, "solarize_add": 255}),
        (spaces.get("trivialaugment_wide"), 14.5, {"translate_x": 15, "posterize": 5}),
        (spaces.get("pba"), 2.5, {"posterize": 3}),
        (spaces.get("ohl"), 0.5, {"solarize": 64}),
    ],
)
def test_a_fractional_level_follows_the_formula(convention, level, expected):
    actual = magnitudes(policies.rand_augment(2, level, convention=convention))
    assert {op: actual[op] for op in expected} == expected


def test_whole_levels_and_the_searches_shares_mean_what_they_did_in_0_2_0():
    shares = np.linspace(0, 1, 38).tolist()
    tables = [
        (repr(space), space.elements(), [s.at(x, 0.5) for s in space.scales for x in shares])
        for space in map(spaces.get, spaces.names()[:14])
    ]
    assert hashlib.sha256(repr(tables).encode()).hexdigest()[:16] == "d86c7230c3775267"


def test_a_space_is_a_value_and_a_scale_with_other_magnitudes_leaves_its_formula():
    space = spaces.get("randaugment_timm")
    copy = pickle.loads(pickle.dumps(space))
    assert {space} == {copy} and copy.ops["posterize"].step(7.5).magnitude == 3
    own = dataclasses.replace(space.ops["posterize"], magnitudes=(8, 4))
    assert own == spaces.Scale("posterize", (8, 4)) and own.step(0.5).magnitude == 6


def test_trivial_augment_draws_ops_evenly_whatever_their_levels():
    shares = policies.trivial_augment().op_shares()
    assert len(shares) == 14
    assert list(shares.values()) == pytest.approx([1 / 14] * 14)


@pytest.mark.parametrize(
    "factory",
    [
        policies.auto_augment,
        policies.rand_augment,
        policies.trivial_augment,
        policies.uniform_augment,
        policies.uniform,
        policies.ordered_pairs,
    ],
)
def test_ops_can_be_excluded_from_any_policy(factory):
    assert {"rotate", "solarize"} <= factory().op_shares().keys()
    shares = factory(exclude=["rotate", "solarize"]).op_shares()
    assert not {"rotate", "solarize"} & shares.keys()
    assert sum(shares.values()) == pytest.approx(1)
    with pytest.raises(jaxaug.InputError, match="did you mean 'rotate'"):
        factory(exclude="rotat")


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_policy_saves_and_loads_unchanged(name, tmp_path):
    policy = EVERY_KIND[name]()
    policy.save(tmp_path / "a.json")
    for copy in (jaxaug.load_policy(tmp_path / "a.json"), pickle.loads(pickle.dumps(policy))):
        assert jax.tree.structure(copy) == jax.tree.structure(policy)
        jax.tree.map(np.testing.assert_array_equal, copy, policy)
        copy.save(tmp_path / "b.json")
        assert (tmp_path / "b.json").read_text() == (tmp_path / "a.json").read_text()


def test_a_version_1_file_keeps_its_meaning():
    schedule = jaxaug.load_policy(ROOT / "tests" / "stored" / "policy-v1.json")
    image = varied_images(np.random.default_rng(0), 1, (10, 20, 3))[0]
    shifted = jaxaug.ops.translate_x(image, 5, fill=(1, 2, 3), sampling="bilinear")
    np.testing.assert_array_equal(jaxaug.augment(KEY, image, schedule.at(0)), 255 - shifted)
    values = np.asarray(schedule.at(0.9).sample(KEY, 500, 10, 20)[0].value[:, 0])
    assert ((np.abs(values - 1) >= 0.2 - 1e-6) & (np.abs(values - 1) <= 0.4 + 1e-6)).all()
    assert (values < 1).any() and (values > 1).any()


_WITH_OWN_OPS = """
import sys, jax, numpy as np, jaxaug
from jaxaug.spaces import Scale, Space
own = {"add": lambda x, v: x + v.astype(x.dtype), "halve": lambda x, v: x // 2}
for name in sys.argv[2].split(","):
    jaxaug.ops.register(name, own[name])
if sys.argv[2] == "add,halve":
    jaxaug.spaces.register(Space("mine", [Scale("add", (1, 2)), Scale("halve"), Scale("invert")]))
    policy = jaxaug.policies.uniform("mine")
    policy.save(sys.argv[1])
else:
    policy = jaxaug.load_policy(sys.argv[1])
assert len(jaxaug.spaces.get("ohl").ops) == 14 and "flax" not in sys.modules
print(jaxaug.augment(jax.random.key(0), np.full((64, 1, 1, 1), 40, np.uint8), policy).ravel())
"""


def test_own_ops_mean_the_same_whatever_order_they_were_registered_in(tmp_path):
    path = tmp_path / "policy.json"
    first = python(_WITH_OWN_OPS, path, "add,halve")
    assert python(_WITH_OWN_OPS, path, "halve,add") == first
    assert {"10", "44", "21"} <= set(first.strip("[]\n").split())
    with pytest.raises(jaxaug.InputError, match=r"steps\[0\].op: unknown op 'add'.*ops.register"):
        jaxaug.load_policy(path)


def test_an_own_op_that_changes_the_type_is_refused():
    jaxaug.ops.register("to_float", lambda image, value: image * value)
    with pytest.raises(jaxaug.InputError, match="'to_float' must return uint8"):
        jaxaug.ops.apply("to_float", np.zeros((2, 2, 1), np.uint8), 0.5)


def test_an_own_op_may_be_random_and_geometric():
    def roll(key, image, most):
        return jnp.roll(image, jax.random.randint(key, (), 0, most.astype(int)), axis=1)

    jaxaug.ops.register("roll", roll, random=True, geometric=True)
    masks = np.tile(np.arange(8, dtype=np.uint8), (32, 2, 1))
    policy = policies.from_choices([[Step("roll", 8)]])
    images, moved = jaxaug.augment(KEY, masks[..., None], policy, masks=masks)
    np.testing.assert_array_equal(images[..., 0], moved)
    assert len(np.unique(moved[:, 0, 0])) > 4


def _first_step(document):
    return document["stages"][0]["choices"][0]["steps"][0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=4), "version: .* upgrade"),
        (lambda d: d.pop("version"), "version"),
        (lambda d: d.pop("format"), "format"),
        (lambda d: d.pop("stages"), "stages"),
        (lambda d: d.update(fill=256), "fill"),
        (lambda d: d.update(fill=[1, 2]), "fill"),
        (lambda d: d.update(sampling="cubic"), "sampling"),
        (lambda d: d.update(colour=1), "Unknown field colour"),
        (lambda d: d["stages"][0].update(until=0.5), "until"),
        (lambda d: d["stages"][0].update(draws=1000), "draws"),
        (lambda d: d["stages"][0].update(choices=[]), "choices"),
        (lambda d: d["stages"][0]["choices"][0].update(weight=-1), r"choices\[0\].weight"),
        (lambda d: d["stages"][0]["choices"][0].update(weight=0), "weight"),
        (lambda d: d["stages"][0]["choices"][0].update(weight=float("nan")), "weight"),
        (lambda d: _first_step(d).update(op="posterise"), r"steps\[0\].op.*'posterize'"),
        (lambda d: _first_step(d).update(magnitude=9), r"steps\[0\].*magnitude.*0 to 8"),
        (lambda d: _first_step(d).update(magnitude="4"), r"steps\[0\].magnitude"),
        (lambda d: _first_step(d).update(magnitude=float("inf")), "magnitude"),
        (lambda d: _first_step(d).pop("magnitude"), "magnitude is missing"),
        (lambda d: _first_step(d).update(sign="random"), "magnitude.*got -4"),
        (lambda d: _first_step(d).update(unit="degrees"), "unit must be bits"),
        (lambda d: _first_step(d).update(probability=50), r"probability.*got 50"),
    ],
)
def test_a_hand_edited_file_gets_the_field_named(edit, message, tmp_path):
    path = tmp_path / "policy.json"
    policies.from_choices([[Step("posterize", 4)]]).save(path)
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))
    for load in (jaxaug.load_policy, jaxaug.pillow.Transform.load):
        with pytest.raises(jaxaug.InputError, match=f"policy.json: .*{message}"):
            load(path)


def test_damaged_files_and_other_encodings(tmp_path):
    path = tmp_path / "policy.json"
    policy = policies.rand_augment()
    policy.save(path)
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert jaxaug.load_policy(path).to_spec() == policy.to_spec()
    twice = text.replace('"fill": 0,', '"fill": 0, "fill": 9,')
    for content, message in [(text[:300], "not valid JSON.*line"), (twice, "fill appears twice")]:
        path.write_text(content)
        with pytest.raises(jaxaug.InputError, match=message):
            jaxaug.load_policy(path)
    with pytest.raises(jaxaug.InputError, match="No such file"):
        jaxaug.load_policy(tmp_path / "absent.json")
