"""airbench's recipe (Jordan, arXiv 2404.00498) in PyTorch, at any width and length.

It is the peer of `time_to_accuracy.py`, and prints its test accuracy. It is channels-last, keeps
the data on the device, crops a whole epoch at once, and uses float16 on a GPU. It never imports
jaxaug, so that its time is all its own.
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HALF = DEVICE.type == "cuda"
BIAS_RATE, HEAD_RATE, DECAY = 0.053 / 0.24, 0.67 / 0.24, 8e-6  # Each for a unit of Muon's rate.
torch.backends.cudnn.benchmark = True


class Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, pools: bool) -> None:
        super().__init__()
        self.conv, self.pools = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), pools
        nn.init.dirac_(self.conv.weight.data[:inputs])
        self.norm = nn.BatchNorm2d(outputs, momentum=0.4)
        self.norm.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return functional.gelu(self.norm(functional.max_pool2d(x, 2) if self.pools else x))


class Net(nn.Module):
    def __init__(self, widths: list[int], sample: Tensor, classes: int) -> None:
        super().__init__()
        patches = functional.unfold(sample.float(), 2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(len(variances), -1, 2, 2)
        self.register_buffer("whitening", torch.cat([filters, -filters]))
        self.bias = nn.Parameter(torch.zeros(2 * len(filters)))
        pairs = zip([len(self.bias), *widths], widths, strict=False)
        self.layers = nn.Sequential(
            *(layer for i, o in pairs for layer in (Layer(i, o, True), Layer(o, o, False)))
        )
        self.head = nn.Parameter(torch.randn(widths[-1], classes))

    def forward(self, x: Tensor, trains_bias: bool = False) -> Tensor:
        with torch.autocast(DEVICE.type, torch.float16, HALF):
            x = functional.conv2d(x, self.whitening, self.bias if trains_bias else self.bias.data)
            x = self.layers(functional.gelu(x))
            x = functional.max_pool2d(x, x.shape[2:]).flatten(1)
        return x.float() @ self.head / len(self.head)


def orthogonal(gradient: Tensor) -> Tensor:
    """Three of Muon's Newton-Schulz steps."""
    x = gradient.flatten(1).to(torch.bfloat16 if HALF else torch.float32)
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        square = x @ x.T
        x = torch.addmm(
            x, torch.addmm(square, square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.view(gradient.shape)


def batches(images: Tensor, labels: Tensor, size: int, pad: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Shifts with a mirrored border, and flips that alternate from epoch to epoch."""
    wide = functional.pad(images, [pad] * 4, "reflect").permute(0, 2, 3, 1).contiguous()
    side = images.shape[2]
    flipped = torch.rand(len(wide), device=DEVICE) < 0.5
    wide[flipped] = wide[flipped].flip(2)
    while True:
        windows = wide.unfold(1, side, 1).unfold(2, side, 1).permute(0, 1, 2, 4, 5, 3)
        order = torch.randperm(len(wide), device=DEVICE)
        for rows in order[: len(wide) // size * size].view(-1, size):
            top, left = torch.randint(2 * pad + 1, (2, size), device=DEVICE)
            yield windows[rows, top, left].permute(0, 3, 1, 2), labels[rows]
        wide = wide.flip(2)


def train(net: Net, images: Tensor, labels: Tensor, options: argparse.Namespace) -> None:
    filters = [p for p in net.parameters() if p.ndim == 4]
    biases = [p for p in net.parameters() if p.ndim == 1 and p.requires_grad]
    groups = [
        {"params": params, "each": each, "weight_decay": DECAY * options.batch / each}
        for params, each in ((biases, BIAS_RATE), ([net.head], HEAD_RATE))
    ]
    sgd = torch.optim.SGD(groups, lr=1.0, momentum=0.85, nesterov=True, fused=True)
    velocities = [torch.zeros_like(p) for p in filters]
    model = torch.compile(net) if options.compiled else net
    steps = max(1, round(options.epochs * (len(images) // options.batch)))
    data = batches(images, labels, options.batch, options.pad)
    for step, (x, y) in zip(range(steps), data, strict=False):
        rate, began = options.rate * (1 - step / steps), time.perf_counter()
        logits = model(x, trains_bias=step < options.bias_share * steps)
        functional.cross_entropy(logits, y, label_smoothing=0.2, reduction="sum").backward()
        for group in sgd.param_groups:
            group["lr"] = rate * group["each"]
        sgd.step()
        with torch.no_grad():
            for kernel, velocity in zip(filters, velocities, strict=True):
                ahead = kernel.grad.add(velocity.mul_(0.6).add_(kernel.grad), alpha=0.6)
                kernel.mul_(math.sqrt(len(kernel)) / kernel.norm())
                kernel.sub_(orthogonal(ahead), alpha=rate)
        net.zero_grad()
    print(f"The last step took {time.perf_counter() - began:.3f} s.", file=sys.stderr)


@torch.no_grad()
def accuracy(net: Net, images: Tensor, labels: Tensor, six_views: bool) -> float:
    def logits(x: Tensor) -> Tensor:
        if not six_views:
            return net(x)
        wide = functional.pad(x, [1] * 4, "reflect")
        views = ((x, 2), (wide[..., 2:, 2:], 1), (wide[..., :-2, :-2], 1))
        return sum(share * (net(view) + net(view.flip(3))) for view, share in views)

    net.eval()
    guesses = torch.cat([logits(x).argmax(1) for x in images.split(2000 if HALF else 100)])
    return (guesses == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--widths", type=int, nargs=3, default=[64, 256, 256])
    parser.add_argument("--epochs", type=float, default=8)
    parser.add_argument("--batch", type=int, default=2000)
    parser.add_argument("--rate", type=float, default=0.24)
    parser.add_argument("--pad", type=int, default=2)
    parser.add_argument(
        "--bias-share", type=float, default=3 / 8, help="of the steps that train it"
    )
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--six-views", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    data = {name: torch.from_numpy(x).to(DEVICE) for name, x in np.load(options.data).items()}
    std, mean = torch.std_mean(data["x_train"][:5000].float(), (0, 1, 2))
    images, tests = (
        ((data[name] - mean) / std).permute(0, 3, 1, 2) for name in ("x_train", "x_test")
    )
    net = Net(options.widths, images[:1000], int(data["y_train"].max()) + 1)
    net.to(DEVICE, memory_format=torch.channels_last)
    train(net, images, data["y_train"].long(), options)
    print(accuracy(net, tests, data["y_test"], options.six_views))


if __name__ == "__main__":
    main()
