"""Every published cell builds and traces, and the parts of the papers' recipes do their jobs."""

import dataclasses
import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from support import ROOT, quick_config, tiny_config, weights

import jaxaug
from jaxaug import models
from jaxaug.cli import main
from jaxaug.config import fields
from jaxaug.config.task import outline_data
from jaxaug.learner import Learner, Optimization, Preprocess, sgd
from jaxaug.training.job import Job

KEY = jax.random.key(0)
TRACED = {}


@functools.cache
def outline(data):
    return outline_data(fields.check({"data": dict(data)}))


def trace(task):
    """A step of the task's model and recipe. Cells that share them share the trace."""
    learner, shape = task.learner, (task.batch_size, *task.train.images.shape[1:])
    if (key := (jax.tree.structure(learner.optimization), learner.model, shape)) not in TRACED:

        def step(inputs, labels):
            return learner.update(learner.init(KEY), KEY, inputs, labels)[1]

        batch = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct(shape[:1], "int32")
        TRACED[key] = jax.eval_shape(step, *batch)
    plan = jax.eval_shape(lambda: task.policy.at(0).sample(KEY, *shape[:3])[0])
    assert TRACED[key].shape == () and len(plan.op) == task.batch_size


@pytest.mark.parametrize("cell", jaxaug.recipes.PUBLISHED, ids=",".join)
@pytest.mark.slow
def test_a_published_cell_builds_and_traces(cell, monkeypatch):
    monkeypatch.setattr(sgd, "with_fast_convolutions", lambda function, *args: function(*args))
    settings = fields.check(fields.from_file(f"{ROOT}/configs/published.py:{','.join(cell)}"))
    assert (settings.data.source, settings.model.name) == cell[:2] and "%" in settings.published
    data = (("source", cell[0]), ("image_size", settings.data.image_size))
    job = Job(settings, None, lambda *_: outline(data))
    job.check()
    trace(job.workload.task)
    trace(job.task)


def test_the_docs_list_exactly_the_cells_that_there_are():
    page = (ROOT / "docs/recipes.md").read_text()
    rows = re.findall(
        r"\| (`.*`) \| (`.*) \|\n",
        page.partition("| Data | Models |")[2].partition("\n\n")[0] + "\n",
    )
    named = {
        (d, m)
        for row in rows
        for d, m in itertools.product(*(re.findall("`(.*?)`", x) for x in row))
    }
    methods = {method for *_, method in jaxaug.recipes.PUBLISHED}
    assert {pair for pair in named if pair[1] not in methods} == {
        c[:2] for c in jaxaug.recipes.PUBLISHED
    }
    assert f"lists all {len(jaxaug.recipes.PUBLISHED)}." in page and all(
        f"`{m}`" in page for m in methods
    )


def test_the_command_states_the_published_figure(capsys):
    config = f"--config={ROOT}/configs/published.py:"
    assert main(["run", config + "cifar10,resnet18,ohl", "--dry-run"]) == 0
    assert "96.71% test accuracy" in capsys.readouterr().out
    assert main(["run", config + "cifar10,resnet18,pba", "--dry-run"]) == 2
    assert "choose from ohl_crop_flip" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "model", "figure", "table", "training"),
    [
        ("cifar100", "pyramidnet", "89.3% test", "cifar10", (1800, 0.025, 5e-4)),
        ("svhn", "shake_shake", "99.0% test", "svhn", (160, 0.01, 1.5e-4)),
        ("cifar10", "shake_shake", "98.0% test", "cifar10", (1800, 0.01, 1e-3)),
        ("imagenet", "resnet50", "93.8% top-5", "imagenet", (270, 0.4, 1e-4)),
    ],
)
def test_autoaugments_rows_have_their_own_figure_policy_and_training(
    data, model, figure, table, training
):
    config = jaxaug.recipes.recipe(data, model, "autoaugment")
    assert figure in config.published and config.policy.dataset == table
    assert (config.train.epochs, config.train.learning_rate, config.train.weight_decay) == training


def recipe_of(**train):
    config = tiny_config("none", **{f"train.{name}": x for name, x in train.items()})
    return Job(fields.check(config), None).task.learner.optimization


def test_step_and_exponential_schedules_drop_at_their_epochs():
    steps = recipe_of(
        epochs=10, learning_rate=1, schedule="steps", drop_epochs=(3, 9), warmup_epochs=1
    )
    rates = [float(steps.rate(step)) for step in (3, 23, 24, 71, 72)]  # An epoch is 8 steps.
    assert rates == pytest.approx([0.5, 1, 0.1, 0.1, 0.01])
    smooth = recipe_of(
        epochs=10, learning_rate=1, schedule="exponential", drop_epochs=2.5, drop_factor=0.5
    )
    assert [float(smooth.rate(step)) for step in (19, 20, 40, 79)] == [1, 0.5, 0.25, 0.125]
    for train in (
        {"schedule": "steps"},
        {"drop_epochs": 3},
        {"schedule": "steps", "drop_epochs": -1},
    ):
        with pytest.raises(jaxaug.InputError, match="drop_epochs"):
            recipe_of(**train)


def test_rmsprop_is_tensorflows():
    optimizer = Optimization(0.2, 0, 0.9, 0, 0, 10**9, 0, True, "rmsprop").optimizer(0)
    state, square, velocity = optimizer.init(jnp.zeros(())), 1, 0
    for gradient in (3.0, -1.0):
        update, state = optimizer.update(jnp.float32(gradient), state, jnp.zeros(()))
        square = 0.9 * square + 0.1 * gradient**2
        velocity = 0.9 * velocity - 0.2 * gradient / np.sqrt(square + 1e-3)
        assert update == pytest.approx(velocity, rel=1e-5)


class Unnormalised(linen.Module):
    layers: int
    features: int

    @linen.compact
    def __call__(self, x):
        for _ in range(self.layers):
            x = jnp.tanh(jnp.sin(linen.Conv(self.features, (3, 3))(x)) * 2)
        return linen.Dense(10)(x.mean((1, 2)))


def one_step(net, **changes):
    """The state before and after a step, and the step's scratch memory."""
    inputs, labels = jax.random.normal(KEY, (256, 16, 16, 1)), jnp.arange(256) % 7
    recipe = dataclasses.replace(Optimization(0.5, 1e-3, 0.9, 0.1, 0, 10, 5.0, True), **changes)
    model = models.build(lambda: net, 10, (16, 16, 1))
    learner = Learner(Preprocess(0, 1, 0, False, 0), recipe, model)
    arguments = (learner.init(KEY), KEY, inputs, labels)
    program = jax.jit(learner.update).lower(*arguments).compile()
    return arguments[0], program(*arguments)[0], program.memory_analysis().temp_size_in_bytes


def assert_close(actual, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), actual, expected)


@pytest.mark.slow
def test_accumulating_keeps_the_step_and_averaging_follows_it():
    net = Unnormalised(layers=4, features=16)
    before, expected, whole = one_step(net, average_decay=0.99)
    _, parted, memory = one_step(net, parts=8)
    assert memory < 0.3 * whole and parted.scored is parted.weights
    assert_close(parted.weights, expected.weights)
    mixed = jax.tree.map(lambda old, new: 0.1 * old + 0.9 * new, before.weights, expected.weights)
    assert_close(expected.scored, mixed)


@pytest.mark.slow
def test_rematerialising_keeps_the_step_in_less_memory():
    net = Unnormalised(layers=16, features=8)
    (_, expected, whole), (_, recomputed, memory) = one_step(net), one_step(net, remat=True)
    assert memory < 0.6 * whole
    assert_close(recomputed.weights, expected.weights)


@pytest.mark.slow
def test_rematerialising_keeps_batch_statistics_and_dropout(tmp_path):
    for name, remat in (("kept", False), ("recomputed", True)):
        own = {"runtime.remat": remat, "runtime.placement": "shard"}
        jaxaug.run(quick_config("none", **own), tmp_path / name)
    for name, array in weights(tmp_path / "kept").items():
        np.testing.assert_allclose(weights(tmp_path / "recomputed")[name], array, atol=1e-4)
