"""The rewritten convolutions give what XLA's own give, and none is left in a slow form."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import needs_devices

from jaxaug._xla import with_fast_convolutions
from jaxaug.devices import replicas

pytestmark = pytest.mark.slow

NHWC = ("NHWC", "HWIO", "NHWC")
CASES = {
    "same": ((6, 9, 8, 4), (3, 3, 4, 5), {}),
    "few inputs": ((6, 9, 8, 1), (3, 3, 1, 8), {}),
    "valid, oblong": ((6, 9, 12, 4), (2, 5, 4, 3), {"padding": "VALID"}),
    "stride 2": ((6, 12, 9, 4), (3, 3, 4, 5), {"window_strides": (2, 2)}),
    "stride 2, 1x1": ((6, 8, 8, 4), (1, 1, 4, 5), {"window_strides": (2, 2)}),
    "stem": ((3, 20, 21, 3), (7, 7, 3, 4), {"window_strides": (2, 2), "padding": [(3, 3)] * 2}),
    "patches": ((6, 13, 12, 3), (4, 4, 3, 5), {"window_strides": (4, 4), "padding": "VALID"}),
    "uneven strides": ((6, 9, 9, 4), (3, 3, 4, 5), {"window_strides": (1, 3)}),
    "dilated": ((6, 11, 11, 4), (3, 3, 4, 5), {"rhs_dilation": (2, 2)}),
    "transposed": ((6, 5, 5, 4), (4, 4, 4, 2), {"lhs_dilation": (2, 2), "padding": [(2, 1)] * 2}),
    "grouped": ((6, 8, 8, 6), (3, 3, 2, 12), {"feature_group_count": 3}),
    "depthwise": ((6, 8, 8, 6), (3, 3, 1, 6), {"feature_group_count": 6, "window_strides": (2, 2)}),
    "tiny": ((6, 2, 2, 4), (3, 3, 4, 5), {}),
    "tiny, one row": ((6, 1, 2, 4), (3, 3, 4, 5), {}),
    "tiny, lopsided": ((6, 2, 2, 4), (3, 3, 4, 5), {"padding": [(3, -1), (0, 1)]}),
    "many blocks": ((12, 64, 64, 8), (3, 3, 8, 8), {}),
    "channels first": ((6, 4, 9, 8), (5, 4, 3, 3), {"dimension_numbers": ("NCHW", "OIHW", "NCHW")}),
    "Winograd": ((12, 32, 32, 48), (3, 3, 48, 32), {}),
    "Winograd, part tiles": ((8, 11, 14, 64), (3, 3, 64, 48), {}),
    "Winograd, valid": ((8, 14, 9, 64), (3, 3, 64, 64), {"padding": "VALID"}),
    "Winograd, lopsided": ((8, 13, 12, 64), (3, 3, 64, 64), {"padding": [(0, 1), (3, -1)]}),
    "1-D": (
        (6, 9, 4),
        (3, 4, 5),
        {"dimension_numbers": ("NWC", "WIO", "NWC"), "window_strides": (2,)},
    ),
}


def value_and_gradients(options):
    options = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": NHWC} | options

    def function(x, w):
        y, pull = jax.vjp(lambda x, w: lax.conv_general_dilated(x, w, **options), x, w)
        return y, pull(jnp.sin(jnp.arange(y.size)).reshape(y.shape))

    return function


def assert_close(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max())


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_unchanged(case):
    *shapes, options = CASES[case]
    x, w = (np.random.default_rng(0).normal(size=s).astype(np.float32) for s in shapes)
    function = value_and_gradients(options)
    rewritten = jax.jit(lambda x, w: with_fast_convolutions(function, x, w))
    assert_close(rewritten(x, w), jax.jit(function)(x, w))
    if "Winograd" in case and jax.default_backend() == "cpu":
        assert "stablehlo.convolution" not in rewritten.lower(x, w).as_text()


@needs_devices
def test_devices_that_share_a_batch_exchange_only_the_weight_gradient():
    x, w = (np.random.default_rng(0).normal(size=s).astype("f") for s in CASES["Winograd"][:2])
    placement, function = replicas.place(1, "shard", batch=len(x)), value_and_gradients({})

    def replica(w, x):
        return with_fast_convolutions(function, replicas.by_batch(x), w)

    spread, inputs = jax.jit(lambda w, x: placement.map(replica, w, x)), placement.put((w, x[None]))
    assert placement.split == 4
    assert_close(replicas.pick(spread(*inputs), 0), jax.jit(function)(x, w))
    text = spread.lower(*inputs).compile().as_text()
    assert re.findall(r" (all-[\w-]+|collective-permute)\(", text) == ["all-reduce"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU rewrites them")
def test_inside_loops_and_vmap_every_convolution_has_the_fast_layout():
    conv = jax.jit(lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, NHWC))

    def loss(w, x):
        layer = jax.checkpoint(lambda x, w: (lax.cond(x.sum() > 0, conv, conv, x, w), None))
        return lax.scan(layer, x, w)[0].sum()

    rng = np.random.default_rng(0)
    w, x = (rng.random(s, np.float32) for s in ((3, 2, 3, 3, 4, 4), (2, 5, 8, 8, 4)))

    def program(gradient):
        mapped = jax.jit(lambda w, xs: lax.map(lambda x: jax.vmap(gradient, (0, None))(w, x), xs))
        text = mapped.lower(w, x).compile().as_text()
        forms = [line for line in text.splitlines() if " convolution(" in line]
        fast = [("b01f_01io->b01f" in line and "group_count" not in line) for line in forms]
        return mapped(w, x), fast

    actual, fast = program(lambda w, x: with_fast_convolutions(jax.grad(loss), w, x))
    expected, untouched = program(jax.grad(loss))
    assert fast and all(fast) and not all(untouched)
    assert_close(actual, expected)
