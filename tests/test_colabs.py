"""Runs each notebook in a real kernel, and the install cell against a stand-in for pip.

`.ci/colab` runs the install cell with pip itself, from Colab's versions.
"""

import re
import subprocess
import sys
import types
from pathlib import Path

import nbclient
import packaging.version  # noqa: F401  The install cell imports it while `sys.path` is staged.
import pytest
from notebooks import CUDA_LIBRARIES, GPU, LAST_WORDS, NOTEBOOKS, read, stage
from PIL import Image

import jaxaug

OLD = {"jax": "0.7.2", "flax": "0.11.2", "numpy": "2.1.3", "scipy": "1.16.3"}


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_a_notebook_runs_on_one_device_with_public_names_only(name, tmp_path, monkeypatch):
    if name == "your_images":
        pytest.importorskip("torchvision")
        digits = jaxaug.data.load("digits", train_size=150).train
        for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
            (folder := tmp_path / "photos" / f"digit {label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
    notebook = read(name, tmp_path / "absent")  # jaxaug is installed, so no source is needed.
    for cell in notebook.cells[1:]:
        assert set(re.findall(r"(?<![/\w])jaxaug\.(\w+)", cell.source)) <= set(jaxaug.__all__)
        cell.source = cell.source.replace("/content/photos", str(tmp_path / "photos"))
    assert not any(cell.outputs for cell in notebook.cells)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert LAST_WORDS[name] in str(notebook.cells[-1].outputs)


def test_every_notebook_has_the_same_install_cell():
    assert len({read(name).cells[0].source for name in NOTEBOOKS}) == 1


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_notebook_offers_the_check_after_installing(name, monkeypatch):
    calls, cell = [], read(name).cells[1].source
    monkeypatch.setattr(jaxaug, "check", lambda: calls.append(name))
    for source in (cell, cell.replace("CHECK = False", "CHECK = True")):
        exec(source, {})
    assert calls == [name]


class Runtime:
    """A kernel that has imported NumPy, with a pip that only rewrites the packages' records."""

    def __init__(self, folder, monkeypatch):
        self.site, self.names, self.calls = stage(folder / "site", OLD), {}, []
        self.modules, self.platforms = {"numpy": sys.modules["numpy"]}, ["gpu", "tpu"]
        (folder / "jaxaug").mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr(subprocess, "run", self.pip)

    def pip(self, command, **_):
        pins, *packages = command[command.index("-c") + 1 :]
        kept = dict(line.split("==") for line in Path(pins).read_text().split())
        self.calls.append((packages, kept))
        if "jax" in kept:
            return subprocess.CompletedProcess(command, 1, "", "ERROR: ResolutionImpossible")
        stage(self.site, {"jaxaug": "1", "jax": self.names["JAX"], "flax": self.names["FLAX"]})
        return subprocess.CompletedProcess(command, 0, "", "")

    def devices(self, platform):
        if platform not in self.platforms:
            raise RuntimeError(f"Unknown backend {platform}")

    def install(self, source="jaxaug"):
        cell = read(NOTEBOOKS[0], source).cells[0].source
        own = {"sys": types.SimpleNamespace(modules=self.modules, executable="python")}
        own["jax"] = self

        def load(name, *arguments):
            return own.get(name) or __import__(name, *arguments)

        self.names["__builtins__"] = __builtins__ | {"__import__": load}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(self.site)])
            exec(cell, self.names)


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    return Runtime(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("more", "jax", "cuda"),
    [({}, "jax", {}), (GPU, "jax[cuda12]", CUDA_LIBRARIES), ({"libtpu": "0.0.21"}, "jax[tpu]", {})],
    ids=["cpu", "gpu", "tpu"],
)
def test_jax_is_raised_once_with_its_plugin_and_what_is_in_use_is_kept(
    runtime, more, jax, cuda, tmp_path, capsys
):
    stage(runtime.site, more)
    runtime.install()
    runtime.install()
    ((packages, kept),) = runtime.calls
    # Given by its bare name, the folder would be looked for on PyPI.
    assert [p.split("==")[0] for p in packages] == [str(tmp_path / "jaxaug"), jax, "flax"]
    assert kept == {"numpy": "2.1.3"} | cuda
    assert not capsys.readouterr().out


def test_an_imported_jax_asks_for_a_restart_until_there_is_one(runtime):
    runtime.modules["jax"] = runtime
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"old jax had been imported.*Restart session"):
            runtime.install()
    runtime.names.clear()
    runtime.install()
    assert len(runtime.calls) == 2


@pytest.mark.parametrize("source", ["absent.zip", ""])
def test_a_missing_source_is_named(runtime, source):
    with pytest.raises(RuntimeError, match=r"Upload jaxaug\.zip, or set SOURCE"):
        runtime.install(source)
    assert not runtime.calls


def test_the_record_that_a_build_leaves_in_a_clone_is_not_an_installation(runtime):
    stage(runtime.site, {"jaxaug": "1"})
    runtime.install()
    assert len(runtime.calls) == 1


def test_pips_own_error_is_shown(runtime, monkeypatch):
    failed = subprocess.CompletedProcess([], 1, "", "No space left")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    with pytest.raises(RuntimeError, match="No space left"):
        runtime.install()


@pytest.mark.parametrize(("more", "other"), [(GPU, "tpu"), ({"libtpu": "0.0.21"}, "gpu")])
def test_an_accelerator_that_jax_does_not_see_is_reported(runtime, more, other, capsys):
    stage(runtime.site, more)
    runtime.platforms = [other]
    runtime.install()
    assert "JAX does not see the accelerator" in capsys.readouterr().out
