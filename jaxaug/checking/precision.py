"""Trains the default model on the digits, in this device's default precision and in float32."""

from collections.abc import Iterator

import jax

import jaxaug
from jaxaug.checking.findings import Finding
from jaxaug.config import fields
from jaxaug.training.job import Job

_FIELDS = {"model.width": 16, "data.val_size": 400, "train.batch_size": 64}
_FIELDS |= {"train.epochs": 8, "train.steps_per_round": 128, "runtime.progress": False}
LEAST_ACCURACY = 0.9
MOST_BEHIND = 0.03  # Twelve of the 400 images.


def check() -> Iterator[Finding]:
    usual = _job()
    dtype = str(usual.settings.model.dtype)
    # Otherwise a TPU, and a GPU from Ampere on, would round the operands of float32's products.
    with jax.default_matmul_precision("highest"):
        reference = accuracy(_job(**{"model.dtype": "float32"}))
    yield judged("float32", reference)
    if dtype != "float32":
        yield judged(dtype, accuracy(usual), reference)


def accuracy(job: Job) -> float:
    """On the validation images, after training. It is NaN if training diverged."""
    state = job.search.init()
    for index in range(job.search.rounds):
        state, metrics = job.search.step(state, index)
    return float("nan") if metrics["diverged"] else float(metrics["val_accuracy"])


def judged(dtype: str, reached: float, reference: float = 0) -> Finding:
    least = max(LEAST_ACCURACY, reference - MOST_BEHIND)
    outcome = f"reaches {reached:.1%}" if reached >= 0 else "diverges"
    text = f"{dtype} {outcome} on the digits, and must reach {least:.1%}"
    return Finding("Training", text, right=reached >= least)


def _job(**own: str) -> Job:
    config = jaxaug.make_config("digits", search="none")
    return Job(fields.check(fields.overridden(config, _FIELDS | own)), None)
