"""`jaxaug.pillow.Tuner` beside four hand-made recipes, in a PyTorch loop with a timm model.

    python benchmarks/small_tasks.py tasks/
    python benchmarks/tuner.py tasks/cifar_2000.npz --epochs 25
    python benchmarks/tuner.py tasks/mnist.npz --epochs 50

The model is `resnet10t`, narrowed for a CPU. A time is of the training, with the tuner's steps.
"""

import argparse
import time
from collections.abc import Callable, Mapping

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms

from jaxaug.pillow import Tuner

Pairs = list[tuple[Image.Image, int]]

ARMS = ("none", "crop_flip", "trivial_augment", "full_recipe", "tuner", "tuner_without_epochs")
TO_INPUT = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.45, 0.25, True)])


class Transformed(torch.utils.data.Dataset):
    def __init__(self, pairs: Pairs, transform: Callable) -> None:
        self.pairs, self.transform = pairs, transform

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        image, label = self.pairs[row]
        return self.transform(image), label


def pairs(arrays: Mapping[str, np.ndarray], split: str) -> Pairs:
    images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"].tolist()
    return [(Image.fromarray(x.squeeze()), y) for x, y in zip(images, labels, strict=True)]


def recipe(arm: str, side: int) -> list[Callable]:
    crop = transforms.RandomCrop(side, side // 8, padding_mode="reflect")
    crop_flip = [crop, transforms.RandomHorizontalFlip()]
    trivial = [transforms.TrivialAugmentWide()]

    def cutout(x: torch.Tensor) -> torch.Tensor:
        top, left = (torch.randint(side, (2,)) - side // 4).tolist()
        x[:, max(top, 0) : top + side // 2, max(left, 0) : left + side // 2] = 0
        return x

    return {
        "none": [TO_INPUT],
        "crop_flip": [*crop_flip, TO_INPUT],
        "trivial_augment": [*trivial, TO_INPUT],
        "full_recipe": [*crop_flip, *trivial, TO_INPUT, cutout],
    }[arm]


def train(
    arm: str, splits: list[Pairs], epochs: int, seed: int
) -> tuple[float, float, Tuner | None]:
    """The accuracy on the last of the splits, the seconds of training, and the tuner if any."""
    torch.manual_seed(seed)
    seen, held_out, scored = splits
    first = seen[0][0]
    shape = {"channels": (32, 48, 64, 96), "stem_width": 16, "in_chans": len(first.getbands())}
    model = timm.create_model("resnet10t", num_classes=10, **shape)
    model = model.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def predict(images: list[Image.Image]) -> torch.Tensor:
        return model.eval()(torch.stack([TO_INPUT(image) for image in images])).softmax(1)

    began = time.perf_counter()
    told = epochs if arm == "tuner" else None
    tuner = Tuner(seen, held_out, epochs=told) if arm.startswith("tuner") else None
    steps = [tuner.transform, TO_INPUT] if tuner else recipe(arm, first.width)
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
    data = Transformed(seen, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(data, 64, shuffle=True, drop_last=True, **workers)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(loader))
    for _ in range(epochs):
        model.train()
        for images, labels in loader:
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if tuner:
            tuner.step(predict)
    seconds = time.perf_counter() - began

    images, labels = zip(*scored, strict=True)
    answers = torch.cat([predict(images[i : i + 250]) for i in range(0, len(images), 250)])
    return np.mean(answers.argmax(1).numpy() == labels), seconds, tuner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    args = parser.parse_args()
    arrays = np.load(args.data)
    splits = [pairs(arrays, split) for split in ("train", "val", "test")]
    for seed in args.seeds:
        for arm in args.arms:
            accuracy, seconds, tuner = train(arm, splits, args.epochs, seed)
            print(f"seed {seed}, {arm}: {accuracy:.2%} in {seconds:.1f} s", flush=True)
            for line in tuner.findings() if tuner else ():
                print(" ", line)


if __name__ == "__main__":
    main()
