"""What the Pillow transform takes besides a bare PIL image, and how it follows PyTorch's seed."""

import collections
import copy
import json
import sys

import numpy as np
import pytest
from PIL import Image
from support import PHOTOS, python

import jaxaug
from jaxaug import policies
from jaxaug.ops import kinds
from jaxaug.pillow import Transform, ops
from jaxaug.policies import Step

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv = pytest.importorskip("torchvision.tv_tensors")

PIXELS = PHOTOS[0][200:224, 200:232].copy()
PICTURE = Image.fromarray(PIXELS)
TURN = Transform(policies.from_choices([[Step("rotate", 20), Step("invert")]]))
INVERT = Transform(policies.from_choices([[Step("invert")]]))
Pair = collections.namedtuple("Pair", "label image")
FORMS = {
    "array": np.array,
    "array, channels first": lambda picture: v2.functional.pil_to_tensor(picture).numpy(),
    "array, channels last": lambda picture: np.atleast_3d(picture),
    "tensor": v2.functional.pil_to_tensor,
    "tensor, as an array is": lambda picture: torch.from_numpy(np.array(picture)),
    "tv_tensor": tv.Image,
}
PLACES = {
    "mask": tv.Mask(torch.zeros(1, 24, 32, dtype=torch.uint8)),
    "boxes": tv.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(24, 32)),
    "plain mask": np.zeros((24, 32), np.uint8),
    "plain boxes": {"targets": torch.ones(2, 4)},
    "listed boxes": [[1, 2, 3, 4]],
    "coco": [{"bbox": [1, 2, 3, 4], "category_id": 1}],
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_pixels_come_back_in_the_form_that_they_came_in(form, mode):
    picture = PICTURE.convert(mode)
    given = form(picture)
    result, label = v2.Compose([TURN])(given, 7)
    assert (type(result), result.dtype, label) == (type(given), given.dtype, 7)
    np.testing.assert_array_equal(result, form(TURN(picture)), strict=True)
    np.testing.assert_array_equal(given, form(picture))
    assert np.asarray(result).flags.writeable


@pytest.mark.parametrize("label", [3, "cat", None, torch.tensor(3), torch.eye(4)[1], [1, 2]])
def test_a_label_passes_through_in_any_structure(label):
    turned = TURN(PICTURE)
    for make in (
        lambda image: (image, label),
        lambda image: [label, image],
        lambda image: Pair(label, image),
        lambda image: {"inputs": collections.OrderedDict(image=image), "label": label},
    ):
        sample = make(PICTURE)
        result = v2.Compose([TURN])(sample)
        assert result == make(turned) and type(result) is type(sample)
        assert sample == make(PICTURE)


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_masks_and_boxes_pass_only_where_no_pixel_moves(place):
    with pytest.raises(jaxaug.InputError, match=r"may move pixels, and sample\[0\]"):
        TURN(place, tv.Image(PICTURE))
    same, image = INVERT(place, PIXELS)
    assert same is place
    np.testing.assert_array_equal(image, 255 - PIXELS)


def test_the_ops_that_move_pixels_are_those_that_move_a_mask_in_jax():
    moving = {name for name in ops.OPS if kinds.REGISTRY[name].moves_pixels}
    assert moving == ops.GEOMETRIC


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((PICTURE, PICTURE.convert("L")), "found 2"),
        (("photo.jpg", 1), "found 0"),
        ((PLACES["mask"],), "found 0"),
        ((torch.zeros(3, 8, 8), 1), "before ToTensor"),
        ((np.stack([PIXELS] * 3),), "one image of 1 or 3 channels"),
        ((np.zeros((8, 8, 4), np.uint8),), "one image of 1 or 3 channels"),
    ],
)
def test_what_is_not_one_image_is_refused(inputs, message):
    with pytest.raises(jaxaug.InputError, match=message):
        TURN(*inputs)


def noisy():
    return Transform(policies.from_choices([[Step("rotate", (0, 90)), Step("cutout", 9)]]))


def views(*transforms):
    return [transform(PICTURE).tobytes() for _ in range(8) for transform in transforms]


def test_seeding_pytorch_again_repeats_every_draw(monkeypatch):
    transform, runs = noisy(), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        runs.append(views(transform))
    assert runs[0] == runs[1] != runs[2]
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        torch.manual_seed(0)
        assert (views(noisy()) == runs[0]) == (rank == "0")


@pytest.mark.parametrize("with_torch", [True, False])
def test_unseeded_transforms_and_their_copies_are_independent(with_torch, monkeypatch):
    torch.manual_seed(0)
    if not with_torch:
        monkeypatch.delitem(sys.modules, "torch")
    used = noisy()
    used(PICTURE)
    assert len(set(views(used, copy.deepcopy(used), copy.copy(used), noisy()))) == 32


_TWO_VIEWS = """
import copy, json, sys
import torch, jaxaug

class Views(torch.utils.data.Dataset):
    def __init__(self):
        first, second = (jaxaug.pillow.Transform.load(sys.argv[1]) for _ in range(2))
        first.draw(8, 8)
        self.transforms = [first, second, copy.deepcopy(first)]
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return [transform.draw(8, 8)[0][1] for transform in self.transforms]

def angles(views, start, persistent):
    torch.manual_seed(0)
    options = {"multiprocessing_context": start, "persistent_workers": persistent}
    loader = torch.utils.data.DataLoader(views, None, num_workers=2, **options)
    return [angle for epoch in range(2) for item in loader for angle in item]

if __name__ == "__main__":
    views, ways = Views(), [("fork", False)] * 2 + [("fork", True), ("spawn", True)]
    print(json.dumps([angles(views, *way) for way in ways]))
"""


def test_views_in_a_loaders_workers_are_independent_and_repeat(tmp_path):
    policies.from_choices([[Step("rotate", (0, 90))]]).save(tmp_path / "policy.json")
    (tmp_path / "views.py").write_text(_TWO_VIEWS)
    start = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    runs = json.loads(python(start, tmp_path / "views.py", tmp_path / "policy.json"))
    assert [len(set(angles)) for angles in runs] == [48] * 4
    assert runs[0] == runs[1] and runs[2] == runs[3]
