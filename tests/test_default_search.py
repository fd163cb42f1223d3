"""The default search: its rule, and that rule in the trainer, a JAX loop and a Pillow loop.

The task has no model to train. An image is bright at its top or its bottom, and dark or light, and
`oracle` reads both off. So mirrors keep the label, and upside-down flips and exposure do not.
"""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from support import ROOT, Parsed, log, needs_devices, python, quick_config

import jaxaug
from jaxaug.config import fields
from jaxaug.pillow import Tuner
from jaxaug.training.job import Job
from jaxaug.tuning import rule
from jaxaug.tuning.factors import NAMES
from jaxaug.tuning.space import FactorSpace

SIDE = 12
QUIRK = np.random.default_rng(1).normal(size=(SIDE * SIDE, 4)).astype(np.float32) / 400


def task(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=count)
    slope = np.where(labels % 2, 1, -1)[:, None, None] * np.linspace(-25, 25, SIDE)[:, None]
    levels = np.where(labels // 2, 125, 105)[:, None, None] + slope
    return (levels + rng.normal(0, 12, (count, SIDE, SIDE))).astype(np.uint8)[..., None], labels


def oracle(images):
    """Logits, with a quirk that changes them under any op, as a real model's do."""
    x = images[..., 0].astype(np.float32)
    down = (x[:, SIDE // 2 :].mean(axis=(1, 2)) - x[:, : SIDE // 2].mean(axis=(1, 2))) / 27
    light = (x.mean(axis=(1, 2)) - 115) / 10
    quirk = (x - x.mean(axis=2, keepdims=True)).reshape(len(x), -1) @ QUIRK
    return (
        down[:, None] * np.array([-1, 1, -1, 1]) + light[:, None] * np.array([-1, -1, 1, 1]) + quirk
    )


def predict(pictures):
    p = np.exp(oracle(np.stack(pictures)[..., None]))
    return p / p.sum(axis=1, keepdims=True)


def pairs(count, seed):
    return [(Image.fromarray(x[..., 0]), y) for x, y in zip(*task(count, seed), strict=True)]


def tuner_after(steps, **options):
    tuner = Tuner(pairs(64, 0), pairs(64, 1), **{"probes": 8, "seed": 0} | options)
    for _ in range(steps):
        tuner.step(predict)
    return tuner


def assert_right(path, findings):
    [stage] = json.loads(path.read_text())["stages"]
    steps = {step["op"]: step for step in stage["warp"] + stage["then"]}
    assert steps["flip_left_right"]["probability"] > 0.45 and "flip_up_down" not in steps
    assert steps["rotate"]["magnitude"] != 90 and "color" not in steps
    assert steps["brightness"]["magnitude"][1] < 0.08 and steps["brightness"]["probability"] < 0.1
    assert steps["contrast"]["magnitude"][1] > 0.2
    text = " ".join(findings)
    assert (
        "Left-right flips are safe" in text
        and "Upside-down flips and quarter turns are not" in text
    )
    assert "brightness" in text.partition("Nearly off")[2]


def test_the_tuner_finds_what_keeps_the_label(tmp_path):
    tuner = tuner_after(12)
    tuner.save(tmp_path / "policy.json")
    assert_right(tmp_path / "policy.json", tuner.findings())


@pytest.mark.slow
def test_the_functional_core_finds_the_same(tmp_path, compilations):
    seen, held_out = task(64, 0), task(64, 1)
    search = jaxaug.factors.for_images(seen[0], exclude="blur")
    update = jax.jit(
        lambda *own: search.update(*own[:2], oracle, seen=seen, held_out=held_out, progress=own[2])
    )
    state = search.init()
    for key in jax.random.split(jax.random.key(0), 12):
        state = update(state, key, 0.0)
    search.export(state).save(tmp_path / "policy.json")
    assert_right(tmp_path / "policy.json", search.findings(state))

    for _ in range(2):
        compilations.clear()
        eager = search.update(
            state, key, lambda x: oracle(np.asarray(x)), seen=seen, held_out=held_out
        )
    assert not compilations
    np.testing.assert_allclose(eager.strength, update(state, key, 0.0).strength, rtol=1e-3)
    np.testing.assert_equal(*jax.device_get((update(state, key, 0.9), state)))
    live, last, saved = (
        {step.op: (*step.bounds, step.probability) for step in policy.to_spec().stages[0].then}
        for policy in (search.policy(state), search.policy(state, 1.0), search.export(state))
    )
    assert live["contrast"] == pytest.approx(saved["contrast"], abs=1e-3)
    assert last["contrast"][2] == 0 < search.policy(state, 1.0).op_shares()["flip_left_right"]


def test_a_model_that_memorises_gets_a_stronger_policy():
    space, rng = FactorSpace(), np.random.default_rng(0)
    labels = np.arange(64) % 4

    def policy_for(lead):
        state = rule.init(space.searched)
        for _ in range(20):
            held_out, seen = np.eye(4)[labels] + rng.normal(0, 0.6, (2, 64, 4))
            factors = rule.to_probe(state, space.searched, 64, 6, np)
            probes = held_out - 0.3 * state.strength[factors, None] * np.eye(4)[labels]
            outputs = rule.Outputs(held_out, probes, seen + lead * np.eye(4)[labels])
            state = rule.update(state, factors, outputs, (labels, labels), np)
        return state.strength[NAMES.index("rotate")], space.describe(space.for_training(state))

    (narrow, light), (wide, heavy) = policy_for(0), policy_for(2)
    assert wide > 2 * narrow and "cutout" in heavy.op_shares().keys() - light.op_shares().keys()


def test_a_model_that_only_guesses_earns_no_flip():
    tuner, rng = tuner_after(0), np.random.default_rng(0)
    for _ in range(6):
        tuner.step(lambda images: rng.dirichlet(np.ones(4), len(images)))
    assert "too little evidence" in tuner.findings()[0] and "are safe:" not in tuner.findings()[0]


def test_the_border_and_the_factors_suit_the_images():
    noise = np.random.default_rng(0).integers(0, 256, (8, 10, 10, 3), np.uint8)
    on_black = np.pad(noise[..., :1], ((0, 0), (2, 2), (2, 2), (0, 0))).repeat(3, axis=-1)
    assert (
        FactorSpace.suited_to(noise).border == "reflect"
        and FactorSpace.suited_to(noise).names == NAMES
    )
    grey = FactorSpace.suited_to(on_black, "translate_x, rotate")
    assert (grey.border, grey.fill) == ("fill", 0)
    assert set(NAMES) - set(grey.names) == {"color", "shift", "rotate", "quarter_turn"}


def test_a_tuner_goes_on_from_its_state_as_if_it_had_not_stopped():
    resumed = tuner_after(0)
    resumed.load_state_dict(json.loads(json.dumps(tuner_after(2).state_dict())))
    resumed.step(predict)
    assert resumed.state_dict() == tuner_after(3).state_dict()
    with pytest.raises(jaxaug.InputError, match="other factors"):
        tuner_after(0, exclude="zoom").load_state_dict(resumed.state_dict())


def test_a_stored_state_opens():
    stored, tuner = json.loads((ROOT / "tests/stored/tuner-v1.json").read_text()), tuner_after(0)
    tuner.load_state_dict(stored)
    assert tuner.state_dict() == stored and "Left-right flips are safe" in tuner.findings()[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tuner([(np.zeros((4, 4)), 0)], pairs(2, 0)), "without their transforms"),
        (lambda: Tuner([(pairs(1, 0)[0][0], "cat")], pairs(2, 0)), "number of its class"),
        (lambda: Tuner(pairs(2, 0), []), "held_out"),
        (lambda: Tuner(same := pairs(2, 0), same), "does not train on"),
        (lambda: tuner_after(0, exclude="flips"), "flips"),
        (lambda: tuner_after(0).step(lambda images: np.log(predict(images))), "softmax"),
        (
            lambda: tuner_after(0).step(lambda images: predict(images).argmax(1)),
            "a column for each",
        ),
    ],
)
def test_the_tuner_names_what_is_wrong(make, message):
    with pytest.raises(jaxaug.InputError, match=message):
        make()


_IN_WORKERS = """
import json, pathlib, sys
import numpy as np, torch
from PIL import Image
from jaxaug.pillow import Tuner

class Sides(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform
    def __len__(self):
        return 200
    def __getitem__(self, row):
        pixels = np.asarray(self.transform(IMAGE), float)
        return pixels[:, :6].mean() > pixels[:, 6:].mean()

IMAGE = Image.fromarray(np.tile(np.arange(12, dtype=np.uint8) * 20, (12, 1)))
if __name__ == "__main__":
    tuner = Tuner([(IMAGE, 0)], [(IMAGE, 1)], seed=0)
    own = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": sys.argv[2]}
    loader = torch.utils.data.DataLoader(Sides(tuner.transform), 200, **own)
    before = next(iter(loader)).float().mean().item()
    tuner.load_state_dict(json.loads(pathlib.Path(sys.argv[1]).read_text()))
    print(json.dumps([before, next(iter(loader)).float().mean().item(), "jax" in sys.modules]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_running_workers_follow_the_tuner_and_jax_is_never_imported(start, tmp_path):
    pytest.importorskip("torch")
    (script := tmp_path / "loop.py").write_text(_IN_WORKERS)
    run = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    printed = python(run, script, ROOT / "tests/stored/tuner-v1.json", start)
    before, after, imports_jax = json.loads(printed)
    assert before < 0.05 and 0.35 < after < 0.65 and not imports_jax


@pytest.mark.slow
def test_a_run_that_names_no_search_learns_the_flips_and_says_so(tmp_path):
    data = jaxaug.data.from_arrays(*task(900, 0))
    own = {"data.source": jaxaug.make_config(data).data.source, "data.train_size": None}
    own |= {"data.pad": 0, "data.flip": False, "data.cutout": 0, "train.epochs": 6}
    own |= {"train.steps_per_round": 8, "search.probes": 1.5, "runtime.report": True}
    result = jaxaug.run(quick_config(None, **own | {"search.exclude": "blur"}), tmp_path)
    assert result.test_accuracy > 0.95 and "flip_up_down" not in result.op_shares
    assert log(tmp_path)[-1]["strengths"][0] > 0.8
    assert "Left-right flips are safe" in Parsed(tmp_path / "report.html").text


@pytest.mark.slow
@needs_devices
def test_streaming_to_several_devices_changes_nothing_but_rounding(tmp_path):
    own = {"search.exclude": "blur sharpness equalize autocontrast", "search.probes": 3}
    spread = {"runtime.stream": True, "runtime.placement": "shard"}
    for name, where in (("alone", {}), ("spread", spread)):
        jaxaug.run(quick_config(None, **own | where), tmp_path / name)
    alone, shared = (log(tmp_path / name)[-1]["strengths"] for name in ("alone", "spread"))
    assert alone != log(tmp_path / "alone")[0]["strengths"] and shared == pytest.approx(
        alone, abs=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["flip_left_right", "cutout", "equalize"])
def test_one_factor_can_be_searched_alone(kept):
    data = task(16, 0)
    search = jaxaug.factors.for_images(data[0], exclude=set(NAMES) - {kept})
    state = search.update(search.init(), jax.random.key(0), oracle, seen=data, held_out=data)
    assert np.flatnonzero(state.evidence.probes).tolist() == [NAMES.index(kept)]
    assert search.policy(state).op_shares().keys() == {kept, "identity"}
    assert search.export(state).op_shares().keys() <= {kept, "identity"} and search.findings(state)


def test_which_search_a_config_without_a_name_gets():
    def search_of(own):
        return Job(fields.check(fields.overridden(jaxaug.make_config(), own)), None).settings.search

    assert search_of({})["name"] == search_of({"search.exclude": "rotate"})["name"] == "factors"
    assert search_of({"search.eta_theta": 0.05})["estimator"] == "per_image"
    with pytest.raises(jaxaug.InputError, match="has no field"):
        search_of({"search.eta_theta": 0.1, "search.probes": 1})


def test_a_sweeps_controls_are_the_four_recipes():
    from jaxaug.sweeps.controls import Controls

    job = Job(fields.check(jaxaug.make_config()), None)
    names = ("policy.name", "data.pad", "data.flip", "data.cutout")
    assert [tuple(map(arm.changes.get, names)) for arm in Controls().of(job)] == [
        ("none", 0, False, 0),
        ("none", 1, True, 0),
        ("trivial_augment", 0, False, 0),
        ("trivial_augment", 1, True, 4),
    ]
