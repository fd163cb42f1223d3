"""A policy as a transform that runs on Pillow, for PyTorch and timm loaders."""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import Any

from PIL import Image

from jaxaug import files
from jaxaug.errors import InputError
from jaxaug.pillow import samples
from jaxaug.pillow.ops import GEOMETRIC, OPS, Context, merged_warp
from jaxaug.pillow.workers import SharedIntegers, Streams
from jaxaug.spec import policy_file, units
from jaxaug.spec.policy import PolicySpec, Stage, Step, luma, rgb, signed
from jaxaug.spec.units import WARP

UserOp = Callable[[Image.Image, float], Image.Image]
_USER_OPS: dict[str, UserOp] = {}


def register(name: str, function: UserOp) -> None:
    """Gives an op of your own its Pillow form, `function(image, value)`.

    Example:
        >>> from PIL import ImageEnhance
        >>> def dim(image, value):
        ...     return ImageEnhance.Brightness(image).enhance(value)
        >>> jaxaug.pillow.register("dim", dim)
    """
    if name in OPS:
        raise InputError(f"The op {name!r} is built in; give yours another name.")
    _USER_OPS[name] = function


class Transform:
    """Applies a policy to a PIL image, uint8 tensor or uint8 array, with a new draw at every call.

    In a loader the draws differ in each worker, each epoch and each distributed rank.

    Args:
        policy: A policy or schedule of `jaxaug.policies`, or its description.
        seed: Makes the draws repeatable. Without one, they follow PyTorch's seed if PyTorch is
            imported, and are different every time if not.

    Example:
        >>> transform = jaxaug.pillow.Transform(jaxaug.policies.trivial_augment(), seed=0)
        >>> transform(images[0]).shape
        (32, 32, 3)
    """

    def __init__(self, policy: Any, seed: int | None = None) -> None:
        self.spec: PolicySpec = policy if isinstance(policy, PolicySpec) else policy.to_spec()
        self.spec.require_ops(OPS.keys() | _USER_OPS.keys(), "jaxaug.pillow.register")
        self.seed = seed
        used = {step.op for _, step in self.spec.steps()}
        self._user_ops = {name: op for name, op in _USER_OPS.items() if name in used}
        self._pairs_images = "sample_pairing" in used
        warps = any(stage.warp for stage in self.spec.stages)
        self._may_move_pixels = bool(warps or used & GEOMETRIC or self._user_ops)
        self._adopt(self.spec)
        self._resample = Image.Resampling[self.spec.sampling.upper()]
        self._fills = {"RGB": rgb(self.spec.fill), "L": luma(*rgb(self.spec.fill))}
        self._stage = SharedIntegers([0 if len(self._edges) == 1 else -1])
        self._streams = Streams(seed)
        self._previous: Image.Image | None = None

    @classmethod
    def load(cls, path: files.PathLike, seed: int | None = None) -> "Transform":
        """Reads a `policy.json`."""
        spec = policy_file.load(path)
        try:
            return cls(spec, seed)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def set_progress(self, progress: float) -> None:
        """Tells a schedule how much of training is done, from 0 to 1. Live workers see it too."""
        ends = [stage.until for stage in self.spec.stages[:-1]]
        self._stage.values[0] = bisect.bisect_right(ends, progress)

    def draw(self, height: int, width: int) -> list[tuple[str, float]]:
        """Draws the ops for one image, each with its value in natural units.

        The parts of a policy's one warp come first, under names such as "warp.zoom".
        """
        stage, edges = self._stage_for(height, width)
        self._streams.next_image()
        uniform = self._streams.rng.random
        plan = [(WARP + op, value) for op, value in self._taken(stage.warp, height, width)]
        for _ in range(stage.draws):
            choice = stage.choices[bisect.bisect(edges, uniform() * edges[-1], 0, len(edges) - 1)]
            plan += self._taken(choice.steps, height, width)
        return plan + self._taken(stage.then, height, width)

    def _adopt(self, spec: PolicySpec) -> None:
        self.spec = spec
        self._edges = [
            list(itertools.accumulate(choice.weight for choice in stage.choices))
            for stage in spec.stages
        ]

    def _stage_for(self, height: int, width: int) -> tuple[Stage, list[float]]:
        """The stage in force, and its choices' cumulative weights."""
        index = self._stage.values[0]
        if index < 0:
            raise InputError("This policy is a schedule: call set_progress(epoch / epochs) first.")
        return self.spec.stages[index], self._edges[index]

    def _taken(self, steps: tuple[Step, ...], height: int, width: int) -> list[tuple[str, float]]:
        plan, uniform = [], self._streams.rng.random
        for step in steps:
            if uniform() >= step.probability:
                continue
            low, high = step.bounds
            magnitude = low + (high - low) * uniform()
            if step.unit in units.LENGTH_UNITS[1:]:
                magnitude *= units.side_length(step.op, height, width)
            if step.unit == "side_truncated":
                magnitude = int(magnitude + math.copysign(units.TRUNCATION_SLACK, magnitude))
            plan.append((step.op, signed(magnitude, step.sign, uniform() < 0.5)))
        return plan

    def __call__(self, *inputs: Any) -> Any:
        """Augments the one image in `inputs`, which come back in the same structure and types.

        Labels pass through. Masks and boxes are refused if the policy may move pixels.
        """
        sample = inputs[0] if len(inputs) == 1 else inputs
        if isinstance(sample, Image.Image):
            return self._augment(sample)
        path, image = samples.find_image(sample, self._may_move_pixels)
        return samples.replaced(sample, path, samples.through_pillow(self._augment, image))

    def _augment(self, image: Image.Image) -> Image.Image:
        if image.mode not in self._fills:
            raise InputError(f'Transform takes RGB or L images, got {image.mode}: convert("RGB").')
        return self.apply(image, self.draw(image.height, image.width))

    def apply(self, image: Image.Image, plan: list[tuple[str, float]]) -> Image.Image:
        """Runs what `draw` gave on an RGB or L image."""
        context = Context(
            self._fills[image.mode], self._resample, self._streams.rng, self._previous
        )
        if self._pairs_images:
            self._previous = image.copy()
        parts = [(op.removeprefix(WARP), value) for op, value in plan if op.startswith(WARP)]
        if parts:
            image = merged_warp(image, parts, context, self.spec.border == "reflect")
        for op, value in plan[len(parts) :]:
            own = self._user_ops.get(op)
            image = own(image, value) if own else OPS[op](image, value, context)
        return image

    def __repr__(self) -> str:
        return f"Transform(space={self.spec.space!r}, seed={self.seed})"
