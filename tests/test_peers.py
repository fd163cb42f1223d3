"""Agreement with torchvision and timm, and real PyTorch loaders. Needs the `torch` extra."""

import json
import re

import numpy as np
import pytest
from support import python

from jaxaug import policies, spaces
from jaxaug.spec.autoaugment_tables import TABLES

transforms = pytest.importorskip("torchvision.transforms")
timm = pytest.importorskip("timm.data.auto_augment")


def our_name(name):
    name = re.sub("Rel|Increasing|Original", "", name).replace("AutoContrast", "Autocontrast")
    return re.sub("(?<=.)([A-Z])", r"_\1", name).lower()


@pytest.mark.parametrize("dataset", TABLES)
def test_autoaugment_tables_are_torchvisions(dataset):
    theirs = transforms.AutoAugment(transforms.AutoAugmentPolicy(dataset)).policies
    rows = [tuple((our_name(op), p, level or 0) for op, p, level in row) for row in theirs]
    assert list(TABLES[dataset]) == rows


@pytest.mark.parametrize("size", [(32, 32), (224, 331)])
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("autoaugment", lambda size: transforms.AutoAugment()._augmentation_space(10, size)),
        ("randaugment", lambda size: transforms.RandAugment()._augmentation_space(31, size)),
        ("trivialaugment_wide", lambda _: transforms.TrivialAugmentWide()._augmentation_space(31)),
    ],
)
def test_magnitudes_are_torchvisions(name, table, size):
    ours = spaces.get(name).ops
    assert ours.keys() == set(map(our_name, table(size)))
    for op, (magnitudes, signed) in table(size).items():
        scale = ours[our_name(op)]
        assert (scale.sign != "fixed") == signed
        actual = np.array(scale.magnitudes)
        expected = magnitudes.numpy() if magnitudes.ndim else []
        if op.startswith("Translate"):  # torchvision truncates these when it applies them.
            side = size[op == "TranslateX"] if scale.unit == "side_truncated" else 1
            actual, expected = np.floor(actual * side + 1e-3), np.floor(expected + 1e-3)
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=op)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("randaugment_timm", timm._RAND_TRANSFORMS),
        ("randaugment_timm_increasing", timm._RAND_INCREASING_TRANSFORMS),
        ("autoaugment_timm", ["PosterizeOriginal", "Solarize", "Color", "TranslateXRel"]),
    ],
)
def test_magnitudes_are_timms(name, ops, monkeypatch):
    monkeypatch.setattr(timm, "_randomly_negate", lambda value: value)
    ours = spaces.get(name).ops
    assert name.startswith("auto") or ours.keys() == set(map(our_name, ops))
    for op in ops:
        scale, formula = ours[our_name(op)], timm.LEVEL_TO_ARG[op]
        assert len(scale.magnitudes) == (11 if formula else 0)
        levels = [twentieths / 20 for twentieths in range(201)] if formula else []
        expected = [formula(level, {})[0] for level in levels]
        actual = [scale.step(level).magnitude + (scale.sign == "around_one") for level in levels]
        np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=op)


_LOADER = """
import json, sys, zlib
import torch, jaxaug
from PIL import Image
from torchvision import transforms

class Copies(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transforms.Compose([transform, transforms.PILToTensor()])
    def __len__(self):
        return 64
    def __getitem__(self, index):
        return self.transform(Image.radial_gradient("L").crop((90, 80, 130, 120)))

def epochs(seed, path=sys.argv[1], num_workers=4, **options):
    transform = jaxaug.pillow.Transform.load(path, seed)
    loader = torch.utils.data.DataLoader(Copies(transform), 16, num_workers=num_workers, **options)
    batches = []
    for epoch in range(2):
        transform.set_progress(epoch / 2)
        batches += [zlib.crc32(batch.numpy().tobytes()) for batch in loader]
    return batches

def torch_seeded():
    torch.manual_seed(5)
    return epochs(None)

if __name__ == "__main__":
    live = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    runs = [epochs(0), epochs(0), epochs(1), epochs(None), torch_seeded(), torch_seeded()]
    print(json.dumps([*runs, epochs(0, sys.argv[2], **live)]))
    assert "jax" not in sys.modules
"""


@pytest.mark.slow
def test_every_worker_and_epoch_of_a_real_loader_differs_and_a_seed_repeats(tmp_path):
    policy = policies.trivial_augment()
    policy.save(tmp_path / "policy.json")
    policies.schedule([policies.none(), policy]).save(tmp_path / "schedule.json")
    (tmp_path / "loader.py").write_text(_LOADER)
    start = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    paths = (tmp_path / name for name in ("loader.py", "policy.json", "schedule.json"))
    seeded, again, other, unseeded, by_torch, by_torch_again, live = json.loads(
        python(start, *paths)
    )
    assert (seeded, by_torch) == (again, by_torch_again)
    assert len({*seeded, *other, *unseeded, *by_torch}) == 4 * 8
    assert len(set(live[:4])) == 1 and len(set(live)) == 5
