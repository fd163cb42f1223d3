"""Times loading and streaming image folders, beside torchvision's ImageFolder.

    python benchmarks/data.py folder PATH     # PATH/train/CLASS/*.png and PATH/test/CLASS/*.png
    python benchmarks/data.py stream SCRATCH  # writes generated JPEG files into SCRATCH

Both need the `peers` extra. Each figure comes from a new process, after its imports.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxaug.devices import host

BATCH, STEPS = 64, 30


def jaxaug_folder(path: str) -> float:
    from jaxaug import data

    start = time.perf_counter()
    data.load(path)
    return time.perf_counter() - start


def torch_folder(path: str) -> float:
    from torchvision import datasets, transforms

    start = time.perf_counter()
    for split in ("train", "test"):
        list(_loader(datasets.ImageFolder(f"{path}/{split}", transforms.PILToTensor()), 500))
    return time.perf_counter() - start


def jaxaug_stream(path: str) -> tuple[float, float]:
    """Images a second as far as the device, and the process's peak memory in MB."""
    import jax

    from jaxaug import data
    from jaxaug.data.feed import Feed

    train = data.load(path, image_size=224, resized_crop=True, val_size=0, test_size=10).train
    feed = Feed(train, BATCH, jax.device_put, streams=True)
    list(feed.training(0, 0, 1))
    start = time.perf_counter()
    for chunk in feed.training(0, 0, STEPS):
        jax.block_until_ready(chunk)
    rate = BATCH * STEPS / (time.perf_counter() - start)
    for chunk in feed.training(0, 0, len(train) // BATCH if os.environ.get("WHOLE_EPOCH") else 1):
        jax.block_until_ready(chunk)
    # Not getrusage, whose figure starts from the peak of the process that started this one.
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    return rate, int(peak) / 1024


def torch_stream(path: str) -> tuple[float, None]:
    from torchvision import datasets, transforms

    crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.PILToTensor()])
    loader = _loader(datasets.ImageFolder(path, crop), BATCH, shuffle=True, persistent_workers=True)
    list(loader)  # Starts the workers.
    start = time.perf_counter()
    return sum(len(images) for images, _ in loader) / (time.perf_counter() - start), None


def _loader(dataset: Any, batch: int, **options: Any) -> Any:
    import torch

    return torch.utils.data.DataLoader(dataset, batch, num_workers=host.cores(), **options)


def measure(function: Any, path: Path, cache: str, **variables: str) -> Any:
    code = f"import json, data; print(json.dumps(data.{function.__name__}({str(path)!r})))"
    environment = os.environ | {"JAXAUG_CACHE": cache, **variables}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=environment
    )
    return json.loads(output)


def folder(path: Path, repeats: int) -> None:
    rows = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            rows.append(
                [measure(f, path, cache) for f in (torch_folder, jaxaug_folder, jaxaug_folder)]
            )
    timing.header("ImageFolder in a DataLoader, s", "jaxaug, first time", "jaxaug, again")
    timing.row(*map(statistics.median, zip(*rows, strict=True)))


def stream(scratch: Path, repeats: int) -> None:
    """Photographs of ImageNet's usual size, 500×375. The larger folder links to the same files."""
    count = BATCH * STEPS + 10
    for number, crop in enumerate(timing.photographs(count, 375)):
        path = scratch / "few" / str(number % 10) / f"{number}.jpg"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(crop).resize((500, 375)).save(path, quality=90)
            for copy in range(10):
                link = scratch / "many" / path.parent.name / f"{number}-{copy}.jpg"
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(path)
    cache = str(scratch / "cache")
    turns = [
        [measure(f, scratch / "few", cache)[0] for f in (torch_stream, jaxaug_stream)]
        for _ in range(repeats)
    ]
    theirs, ours = np.median(turns, axis=0).tolist()
    timing.header("DataLoader, images/s", "jaxaug", "Ratio")
    timing.row(theirs, ours, ours / theirs)
    timing.header("Files", "Peak MB over an epoch")
    for name, files in (("few", count), ("many", 10 * count)):
        timing.row(files, measure(jaxaug_stream, scratch / name, cache, WHOLE_EPOCH="1")[1])


if __name__ == "__main__":
    import timing  # It imports JAX, which the processes that are timed must do for themselves.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("folder", "stream"))
    parser.add_argument("path", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    timing.describe_machine("pillow", "torchvision", "grain")
    {"folder": folder, "stream": stream}[arguments.table](
        arguments.path.absolute(), arguments.repeats
    )
