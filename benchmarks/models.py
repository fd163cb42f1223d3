"""Compiles and times a training step of each model at its full depth, on real CIFAR-10 images.

python benchmarks/models.py --data-dir DIR

The steps run inside a loop, as in a round. The loss is on one batch, which a model should fit.
"""

import argparse
import time

import jax
import numpy as np
import timing

import jaxaug
from jaxaug import models
from jaxaug.learner import Learner, Optimization, Preprocess
from jaxaug.training import estimate

MODELS = [
    "resnet50:8",
    "resnet200:4",
    "shake_shake:8",
    "pyramidnet:24",
    "dpn92:16",
    "efficientnet-b0:16",
]


def measure(
    name: str, width: int | None, images: np.ndarray, labels: np.ndarray, steps: int
) -> None:
    model, key = models.build(name, 10, (32, 32, 3), width=width), jax.random.key(0)
    preprocess = Preprocess(np.float32(120), np.float32(64), 0, False, 0)
    learner = Learner(preprocess, Optimization(0.02, 0, 0.9, 0, 2, 4 * steps, 5.0, True), model)

    def train(state: object, images: jax.Array, labels: jax.Array) -> tuple:
        def step(state: object, key: jax.Array) -> tuple:
            return learner.update(state, key, preprocess.normalize(images), labels)

        return jax.lax.scan(step, state, jax.random.split(key, steps))

    began = time.perf_counter()
    state = jax.block_until_ready(learner.init(key))
    ready = time.perf_counter()
    program = jax.jit(train).lower(state, images, labels).compile()
    compiled = time.perf_counter()
    losses = np.asarray(program(state, images, labels)[1])
    rate = steps * len(images) / (time.perf_counter() - compiled)
    flops = 3 * estimate.forward_pass(model, (32, 32, 3), 1).flops * rate / 1e9
    fall = f"{losses[0]:.2f} → {losses[-1]:.2f}"
    timing.row(
        name,
        width or "full",
        f"{model.parameters:,}",
        ready - began,
        compiled - ready,
        rate,
        flops,
        fall,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--models", nargs="+", default=MODELS, help="NAME or NAME:WIDTH")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    batch = jaxaug.data.load("cifar10", dir=options.data_dir, train_size=options.batch).train
    timing.describe_machine("flax")
    timing.header(
        "Model", "Width", "Parameters", "Init, s", "Compile, s", "Images/s", "GFLOP/s", "Loss"
    )
    for spec in options.models:
        name, _, width = spec.partition(":")
        measure(name, int(width) if width else None, batch.images, batch.labels, options.steps)
