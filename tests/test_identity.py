"""A field means one thing however it is set, and a run knows the code that it ran."""

import copy
import functools
import pickle

import numpy as np
import optax
import pytest
from support import quick_config

import jaxaug
from jaxaug import usercode
from jaxaug.config import fields
from jaxaug.rundir.directory import RunDirectory
from jaxaug.spaces import Scale, Space
from jaxaug.training.job import Job

NOTEBOOK = '''
import jax.numpy as jnp
from flax import linen as nn, nnx

SCALE = 1.0

def squash(x):
    """A docstring."""
    return jnp.tanh(x) * SCALE

class Net(nn.Module):
    num_classes: int
    hidden: int = 4

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(squash(nn.Dense(self.hidden)(x.reshape(len(x), -1))))

class Other(nnx.Module):
    def __init__(self, num_classes, rngs):
        self.head = nnx.Linear(64, num_classes, rngs=rngs)

    def __call__(self, x):
        return self.head(squash(x.reshape(len(x), -1)))

def loss(logits, targets):
    return squash(logits - targets) ** 2

def darken(image, value):
    return (squash(image) * 99).astype(image.dtype)
'''


def cell(*change):
    """The names that a notebook's cell defines, perhaps after an edit."""
    exec(NOTEBOOK.replace(*change) if change else NOTEBOOK, names := {"__name__": "__main__"})
    return names


def job_of(config, workdir=None):
    return Job(fields.check(config), workdir and RunDirectory(workdir))


def stored(config, workdir):
    """A run that has reached a checkpoint, as far as its identity can tell."""
    with job_of(config, workdir).claimed():
        (workdir / "checkpoints/1").mkdir(parents=True)


def test_two_partials_of_one_class_each_build_their_own():
    net = cell()["Net"]
    configs = [jaxaug.make_config(model=functools.partial(net, hidden=n)) for n in (4, 256)]
    settings = [fields.check(config) for config in configs]
    sizes = [Job(own, None).task.learner.model.parameters for own in settings]
    assert sizes == [75 * hidden + 10 for hidden in (4, 256)]


def using(what, names):
    if what == "op 'darken'":
        jaxaug.ops.register("darken", names["darken"])
        jaxaug.spaces.register(Space("mine", [Scale("darken", (1,))]))
        return quick_config(**{"search.space": "mine"})
    field, name = what.split(" ")
    return quick_config(**{field: names[name]})


@pytest.mark.parametrize(
    "what", ["model.name Net", "model.name Other", "train.loss loss", "op 'darken'"]
)
def test_redefined_code_is_refused_by_name_and_the_same_code_is_not(what, tmp_path):
    stored(using(what, cell()), tmp_path)
    for harmless in (
        ("", ""),
        ("A docstring.", "Another."),
        ("SCALE = 1.0", "\n\nSCALE = 1.0  # Why."),
    ):
        assert not job_of(using(what, cell(*harmless)), tmp_path).finished()
    for change in (("tanh", "sin"), ("* SCALE", "+ SCALE"), ("SCALE = 1.0", "SCALE = 0.0")):
        with pytest.raises(jaxaug.InputError, match=f"{what.split()[0]}.* redefined"):
            job_of(using(what, cell(*change)), tmp_path).finished()


def test_a_redefined_space_and_an_edited_file_are_refused(tmp_path):
    (file := tmp_path / "nets.py").write_text(NOTEBOOK)
    config = quick_config(**{"search.space": "mine", "model.name": f"{file}:Net"})
    jaxaug.spaces.register(Space("mine", [Scale("rotate", (5, 10))]))
    stored(config, tmp_path / "run")
    jaxaug.spaces.register(Space("mine", [Scale("rotate", (5, 90))]))
    with pytest.raises(jaxaug.InputError, match=r"search\.space, 'mine', has been redefined"):
        job_of(config, tmp_path / "run").finished()
    file.write_text(NOTEBOOK.replace("hidden: int = 4", "hidden: int = 5"))
    with pytest.raises(jaxaug.InputError, match=r"model\.name.*redefined"):
        job_of(config, tmp_path / "run").finished()


def test_a_changed_global_builds_a_new_model_from_the_same_class():
    names = cell("self.hidden", "int(SCALE)")
    before = job_of(jaxaug.make_config(model=names["Net"])).task.learner.model.parameters
    names["SCALE"] = 2.0
    assert job_of(jaxaug.make_config(model=names["Net"])).task.learner.model.parameters > before


def test_optimisers_and_arrays_count_by_their_values():
    def weighted(weights):
        return lambda logits, targets: logits * weights

    for make, values in (
        (optax.adam, (0.1, 0.2)),
        (weighted, (np.ones(5000), np.arange(5000) != 999)),
    ):
        first, again, other = (
            usercode.fingerprint(make(copy.copy(x))) for x in (values[0], *values)
        )
        assert usercode.agree(first, again) and not usercode.agree(first, other)


def test_ohl_by_name_is_the_papers_however_it_is_named():
    by_attribute, renamed = jaxaug.make_config(), jaxaug.make_config(search="pba")
    by_attribute.search.name = renamed.search.name = "ohl"
    by_flag = fields.overridden(jaxaug.make_config(), {"search.name": "ohl"})
    expected = fields.check(jaxaug.make_config(search="ohl"))
    assert expected.search["estimator"] == "reinforce"
    for config in (by_attribute, renamed, by_flag, {"search": {"name": "ohl"}}):
        assert fields.check(config) == expected


@pytest.mark.parametrize("through", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_renamed_search_has_its_own_defaults_and_keeps_what_was_set(through):
    config = through(jaxaug.make_config(search="pba"))
    config.search.child_epochs = 3
    config.search.name = "autoaugment"
    config.search.trials = 16
    expected = fields.overridden(
        jaxaug.make_config(search="autoaugment"), {"search.child_epochs": 3, "search.trials": 16}
    )
    assert fields.check(config) == fields.check(expected)


def test_a_field_of_another_search_is_refused_in_either_order():
    config = jaxaug.make_config()
    config.search.eta_theta = -5
    config.search.name = "pba"
    with pytest.raises(jaxaug.InputError, match=r"'pba' has no field search\.eta_theta"):
        fields.check(config)
    config.search.name = "none"
    config.search.name = "pba"
    with pytest.raises(AttributeError, match="eta_theta"):
        config.search.eta_theta = -5
