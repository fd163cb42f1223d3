"""What each device receives of a streamed batch. `test_scaling.py` counts what hosts read."""

import re

import jax
import numpy as np
import pytest
from support import FEW_OPS, needs_devices, quick_config

from jaxaug import policies, spaces
from jaxaug.config import fields
from jaxaug.data import shares
from jaxaug.data.dataset import Split
from jaxaug.data.feed import Feed
from jaxaug.devices import replicas
from jaxaug.ohl.estimators.base import Round
from jaxaug.ops.sharded import execute_by_shard
from jaxaug.search.population import Trained
from jaxaug.training.job import Job

pytestmark = needs_devices
IMAGES = np.arange(100, dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(3, axis=3)
INVERT = spaces.get("ohl").ops["invert"].at(0)
SPLIT = Split.of(IMAGES, np.arange(100))


def feed_for(count):
    placement = replicas.place(count, "shard", batch=8)
    return Feed(SPLIT, 8, placement.put, streams=True).shared_by(placement), placement


@pytest.mark.parametrize("count", [1, 2])
def test_an_image_leaves_the_host_once_and_a_device_holds_only_its_share(count, monkeypatch):
    (feed, placement), sent, put = feed_for(count), [], jax.device_put

    def counted(tree, *where, **how):
        sent.extend(x.size for x in jax.tree.leaves(tree) if x.dtype == np.uint8)
        return put(tree, *where, **how)

    monkeypatch.setattr(jax, "device_put", counted)
    (chunk,) = feed.training(0, 0, 3)
    assert sent == [3 * 8 * 3 // 4] * 4

    batches = np.asarray(chunk.labels).reshape(3, placement.split, -1)  # An image is its label.
    for shard in chunk.images.blocks.addressable_shards:
        share = placement.devices.index(shard.device) % placement.split
        assert np.asarray(shard.data)[..., 0].ravel().tolist() == batches[:, share].ravel().tolist()


@pytest.mark.parametrize("kind", ["padded", "does not divide", "each replica's own"])
def test_shares_make_up_the_batches(kind):
    feed, placement = feed_for(2)
    (chunk,) = {
        "padded": feed.evaluation,
        "does not divide": lambda: feed.sample(0, 0, 21),
        "each replica's own": lambda: feed.training(0, 0, 3, np.arange(100).reshape(2, 50)),
    }[kind]()

    def batches(chunk, replica):
        rows = chunk.of(replica).batches
        both = jax.lax.map(lambda own: (shares.gather(chunk.images, own), chunk.images[own]), rows)
        return rows, both

    rows, both = jax.jit(lambda chunk: placement.map(batches, chunk, np.arange(2)))(chunk)
    real = np.asarray(rows) >= 0
    for images in map(np.asarray, both):
        np.testing.assert_array_equal(images[real], IMAGES[np.asarray(chunk.labels)[rows]][real])


@pytest.mark.slow
def test_probes_that_do_not_divide_give_on_four_devices_what_they_give_on_one():
    own = FEW_OPS | {"search.estimator": "per_image", "search.num_replicas": 1}
    own |= {"search.probe_share": 0.3, "runtime.stream": True}

    def evidence_on(placement):
        config = quick_config(net="Narrow", **own | {"runtime.placement": placement})
        search = Job(fields.check(config), None).search
        runner, (rule, shuffled), (shared, state) = search.runner, search.settings, search.init()
        samples = [list(chunks) for chunks in runner.chunks(0)[2:]]
        assert all(chunk.batch_shape[0] % 4 for (chunk,) in samples)
        trained, policy = Trained(runner.placement.fork(shared), None, None), rule.policy(state)
        round_ = Round(runner.population, policy, shared.step, trained, None, samples, shuffled)
        return rule.estimator.evidence(round_)

    whole = evidence_on("sequence")
    assert np.any(whole)
    np.testing.assert_allclose(evidence_on("shard"), whole, atol=1e-5)


def test_a_cpu_gathers_a_batch_that_does_not_divide_once_and_not_for_each_image():
    placement, policy = replicas.place(1, "shard", batch=8), policies.from_choices([[INVERT]])

    def inverted(plan, images):
        return replicas.augmenting(execute_by_shard, replicas.by_batch(images), plan)

    inputs = placement.put((policy.sample(jax.random.key(0), 10, 1, 1)[0], IMAGES[None, :10]))
    compiled = jax.jit(lambda *own: placement.map(inverted, *own)).lower(*inputs).compile()
    np.testing.assert_array_equal(compiled(*inputs)[0], 255 - IMAGES[:10])
    assert not re.search(r" all-gather\(.*/while/", compiled.as_text())
