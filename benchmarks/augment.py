"""Times `jaxaug.augment` and the Pillow transform, beside other libraries on a CPU.

taskset -c 0 python benchmarks/augment.py          # one core; needs the `peers` extra
python benchmarks/augment.py --tables accelerator  # on a GPU or TPU
"""

import argparse
import functools
import itertools
import time

import augment_peers
import jax
import numpy as np
import timing
from timing import photographs

import jaxaug
from jaxaug.policies import Policy, Step

RAND_AUGMENT = jaxaug.policies.rand_augment(2, 9)
_TONES = [Step("posterize", 6), Step("autocontrast"), Step("equalize"), Step("sharpness", 1.5)]
FACTORS = jaxaug.policies.from_factors(
    [
        Step("flip_left_right", probability=0.5),
        Step("zoom", (0.8, 1.2)),
        Step("shear_x", (-0.18, 0.18)),
        Step("rotate", (-15, 15)),
        *(Step(f"translate_{axis}", (-0.125, 0.125), "side_truncated") for axis in "xy"),
    ],
    jaxaug.policies.from_choices([*([step] for step in _TONES), *[[]] * len(_TONES)]),
    [
        *(Step(op, (0.6, 1.4), probability=0.5) for op in ("brightness", "contrast", "color")),
        Step("cutout", (0.2, 0.4), "side", probability=0.5),
    ],
)
"""A policy such as the default search finds for photographs."""


def ours(images: np.ndarray, policy: Policy = RAND_AUGMENT) -> augment_peers.Call:
    """Like the peers, it starts from its own array type, and draws anew at every call."""
    batch = jax.device_put(images)
    keys = itertools.cycle(list(jax.random.split(jax.random.key(0), 100)))
    return lambda: jaxaug.augment(next(keys), batch, policy).block_until_ready()


def first_call() -> None:
    timing.header("First call", "Seconds")
    for side in (32, 224):
        call = ours(photographs(100, side))
        start = time.perf_counter()
        call()
        timing.row(f"{side} px", time.perf_counter() - start)


def compare(cases: list[tuple[int, int]]) -> None:
    names = [*augment_peers.PEERS, "jaxaug.pillow", "jaxaug.augment"]
    timing.header("Side", "Batch", *names, "augment ÷ fastest peer")
    transform = jaxaug.pillow.Transform(RAND_AUGMENT, seed=0)
    makers = [*augment_peers.PEERS.values(), functools.partial(augment_peers.on_pillow, transform)]
    for side, batch in cases:
        images = photographs(batch, side)
        work = dict(zip(names, [make(images) for make in (*makers, ours)], strict=True))
        rates = timing.rates(batch, timing.side_by_side(work).values())
        timing.row(side, batch, *rates, rates[-1] / max(rates[:-2]))


def factors() -> None:
    timing.header(
        "Side", "Batch", "torchvision v2", "jaxaug.pillow", "jaxaug.augment", "÷ torchvision"
    )
    transform = jaxaug.pillow.Transform(FACTORS, seed=0)
    for side, batch in [(32, 128), (32, 1024), (64, 256), (224, 128)]:
        images = photographs(batch, side)
        work = {"peer": augment_peers.torchvision_factors(images)}
        work |= {
            "pillow": augment_peers.on_pillow(transform, images),
            "ours": ours(images, FACTORS),
        }
        rates = timing.rates(batch, timing.side_by_side(work).values())
        timing.row(side, batch, *rates, rates[-1] / rates[0])


def each_op() -> None:
    values = {"posterize": 4, "solarize": 128, "solarize_add": 50, "rotate": 20, "hue": 30}
    values |= {"translate_x": 7, "translate_y": 7, "cutout": 16, "elastic": 30, "blur": 1.5}
    timing.header("Op, µs an image", *(f"{s} px {n}" for s in (32, 224) for n in ("Pillow", "JAX")))
    cases = [(op, "nearest") for op in jaxaug.ops.names()]
    for op, sampling in [*cases, ("rotate", "bilinear"), ("rotate", "bicubic")]:
        magnitude = values.get(op, 0.3) if jaxaug.spec.units.QUANTITIES[op] else None
        policy = jaxaug.policies.from_choices([[Step(op, magnitude)]], sampling=sampling)
        cells = []
        for images in (photographs(512, 32), photographs(16, 224)):
            pillow = augment_peers.on_pillow(jaxaug.pillow.Transform(policy, seed=0), images)
            seconds = timing.side_by_side({"a": pillow, "b": ours(images, policy)}, 3, 0.03)
            cells += [1e6 * each / len(images) for each in seconds.values()]
        timing.row(op if sampling == "nearest" else f"{op}, {sampling}", *cells)


def accelerator() -> None:
    timing.header(
        "Side", "Batch", "Images/s, RandAugment", "Images/s, OHL's pairs", "Scratch ÷ batch"
    )
    pairs = jaxaug.policies.ordered_pairs()
    for side, batch in [(32, 256), (32, 4096), (32, 32768), (224, 256), (224, 1024)]:
        images = photographs(batch, side)
        seconds = timing.side_by_side({"a": ours(images), "b": ours(images, pairs)})
        program = jax.jit(jaxaug.augment).lower(jax.random.key(0), images, RAND_AUGMENT).compile()
        scratch = program.memory_analysis().temp_size_in_bytes / images.size
        timing.row(side, batch, *timing.rates(batch, seconds.values()), scratch)


TABLES = {
    "first_call": first_call,
    "sizes": lambda: compare([(32, 1024), (64, 512), (96, 256), (224, 256), (384, 64)]),
    "batches": lambda: compare(
        [(32, 1), (32, 16), (32, 128), (32, 4096), (224, 1), (224, 16), (224, 128)]
    ),
    "factors": factors,
    "ops": each_op,
    "accelerator": accelerator,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:-1])
    tables = parser.parse_args().tables
    timing.describe_machine("pillow", "torchvision", "timm")
    for table in tables:
        TABLES[table]()
