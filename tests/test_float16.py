"""Float16 and its loss scale."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import FEW_OPS, log, quick_config

import jaxaug
from jaxaug import trees, usercode
from jaxaug.config import fields
from jaxaug.data.feed import Chunk
from jaxaug.devices import hardware
from jaxaug.learner import loss_scale
from jaxaug.learner.loss_scale import LossScale
from jaxaug.rundir.checkpoints import Checkpoint, Checkpoints
from jaxaug.training.job import Job

KEY = jax.random.key(0)


def job_in(dtype, search="none", **overrides):
    config = quick_config(search, "Narrow", **{"model.dtype": dtype} | overrides)
    return Job(fields.check(config), None)


def batch_of(task):
    return task.learner.preprocess.normalize(task.train.images[:32]), task.train.labels[:32]


def with_factor(state, factor):
    return state._replace(scale=state.scale._replace(factor=state.scale.factor * 0 + factor))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.fixture(scope="module")
def stepping():
    """A step on one batch, which can be made too bright for float16, and the state after one."""
    task = job_in("float16").task
    inputs, labels = batch_of(task)
    step = jax.jit(lambda state, gain: task.learner.update(state, KEY, gain * inputs, labels))
    return step, *step(task.learner.init(KEY), 1.0)


@pytest.mark.parametrize(
    ("backend", "capability", "dtype"),
    [
        ("cpu", None, "float32"),
        ("gpu", "6.0", "float32"),
        ("gpu", "7.5", "float16"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("tpu", None, "bfloat16"),
    ],
)
def test_the_default_is_the_fastest_type_that_a_device_has(backend, capability, dtype, monkeypatch):
    device = types.SimpleNamespace(**{"compute_capability": capability} if capability else {})
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert hardware.fastest_dtype() == dtype


@pytest.mark.parametrize(("factor", "gain"), [(2.0**24, 1.0), (2.0**12, 1e6)])
def test_an_overflow_backward_or_forward_skips_the_step_and_halves_the_factor(
    stepping, factor, gain
):
    step, before, _ = stepping
    after, loss = step(with_factor(before, factor), gain)
    np.testing.assert_array_equal(flat(after[:2]), flat(before[:2]))
    assert np.isfinite(loss) and after.step == before.step + 1 and after.scale.factor == factor / 2

    for _ in range(14):
        after, later = step(after, 1.0)
    assert later < loss and np.isfinite(flat(after)).all()


def test_a_replica_that_no_factor_can_help_diverges(stepping):
    step, state, _ = stepping
    for _ in range(2):
        state, loss = step(state, 1e6)
    assert not np.isfinite(loss)


def test_the_factor_rises_quickly_until_the_first_overflow_and_slowly_after():
    def step(scale, gradient):
        scale, skips, _ = scale.after(jnp.float32(1), (gradient * scale.factor).astype(jnp.float16))
        return scale, (scale.factor, skips)

    _, (factors, skips) = jax.lax.scan(step, LossScale.first(), np.full(1200, 20, np.float32))
    assert np.flatnonzero(skips).tolist() == [48, 549, 1050]
    assert np.unique(factors[39:]).tolist() == [2048, 4096]


def test_a_derivative_that_overflows_is_tried_again_with_a_smaller_factor():
    def through_float16(x):
        def linear(factor):
            return (x * factor).astype(jnp.float16).astype(jnp.float32)

        return loss_scale.within_range(linear, x, 2.0**14)

    results = jax.jit(jax.vmap(through_float16))(jnp.array([1e-8, 1000, 1e9]))
    np.testing.assert_allclose(results, [1e-8, 1000, 0], rtol=1e-3)


def test_an_image_that_overflows_in_scoring_is_a_mistake_unless_the_weights_are_broken():
    logits, labels = jnp.array([[jnp.nan, 0], [3, 1]]), jnp.array([0, 0])
    scored = loss_scale.overflows_as_mistakes(logits, labels, jnp.bool(True))
    assert np.isfinite(scored).all() and scored.argmax(-1).tolist() == [1, 0]
    assert np.isnan(loss_scale.overflows_as_mistakes(logits, labels, jnp.bool(False))).any()


def test_only_float16_adds_to_what_a_checkpoint_holds():
    def paths(dtype):
        return trees.by_path(jax.eval_shape(job_in(dtype).task.learner.init, KEY)).keys()

    assert paths("float32") == paths("bfloat16")
    assert {path.split("/")[0] for path in paths("float32")} == {"weights", "optimizer", "step"}
    assert paths("float16") - paths("float32") == {f"scale/{name}" for name in LossScale._fields}


def faint_loss(logits, targets):
    return 1e-5 * optax.softmax_cross_entropy(logits, targets)


@pytest.mark.slow
def test_scaling_keeps_a_gradient_that_is_too_small_for_float16():
    def stepper(dtype):
        task = job_in(dtype, **{"train.weight_decay": 0, "train.accumulate": 2}).task
        learner = dataclasses.replace(task.learner, loss=usercode.Pinned.of(faint_loss))
        step = jax.jit(lambda state: learner.update(state, KEY, *batch_of(task))[0].optimizer)
        return lambda state: flat(step(state)), learner.init(KEY)

    (wide, first), (narrow, scaled) = stepper("float32"), stepper("float16")
    exact, states = wide(first), (with_factor(scaled, factor) for factor in (2**12, 1))
    errors = [np.linalg.norm(narrow(state) - exact) for state in states]
    assert errors[0] < 0.02 * np.linalg.norm(exact) and errors[1] > 10 * errors[0]


@pytest.mark.slow
def test_each_images_credit_is_as_in_float32():
    def credits(dtype):
        task = job_in(dtype).task
        learner, chunk = task.learner, Chunk(task.val.images, task.val.labels, np.arange(100)[None])

        @jax.jit
        def of(weights, chunk):
            direction = learner.validation_gradient(weights, chunk)
            return learner.alignment(weights, direction, *batch_of(task))

        return of(learner.init(KEY).weights, chunk)

    exact = credits("float32")
    np.testing.assert_allclose(credits("float16"), exact, atol=0.02 * np.abs(exact).max())


@pytest.mark.slow
def test_replicas_that_overflow_stay_in_the_search_and_their_scale_is_checkpointed(tmp_path):
    search = job_in("float16", "ohl", **FEW_OPS).search
    fresh = search.init()
    state, metrics = search.step(fresh._replace(shared=with_factor(fresh.shared, 2.0**24)), 0)
    assert np.isfinite(metrics["rewards"]).all() and not metrics["diverged"]
    assert state.shared.scale.factor < 2.0**24

    (stored := Checkpoints(tmp_path / "checkpoints")).save(Checkpoint(1, 0.0, state))
    np.testing.assert_array_equal(flat(stored.restore(fresh).state), flat(state))
    stored.close()


@pytest.mark.slow
def test_the_default_model_trains_as_well_as_in_float32(tmp_path):
    own = {"runtime.progress": False, "runtime.report": False, "runtime.placement": "sequence"}
    own |= {"train.epochs": 10, "train.steps_per_round": 9, "model.width": 16}
    config = fields.overridden(jaxaug.make_config(search="none"), own)
    wide, narrow = (
        jaxaug.run(fields.overridden(config, {"model.dtype": dtype}), tmp_path / dtype)
        for dtype in ("float32", "float16")
    )
    print(f"Accuracy: {wide.test_accuracy:.4f} in float32, {narrow.test_accuracy:.4f} in float16")
    assert narrow.test_accuracy > max(0.97, wide.test_accuracy - 0.015)
    losses = [[line["train_loss"] for line in log(tmp_path / d)] for d in ("float32", "float16")]
    np.testing.assert_allclose(*losses, rtol=0.06)
