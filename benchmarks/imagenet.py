"""Runs rounds of OHL's ImageNet config at a small batch on generated JPEGs, and watches memory.

python benchmarks/imagenet.py
"""

import tempfile
import time
from pathlib import Path

import jax
import psutil
import timing
from PIL import Image

from jaxaug.config import fields
from jaxaug.training.job import Job

SMALL = {"train.batch_size": 4, "train.steps_per_round": 2, "data.val_size": 4}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for number, pixels in enumerate(timing.photographs(1000, 256)):
            path = Path(
                folder, "train" if number > 40 else "val", f"n{number % 4}", f"{number}.JPEG"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
        config = fields.from_file(Path(__file__).parent.parent / "configs/imagenet_ohl.py")
        search = Job(
            fields.check(fields.overridden(config, SMALL | {"data.dir": folder})), None
        ).search
        timing.describe_machine("flax")
        timing.header("Round", "Seconds", "Training loss", "Resident memory, GB")
        state = search.init()
        for index in range(20):
            began = time.perf_counter()
            state, metrics = jax.block_until_ready(search.step(state, index))
            resident = psutil.Process().memory_info().rss / 1e9
            timing.row(
                index + 1, time.perf_counter() - began, float(metrics["train_loss"]), resident
            )
