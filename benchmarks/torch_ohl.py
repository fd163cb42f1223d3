"""OHL as a PyTorch user would write it, and PyTorch with no augmentation as a ceiling.

Both are channels-last, use bfloat16 on a GPU, a fused optimiser there, and cuDNN's autotuner.
"""

import copy
import ctypes
import random
import sys
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import jaxaug
from jaxaug.devices import host
from jaxaug.pillow.ops import OPS, Context

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ELEMENTS = jaxaug.spaces.get("ohl").elements()
torch.backends.cudnn.benchmark = True
if sys.platform == "linux":  # Reuse freed memory, as the allocators of PyTorch's tuning guide do.
    M_TRIM_THRESHOLD, M_MMAP_MAX, mallopt = -1, -4, ctypes.CDLL(None).mallopt
    mallopt(M_TRIM_THRESHOLD, -1), mallopt(M_MMAP_MAX, 0)


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def conv_norm(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [conv(inputs, outputs, size, stride), nn.BatchNorm2d(outputs)]


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


class Sum(nn.Module):
    def __init__(self, main: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.main, self.shortcut = nn.Sequential(*main), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x) + self.shortcut(x)


def build(name: str) -> nn.Module:
    """The same layers as jaxaug's model of that name, for 10 classes. ResNet-50 is for 224 px."""
    layers: list[nn.Module]
    if name == "small":
        layers = [nn.PixelUnshuffle(2), *conv_norm(12, 32), relu()]
        for wide in (64, 128):
            layers += [*conv_norm(wide // 2, wide, 3, 2), relu()]
            layers += [Sum([*conv_norm(wide, wide), relu()], [])]
    elif name == "resnet18":
        layers, narrow = [*conv_norm(3, 64), relu()], 64
        for wide in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = wide // narrow
            main = [*conv_norm(narrow, wide, 3, stride), relu(), *conv_norm(wide, wide)]
            layers += [Sum(main, conv_norm(narrow, wide, 1, 2) if stride > 1 else []), relu()]
            narrow = wide
    elif name == "resnet50":
        layers, narrow = [*conv_norm(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)], 64
        for wide in np.repeat([256, 512, 1024, 2048], [3, 4, 6, 3]).tolist():
            stride, inner = 2 if wide == 2 * narrow else 1, wide // 4
            main = [*conv_norm(narrow, inner, 1), relu(), *conv_norm(inner, inner, 3, stride)]
            shortcut = conv_norm(narrow, wide, 1, stride) if wide > narrow else []
            layers += [Sum([*main, relu(), *conv_norm(inner, wide, 1)], shortcut), relu()]
            narrow = wide
    else:
        depth, widen = map(int, name.split("-")[1:])
        layers, narrow = [conv(3, 16)], 16
        for wide in np.repeat([16 * widen, 32 * widen, 64 * widen], (depth - 4) // 6).tolist():
            stride = 2 if wide > max(narrow, 16 * widen) else 1
            activate = [nn.BatchNorm2d(narrow), relu()]
            main = [conv(narrow, wide, 3, stride), nn.BatchNorm2d(wide), relu(), conv(wide, wide)]
            if wide == narrow:
                layers += [Sum(activate + main, [])]
            else:
                layers += [*activate, Sum(main, [conv(narrow, wide, 1, stride)])]
            narrow = wide
        layers += [nn.BatchNorm2d(wide), relu()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(wide, 10))
    return model.to(DEVICE, memory_format=torch.channels_last)


class Trainer:
    def __init__(self, name: str, val: tuple[np.ndarray, np.ndarray], compiled: bool) -> None:
        self.model = build(name)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), 0.05, 0.9, weight_decay=5e-4, nesterov=True, fused=True
        )
        self.val = [torch.from_numpy(array).to(DEVICE) for array in val]
        mode = "reduce-overhead" if DEVICE.type == "cuda" else "default"  # CUDA graphs
        self.loss = torch.compile(self._loss, mode=mode, dynamic=False) if compiled else self._loss
        self.parameters = sum(parameter.numel() for parameter in self.model.parameters())

    def _logits(self, images: torch.Tensor, keep: torch.Tensor | float = 1.0) -> torch.Tensor:
        inputs = ((images.float() - 120) / 64 * keep).permute(0, 3, 1, 2)
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE.type == "cuda"):
            return self.model(inputs)

    def _loss(self, images: torch.Tensor, labels: torch.Tensor, keep: object) -> torch.Tensor:
        return functional.cross_entropy(self._logits(images, keep).float(), labels)

    def step(self, images: torch.Tensor, labels: torch.Tensor, keep: object = 1.0) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        self.loss(images, labels, keep).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 5.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def accuracy(self) -> torch.Tensor:
        self.model.eval()
        size = 1000 if DEVICE.type == "cuda" else 128
        batches = zip(*(tensor.split(size) for tensor in self.val), strict=True)
        correct = sum((self._logits(x).argmax(1) == y).sum() for x, y in batches)
        self.model.train()
        return correct / len(self.val[1])


class Augmented(torch.utils.data.Dataset):
    """Pad-4 crop, flip and the drawn pair, in Pillow. An item is a whole batch of (row, pair)."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.padded, self.labels = np.pad(images, ((0, 0), (4, 4), (4, 4), (0, 0))), labels

    def __getitem__(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        context, results = Context((128, 128, 128), Image.Resampling.NEAREST, random.Random()), []
        for row, pair in draws.tolist():
            y, x = random.randrange(9), random.randrange(9)
            crop = self.padded[row, y : y + 32, x : x + 32]
            image = Image.fromarray(crop[:, ::-1] if random.random() < 0.5 else crop)
            for step in (ELEMENTS[pair // 36], ELEMENTS[pair % 36]):
                value = (step.magnitude or 0) * (32 if step.unit == "side" else 1)
                flipped = step.sign == "random" and random.random() < 0.5
                image = OPS[step.op](image, -value if flipped else value, context)
            results.append(np.asarray(image))
        return np.stack(results), self.labels[draws[:, 0]]


def _cutout(count: int) -> torch.Tensor:
    centres = torch.randint(32, (2, count, 1), device=DEVICE)
    offsets = torch.arange(32, device=DEVICE) - centres + 8
    rows, columns = (offsets >= 0) & (offsets < 16)
    return ~(rows[:, :, None, None] & columns[:, None, :, None])


def baseline_round(
    trainer: Trainer, train: tuple[np.ndarray, np.ndarray], replicas: int, batch: int, steps: int
) -> Callable[[], None]:
    """Replicas in turn, fed by one loader whose workers, one a core, stay alive and run ahead."""
    batches: list[np.ndarray] = []
    loader = torch.utils.data.DataLoader(
        Augmented(*train),
        batch_size=None,
        sampler=batches,
        num_workers=host.cores(),
        persistent_workers=True,
        pin_memory=DEVICE.type == "cuda",
        prefetch_factor=4,
        multiprocessing_context="fork",
    )
    theta = torch.zeros(36 * 36, requires_grad=True)
    adam = torch.optim.Adam([theta], 0.05, (0.5, 0.999))
    parts = (trainer.model, trainer.optimizer)

    def snapshot() -> list[dict]:
        return copy.deepcopy([part.state_dict() for part in parts])

    def load(states: list[dict]) -> None:
        for part, state in zip(parts, copy.deepcopy(states), strict=True):
            part.load_state_dict(state)

    def run() -> None:
        log_p = functional.logsigmoid(theta).log_softmax(0)
        pairs = torch.multinomial(log_p.exp(), replicas * steps * batch, True).view(replicas, -1)
        rows = np.tile(np.random.permutation(len(train[1]))[: steps * batch], replicas)
        batches[:] = np.stack([rows, pairs.numpy().ravel()], 1).reshape(-1, batch, 2)
        start, results, rewards, stream = snapshot(), [], [], iter(loader)
        for _ in range(replicas):
            load(start)
            for _ in range(steps):
                images, labels = (t.to(DEVICE, non_blocking=True) for t in next(stream))
                trainer.step(images, labels, _cutout(batch))
            results.append(snapshot())
            rewards.append(trainer.accuracy())
        reward = torch.stack(rewards).cpu()
        adam.zero_grad()
        (-(reward - reward.mean()) * log_p[pairs].sum(1)).mean().backward()
        adam.step()
        load(results[reward.argmax()])

    return run


def ceiling_round(
    trainer: Trainer, train: tuple[np.ndarray, np.ndarray], replicas: int, batch: int, steps: int
) -> Callable[[], None]:
    """The same steps and validation on data that is on the device, and nothing else."""
    images, labels = (torch.from_numpy(array).to(DEVICE) for array in train)

    def run() -> None:
        for _ in range(replicas):
            for rows in torch.randperm(len(labels), device=DEVICE)[: steps * batch].view(-1, batch):
                trainer.step(images[rows], labels[rows])
            trainer.accuracy().item()

    return run
