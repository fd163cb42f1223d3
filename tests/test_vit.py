"""The Vision Transformer itself: its sizes, its patches, its dtype and its derivatives."""

import functools

import jax
import numpy as np
import pytest
from flax import nnx

import jaxaug
from jaxaug import models
from jaxaug.models import vit

KEY = jax.random.key(0)
SHALLOW = functools.partial(vit.VisionTransformer, vit.Variant(8, 2, 2, dinov2=True))


def random_like(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f"), tree)


def test_the_parameter_count_is_timms_less_the_class_tokens_own_position():
    assert models.build("vit_tiny", 1000, (224, 224, 3)).parameters == 5_717_416 - 192


@pytest.mark.parametrize(
    ("size", "given", "side", "grid"),
    [
        ((8, 8), None, 2, (4, 4)),
        ((28, 28), None, 4, (7, 7)),
        ((30, 50), None, 8, (4, 7)),
        ((300, 1), None, 16, (19, 1)),
        ((30, 50), 14, 14, (2, 3)),
        ((8, 40), 16, 16, (1, 2)),
    ],
)
def test_the_patches_suit_the_image(size, given, side, grid):
    def embedded(images):
        make = models.layers.Layers("float32", nnx.Rngs(0))
        patches = vit.Patches(make, (*size, 1), given, 6)
        assert patches.side == side
        return patches(images)

    assert jax.eval_shape(embedded, np.zeros((2, *size, 1), "f")).shape == (2, *grid, 6)


def test_a_width_that_the_heads_do_not_divide_is_refused():
    with pytest.raises(jaxaug.InputError, match="multiple of 3, got 64"):
        models.build("vit_tiny", 10, (32, 32, 3), width=64)


@pytest.mark.slow
def test_each_block_starts_from_weights_of_its_own():
    params = jax.jit(models.build(SHALLOW, 3, (5, 7, 1)).init)(KEY).params
    first, second = (np.ravel(params[f"blocks/{n}/expand/kernel"]) for n in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2
    assert second.std() == pytest.approx(24**-0.5, rel=0.15)


def test_the_jvp_is_the_slope_every_pixel_counts_and_bfloat16_is_close():
    exact, fast = (models.build(SHALLOW, 3, (5, 7, 1), d) for d in ("float32", "bfloat16"))
    like = jax.eval_shape(exact.init, KEY)
    weights, direction = random_like(like, 0), random_like(like, 1)
    images = np.random.default_rng(2).normal(size=(5, 7, 1)).astype("f")[None].repeat(2, axis=0)
    images[1, -1, -1] += 3

    @jax.jit
    def with_slope(weights):
        return jax.jvp(lambda w: exact.apply(w, images, None)[0], (weights,), (direction,))

    def moved(step):
        return with_slope(jax.tree.map(lambda w, d: w + step * d, weights, direction))[0]

    with jax.default_matmul_precision("highest"):
        logits, slope = map(np.asarray, with_slope(weights))
        np.testing.assert_allclose(np.subtract(moved(1e-3), moved(-1e-3)) / 2e-3, slope, atol=0.01)
    assert np.abs(logits[0] - logits[1]).max() > 1e-3
    rounded = np.asarray(jax.jit(fast.apply)(weights, images, None)[0])
    assert 1e-4 < np.abs(rounded - logits).max() < 0.1
