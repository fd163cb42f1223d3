"""Runs each notebook in a real kernel, at its tiny preset."""

import re

import nbclient
import nbformat
import pytest
from PIL import Image
from support import ROOT

import jaxaug

LAST_WORDS = {
    "ablation": "Sweep ablation_tiny",
    "ohl_cifar10": "Element marginals over time",
    "ops_and_policies": "<PIL.Image.Image",
    "your_images": "digit",
}


@pytest.mark.parametrize("path", sorted((ROOT / "colabs").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_on_one_device_with_public_names_only(path, tmp_path, monkeypatch):
    if path.stem == "your_images":
        pytest.importorskip("torchvision")
        digits = jaxaug.data.load("digits", train_size=150).train
        for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
            (folder := tmp_path / "photos" / f"digit {label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        assert not cell.outputs
        assert set(re.findall(r"(?<![/\w])jaxaug\.(\w+)", cell.source)) <= set(jaxaug.__all__)
        cell.source = cell.source.replace('PRESET = "free"', 'PRESET = "tiny"')
        cell.source = cell.source.replace("/content/photos", str(tmp_path / "photos"))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert LAST_WORDS[path.stem] in str(code[-1].outputs)
