"""What jaxaug changes for the whole process, and the compiler's workarounds as one switch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import python

import jaxaug
from jaxaug import models
from jaxaug.learner import Learner, Optimization, Preprocess

KEY = jax.random.key(0)
_SETTINGS = """
import os, sys, jax, jaxaug
def settings():
    own = (jax.config.jax_num_cpu_devices, jax.config.jax_compilation_cache_dir)
    return (os.environ.get("XLA_FLAGS"), *own)
before = settings()
exec(sys.argv[1])
print([a != b for a, b in zip(before, settings())])
"""
_REFUSED = "\ntry: jaxaug.run(jaxaug.make_config(data='absent'), 'unused')\nexcept ValueError: pass"


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("jaxaug.dry_run(jaxaug.make_config(search='none'))", False),
        ("jaxaug.setup()", True),
        (_REFUSED, True),
        ("jaxaug.setup(cpu_devices=False, compilation_cache=False)" + _REFUSED, False),
    ],
    ids=["dry_run", "setup", "run", "run, turned off"],
)
@pytest.mark.slow
def test_only_setting_up_changes_the_process(code, changed, monkeypatch):
    for name in ("JAX_NUM_CPU_DEVICES", "JAX_COMPILATION_CACHE_DIR"):
        monkeypatch.delenv(name)
    assert python(_SETTINGS, code) == f"{[changed] * 3}\n"


def hypergradient():
    """Of the loss after a step, with respect to that step's rate and to its images."""
    model, labels = models.build("wrn-10-1", 3, (8, 8, 1)), jnp.arange(6) % 3

    def loss_after(rate, images):
        optimization = Optimization(rate, 0.0, 0.9, 0.0, 0, 10, 0.0, False)
        learner = Learner(Preprocess(0, 1, 0, False, 0), optimization, model)
        state, _ = learner.update(learner.init(KEY), KEY, images, labels)
        return learner.update(state, KEY, images[::-1], labels)[1]

    arguments = (0.1, jax.random.normal(KEY, (6, 8, 8, 1)))
    lowered = jax.jit(jax.grad(loss_after, (0, 1))).lower(*arguments)
    return lowered.as_text(), lowered.compile()(*arguments)


@pytest.mark.slow
def test_a_step_differentiates_alike_with_the_workarounds_and_without_any():
    text, fast = hypergradient()
    try:
        jaxaug.setup(cpu_devices=False, compilation_cache=False, workarounds=False)
        plain_text, plain = hypergradient()
    finally:
        jaxaug.setup(cpu_devices=False, compilation_cache=False, workarounds=True)
    assert "optimization_barrier" in text and "optimization_barrier" not in plain_text
    for ours, theirs in zip(fast, plain, strict=True):
        assert np.abs(theirs).max() > 1e-3
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())
