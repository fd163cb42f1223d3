"""The notebooks' real install cell, with pip itself, in an environment of Colab's versions.

Only `.ci/colab` runs this file, since it changes the environment. The tests go in order: the
accelerators' are dry runs, and the last one installs.
"""

import json
import shutil
import subprocess
import sys
from importlib import metadata

import nbclient
import nbformat
import pytest
from notebooks import GPU, LAST_WORDS, ROOT, read, stage
from packaging.requirements import Requirement

IMPORTED = "import numpy, PIL.Image, matplotlib.pyplot, google.protobuf"
IN_PLACE = {"numpy", "pillow", "matplotlib", "protobuf", "scipy"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A zip of the repository, as a user uploads it."""
    assert metadata.version("jax") == "0.7.2", "Run this through .ci/colab."
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "jaxaug", folder / "clone" / "jaxaug")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "clone")
    return shutil.make_archive(folder / "jaxaug", "zip", folder / "clone")


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """In a dry run, pip cannot install the tools that build a zip."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.check_call([sys.executable, "-m", "pip", "wheel", "--no-deps", source], cwd=folder)
    return next(folder.glob("*.whl"))


def dry_run(wheel, folder, packages, imports=IMPORTED):
    """What pip would install where `packages` are installed too, and what the cell printed."""
    cell = read("ohl_cifar10", wheel).cells[0].source
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(stage(folder / "site", packages)))
        patch.setenv("PIP_DRY_RUN", "1")
        patch.setenv("PIP_REPORT", str(folder / "report.json"))
        patch.setenv("JAX_PLATFORMS", "cpu")
        command = [sys.executable, "-c", f"{imports}\n{cell}"]
        printed = subprocess.check_output(command, cwd=folder, text=True)
    report = json.loads((folder / "report.json").read_text())
    chosen = (package["metadata"] | package for package in report["install"])
    return {package["name"].replace("_", "-").lower(): package for package in chosen}, printed


@pytest.fixture(scope="module")
def on_gpu(wheel, tmp_path_factory):
    return dry_run(wheel, tmp_path_factory.mktemp("gpu"), GPU)


def test_a_gpu_gets_jaxs_own_plugin_and_keeps_pytorchs_libraries(on_gpu):
    chosen, printed = on_gpu
    parts = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")
    assert len({chosen[name]["version"] for name in parts}) == 1
    assert [name for name in chosen if name.startswith("nvidia")] == ["nvidia-cuda-nvcc-cu12"]
    assert not chosen.keys() & IN_PLACE
    assert "JAX does not see the accelerator" in printed


def test_a_tpu_gets_the_libtpu_that_jax_names(wheel, on_gpu, tmp_path):
    needs = map(Requirement, on_gpu[0]["jax"]["requires_dist"])
    (libtpu,) = (r for r in needs if r.name == "libtpu" and r.marker.evaluate({"extra": "tpu"}))
    assert "0.0.21.1" not in libtpu.specifier  # So pip replaces Colab's.
    # libtpu is staged at that version, so that pip resolves the rest without fetching it.
    staged = {"libtpu": str(libtpu.specifier).strip("=.*"), "pillow": "12.3", "protobuf": "7.35"}
    chosen, _ = dry_run(wheel, tmp_path, staged)
    assert chosen["jax"]["requested_extras"] == ["tpu"]
    assert chosen["jaxlib"]["version"] == chosen["jax"]["version"]
    assert not chosen.keys() & IN_PLACE


def test_pip_gets_past_an_imported_jax(wheel, tmp_path):
    chosen, _ = dry_run(wheel, tmp_path, {}, f"{IMPORTED}, jax")
    assert "jax" in chosen and not chosen.keys() & IN_PLACE


def test_a_notebook_installs_and_trains_without_a_restart(source, tmp_path):
    before = {name: metadata.version(name) for name in IN_PLACE}
    notebook = read("ohl_cifar10", source)
    first = (IMPORTED, notebook.cells[0].source)  # So the install cell runs twice.
    notebook.cells[:0] = map(nbformat.v4.new_code_cell, first)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert LAST_WORDS["ohl_cifar10"] in str(notebook.cells[-1].outputs)
    assert before == {name: metadata.version(name) for name in IN_PLACE}
    subprocess.run([sys.executable, "-m", "pip", "check"], check=True)
