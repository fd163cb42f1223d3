"""Compiles the real programs for GPUs, and lowers them for a TPU, with neither at hand.

`.ci/accelerators` installs the compiler and runs this with one CPU device and with four, which
stand in for as many accelerators.
"""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxaug
from jaxaug.config import fields
from jaxaug.devices import absent
from jaxaug.training.job import Job

COUNT = jax.device_count()
BATCH, SHAPE = 176, (32, 32, 3)
"""No side or number of channels equals this batch, or a share of it. Its probes do not divide."""
USUAL_SCRATCH, MOST_SCRATCH = 20e6, {"factors": 400e6}
"""Bytes for each replica, on all its devices together: about twice what is needed."""
SPACES = ("ohl_extended", "autoaugment_search")
_GPU = """
gpu_device_info {{
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: {threads}
  shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared}
  shared_memory_per_core: {shared} core_count: {cores} fpus_per_core: 64 clock_rate_ghz: 1.4
  l2_cache_size: 4194304 memory_bandwidth: 320000000000 device_memory_size: {memory}
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability {{ major: {major} minor: {minor} }}
}}
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "{name}"
"""
GPUS = {
    "T4": {"major": 7, "minor": 5, "memory": 15 << 30, "cores": 40},
    "A100": {"major": 8, "minor": 0, "memory": 40 << 30, "cores": 108},
}
GPUS["T4"] |= {"threads": 1024, "shared": 65536}
GPUS["A100"] |= {"threads": 2048, "shared": 166912}
DTYPES = {"T4": "f16", "A100": "bf16", "TPU": "bf16"}

# `augment` is compiled with every op, so a round needs only one of each kind.
_OPS = map(jaxaug.spaces.get("autoaugment").ops.get, ("rotate", "equalize", "color"))
jaxaug.spaces.register(jaxaug.spaces.Space("each_kind", _OPS))


def noise(count):
    images = np.random.default_rng(count).integers(0, 256, (count, *SHAPE), np.uint8)
    return images, np.arange(count) % 10


DATA = jaxaug.data.from_arrays(*noise(14 * BATCH), *noise(460), *noise(20))
SEARCHES = [*jaxaug.search.names()]
RUNS = {name: (name, {}) for name in SEARCHES}
# A blur is a convolution in float32, which the checks would take for the model's.
FEW_FACTORS = {"search.exclude": "blur sharpness posterize solarize autocontrast brightness"}
RUNS["factors"] = ("factors", FEW_FACTORS | {"model.name": None})
RUNS["per_image"] = (None, {"search.num_replicas": None})
RUNS["streamed"] = ("factors", FEW_FACTORS | {"runtime.stream": True})
RUNS["ohl"] = ("ohl", {"search.num_replicas": 8})
ALONE = ("none", "factors", "per_image", "streamed")
"""The runs of one replica, which has all the devices."""
CHECKED = {
    1: {
        "T4": [*SEARCHES, "per_image"],
        "A100": [name for name in SEARCHES if name != "factors"],
        "TPU": [*SEARCHES, "per_image"],
    },
    4: {"A100": [*RUNS]},
}[COUNT]


@pytest.fixture(params=[*CHECKED], scope="module")
def programs(request):
    name = request.param
    target = absent.Target(name, "tpu", 16 << 30)
    if gpu := GPUS.get(name):
        described = topologies.get_topology_desc(
            name, "cuda", topology=f"1x1x{COUNT}", target_config=_GPU.format(name=name, **gpu)
        )
        capability = f"{gpu['major']}.{gpu['minor']}"
        target = absent.Target(name, "cuda", gpu["memory"], capability, described.devices)
    with absent.standing_in(target) as lowered:
        yield lowered


@pytest.fixture(scope="module")
def compiler(programs, tmp_path_factory):
    """A GPU's programs share most of their kernels, which are then made once, and made quickly."""
    options = {
        "xla_gpu_autotune_level": 0,
        "xla_gpu_disable_gpuasm_optimizations": True,
        "xla_gpu_enable_llvm_module_compilation_parallelism": True,
        "xla_gpu_kernel_cache_file": str(tmp_path_factory.mktemp("kernels") / "cache"),
    }
    return absent.target().devices and (lambda program: program.compile(options))


def job_of(search, overrides):
    """Two rounds of equal length, which are then the same program."""
    config = jaxaug.make_config(DATA, search=search)
    own = {"train.batch_size": BATCH, "train.epochs": 1, "train.steps_per_round": 7}
    own |= {"model.name": f"{Path(__file__).with_name('nets.py')}:Narrow"}
    small = {"space": "each_kind", "num_replicas": 2, "folds": 2, "magnitudes": (2, 6)}
    own |= {f"search.{name}": x for name, x in small.items() if name in config.search}
    return Job(fields.check(fields.overridden(config, own | overrides)), None)


def scratch_of(compiled):
    size = compiled.memory_analysis().temp_size_in_bytes
    print(f"{size / 1e6:.1f} MB of scratch")
    return size


def sizes(text):
    return {int(size) for size in re.findall(r"\d+", text)}


def convolutions(text):
    """For each of a compiled program's, the sizes of all the axes of its operands and result."""
    shapes = dict(re.findall(r"(%[\w.-]+) = \(?\w+\[([\d,]*)\]", text))
    calls = re.findall(r'(%[\w.-]+) = .* custom-call\((.*?)\).*"__cudnn\$conv', text)
    return [
        sizes(" ".join(shapes[name] for name in [result, *operands.split(", ")]))
        for result, operands in calls
    ]


def assert_divided(lowered, compiled, alone):
    """The four devices are groups of replicas, each of which divides every batch."""
    mesh = re.search(r'<\["replicas"=(\d+)(?:, "batch"=(\d+))?\]>', lowered)
    groups, split = int(mesh[1]), int(mesh[2] or 1)
    assert groups * split == 4 and (split == 4) == alone
    forward = r"convolution.*= \[b, 0, 1, f\]x\[0, 1, i, o\].*\(tensor<(\d+)x"
    batches = set(map(int, re.findall(forward, lowered)))
    shares = {-(-batch // split) for batch in batches}
    assert convolutions(compiled)
    for axes in convolutions(compiled):
        assert axes & shares and not axes & (batches - shares), (axes, batches)
    assert not re.search(r"u8\[.* all-(gather|reduce|to-all)[\w-]*\(", compiled), "Images move."
    held = re.findall(rf"u8\[(?:\d+,)?(\d+),{SHAPE[0]},{SHAPE[1]},3\]", compiled)
    assert held and not set(map(int, held)) & (batches - shares), "A device has a whole batch."


@pytest.mark.parametrize("run", RUNS)
def test_a_round(programs, compiler, run):
    """The first and the last, as a search may have stages."""
    if run not in CHECKED[(target := absent.target()).device_kind]:
        pytest.skip("It is checked for other devices.")
    programs.clear()
    search = job_of(*RUNS[run]).search
    state, most = search.init(), MOST_SCRATCH.get(run, USUAL_SCRATCH) * search.workload.replicas
    for index in (0, search.rounds - 1):
        state, _ = search.step(state, index)

    assert programs, "Call a round through RoundRunner.run, or devices.absent.program."
    for text, program in {program.as_text(): program for program in programs}.items():
        types = re.findall(r"stablehlo.convolution.*x(\w+)>$", text, re.MULTILINE)
        assert set(types) == {DTYPES[target.device_kind]}
        assert "stablehlo.case" not in text, "A form that is meant for a CPU was traced."
        if compiler:
            compiled = compiler(program)
            assert scratch_of(compiled) < most / COUNT
            if COUNT == 4:
                assert_divided(text, compiled.as_text(), run in ALONE)


def test_augment(programs, compiler):
    """With every op, at ImageNet's size."""
    programs.clear()
    steps = [scale.at(0.5) for name in SPACES for scale in jaxaug.spaces.get(name).scales]
    policy = jaxaug.policies.from_choices([[step] for step in steps], draws=2)
    rows = NamedSharding(Mesh(jax.devices(), "batch"), PartitionSpec("batch"))
    images = jax.device_put(np.zeros((64, 224, 224, 3), np.uint8), rows)
    augmented = absent.program(jaxaug.augment)(jax.random.key(0), images, policy)

    assert augmented.shape == images.shape and "stablehlo.case" not in programs[0].as_text()
    if compiler:
        compiled = compiler(programs[0])
        assert scratch_of(compiled) < 3 * images.nbytes / COUNT
        assert " all-" not in compiled.as_text()
