"""Reads the notebooks and stages Colab's packages, for the tests of both."""

from pathlib import Path

import nbformat

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path.stem for path in (ROOT / "colabs").glob("*.ipynb"))
LAST_WORDS = {
    "ablation": "Sweep ablation_tiny",
    "extending": "Shares of the draws",
    "ohl_cifar10": "Element marginals over time",
    "ops_and_policies": "<PIL.Image.Image",
    "your_images": "digit",
}
# What Colab's GPU runtime adds, with the CUDA libraries that its February 2026 image had.
CUDA_LIBRARIES = {
    "nvidia-cublas-cu12": "12.8.4.1",
    "nvidia-cuda-cupti-cu12": "12.8.90",
    "nvidia-cuda-nvrtc-cu12": "12.8.93",
    "nvidia-cuda-runtime-cu12": "12.8.90",
    "nvidia-cudnn-cu12": "9.10.2.21",
    "nvidia-cufft-cu12": "11.3.3.83",
    "nvidia-cusolver-cu12": "11.7.3.90",
    "nvidia-cusparse-cu12": "12.5.8.93",
    "nvidia-nccl-cu12": "2.27.5",
    "nvidia-nvjitlink-cu12": "12.8.93",
    "nvidia-nvshmem-cu12": "3.4.5",
}
GPU = CUDA_LIBRARIES | {
    "jax-cuda12-pjrt": "0.7.2",
    "jax-cuda12-plugin": "0.7.2",
    "nvidia-cuda-nvcc-cu12": "12.5.82",
}


def read(name, source="/content/jaxaug.zip"):
    """A notebook's code at its tiny preset, set to install `source`. The first cell does that."""
    notebook = nbformat.read(ROOT / "colabs" / f"{name}.ipynb", 4)
    notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in notebook.cells:
        cell.source = cell.source.replace('PRESET = "free"', 'PRESET = "tiny"')
        cell.source = cell.source.replace("/content/jaxaug.zip", str(source))
    return notebook


def stage(folder, packages):
    """Writes the records by which pip takes `packages` to be installed, without their code."""
    for name, version in packages.items():
        module = name.replace("-", "_")
        (record := folder / f"{module}.dist-info").mkdir(parents=True, exist_ok=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
        (record / "top_level.txt").write_text(module)
    return folder
