"""Policies of independent factors: the one warp, the steps after the draws, and their file."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from support import PHOTOS, ROOT

import jaxaug
from jaxaug import policies
from jaxaug.ops.executor import execute
from jaxaug.pillow import Transform
from jaxaug.policies import Step

KEY = jax.random.key(0)
IMAGES = np.stack([PHOTOS[i % 2][100 + 9 * i :][:20, 200:226] for i in range(24)])
WARP = [
    Step("flip_left_right", probability=0.5),
    Step("flip_up_down", probability=0.5),
    Step("zoom", (0, 0.4), sign="around_one", probability=0.5),
    Step("aspect", (0, 0.3), sign="around_one", probability=0.5),
    Step("shear_x", (0, 0.3), sign="random", probability=0.5),
    Step("shear_y", (0, 0.3), sign="random", probability=0.5),
    Step("rotate", (0, 60), sign="random", probability=0.5),
    Step("translate_x", (0, 1.5), "side_truncated", "random"),
    Step("translate_y", (0, 0.3), "side_truncated", "random"),
]
THEN = [Step("invert", probability=0.5), Step("posterize", 7, probability=0.5)]


def on_pillow(transform, image, steps):
    return np.asarray(transform.apply(Image.fromarray(image), steps))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampling", "border"),
    [("nearest", "reflect"), ("bilinear", "reflect"), ("bicubic", "reflect"), ("bilinear", "fill")],
)
def test_jax_and_pillow_give_the_same_pixels(sampling, border):
    policy = policies.from_factors(WARP, sampling=sampling, border=border, fill=(9, 99, 199))
    plan, _ = jax.jit(policies.Policy.sample, static_argnums=(2, 3, 4))(policy, KEY, 24, 20, 26)
    ours, transform = np.asarray(jax.jit(execute)(IMAGES, plan), int), Transform(policy)
    plan = jax.device_get(plan)
    theirs = [on_pillow(transform, image, plan.of_image(i)) for i, image in enumerate(IMAGES)]
    agree = np.abs(ours - theirs) <= (sampling != "nearest")
    assert agree.mean(axis=(1, 2, 3)).min() >= 0.995 and (ours != IMAGES).mean() > 0.5


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (("flip_left_right", 0), lambda x: x[:, ::-1]),
        (("flip_up_down", 0), lambda x: x[::-1]),
        (("rotate", 90), np.rot90),
        (("zoom", 2), lambda x: x[5:15, 5:15].repeat(2, 0).repeat(2, 1)),
        (("translate_x", -3), lambda x: np.pad(x, ((0, 0), (3, 0), (0, 0)), "reflect")[:, :20]),
        (("translate_y", 4), lambda x: np.pad(x, ((0, 4), (0, 0), (0, 0)), "reflect")[4:]),
    ],
)
def test_what_each_part_means(step, expected):
    image, (op, value) = IMAGES[0, :, :20], step
    transform = Transform(policies.from_factors(sampling="nearest"))
    np.testing.assert_array_equal(
        on_pillow(transform, image, [(f"warp.{op}", value)]), expected(image)
    )


def test_parts_act_in_the_order_in_which_they_stand():
    image, transform = IMAGES[0, :, :20], Transform(policies.from_factors())
    both = on_pillow(transform, image, [("warp.flip_left_right", 0), ("warp.rotate", 90)])
    np.testing.assert_array_equal(both, np.rot90(image[:, ::-1]))


@pytest.mark.slow
def test_every_form_agrees_and_masks_follow_the_warp():
    draw = policies.from_choices([[Step("solarize", 100)], [Step("invert")], []])
    policy = policies.from_factors(WARP, draw, THEN, sampling="nearest")
    looped = jaxaug.augment(KEY, IMAGES, policy, form="looped")
    for form in ("batched", "dense"):
        np.testing.assert_array_equal(jaxaug.augment(KEY, IMAGES, policy, form=form), looped)
    warp = policies.from_factors(WARP, sampling="nearest", fill=7, border="fill")
    images, masks = jaxaug.augment(KEY, IMAGES, warp, masks=IMAGES[..., 0], mask_fill=7)
    np.testing.assert_array_equal(images[..., 0], masks)


@pytest.mark.slow
def test_jax_and_pillow_draw_each_factor_as_often_and_independently():
    policy = policies.from_factors(WARP, policies.from_choices([[Step("equalize")], []]), THEN)
    plan = jax.device_get(jax.jit(lambda: policy.sample(KEY, 2000, 20, 26)[0])())
    transform = Transform(policy, seed=0)
    for plans in (map(plan.of_image, range(2000)), (transform.draw(20, 26) for _ in range(2000))):
        drawn = [dict(steps) for steps in plans]
        names = ("warp.flip_up_down", "warp.zoom", "equalize", "invert", "posterize")
        taken = np.array([[name in own for name in names] for own in drawn], float)
        np.testing.assert_allclose(taken.T @ taken / 2000, 0.25 + np.eye(5) / 4, atol=0.04)
        assert {own.get("warp.translate_y", 0) for own in drawn} == set(range(-5, 6))


def test_the_stored_file_opens_and_is_written_back_unchanged(tmp_path):
    stored = ROOT / "tests/stored/policy-v3.json"
    policy = jaxaug.load_policy(stored)
    policy.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == stored.read_text()
    assert {"zoom", "equalize", "cutout"} <= policy.op_shares().keys()
    assert Transform.load(stored, seed=0)(Image.fromarray(IMAGES[0])).size == (26, 20)


def test_a_schedule_keeps_each_stages_own_factors(tmp_path):
    stages = [
        policies.none(),
        policies.from_factors(WARP[:2]),
        policies.from_factors(WARP, then=THEN),
    ]
    policies.schedule(stages).save(tmp_path / "schedule.json")
    spec = jaxaug.load_policy(tmp_path / "schedule.json").to_spec()
    assert [(len(stage.warp), len(stage.then)) for stage in spec.stages] == [(0, 0), (2, 0), (9, 2)]
    with pytest.raises(jaxaug.InputError, match="border"):
        policies.schedule([stages[1], policies.from_factors(WARP, border="fill")])


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"warp": [{"op": "invert"}]}, "warp takes"),
        ({"warp": [{"op": "zoom", "magnitude": 0}]}, "zoom takes factor from 0.25"),
        ({"warp": [{"op": "zoom"}]}, "missing for zoom"),
        ({"warp": [{"op": "flip_up_down"}] * 2}, "too often"),
        ({"then": [{"op": "zoom", "magnitude": 1}]}, r"then\[0\].op: unknown op"),
    ],
)
def test_a_bad_edit_is_named(stage, message, tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"format": "jaxaug-policy", "version": 3, "stages": [stage]}))
    with pytest.raises(jaxaug.InputError, match=message):
        jaxaug.load_policy(path)
