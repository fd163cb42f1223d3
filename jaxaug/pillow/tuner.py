"""The default search inside a PyTorch loop, or any other. It never imports JAX."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image

from jaxaug import files, schema
from jaxaug.errors import InputError
from jaxaug.pillow.transform import Transform
from jaxaug.pillow.workers import SharedIntegers
from jaxaug.spec import policy_file
from jaxaug.spec.policy import Stage
from jaxaug.tuning import rule, words
from jaxaug.tuning.factors import NAMES
from jaxaug.tuning.space import FactorSpace, Numbers, sample_rows

Labelled = Sequence[tuple[Image.Image, int]]
Predict = Callable[[list[Image.Image]], Any]

_AT_ONCE = 64
_WITHOUT_AN_END = 0.9  # A run that may end at any epoch trains all along as others do this late.
_PARTS = 1000  # A policy's numbers have three decimals, and workers share whole numbers.


class Tuner:
    """Learns an augmentation policy while your own model trains, from its outputs alone.

    Put `transform` among your training transforms, and call `step` after each epoch. The rule is
    that of `jaxaug.factors.FactorSearch`.

    Args:
        seen: The training set without its transforms, as (PIL image, label) pairs.
        held_out: The same, of images that the model never trains on. Never use the test set.
        epochs: How many times `step` will be called. If it is given, the policy winds down over
            the last quarter of training. If not, it is lighter throughout.
        exclude: Factors or ops to leave out, such as "flip_left_right".
        probes: The images that a step passes to `predict`, for each image of `seen`.
        seed: Makes the draws of `transform` repeatable, as for `Transform`.

    Example:
        >>> from PIL import Image
        >>> data = [(Image.fromarray(image), label % 2) for label, image in enumerate(images)]
        >>> tuner = jaxaug.pillow.Tuner(seen=data[:2], held_out=data[2:])
        >>> augmented = tuner.transform(data[0][0])
        >>> tuner.step(lambda batch: np.full((len(batch), 2), 0.5))
        >>> tuner.save("policy.json")
    """

    def __init__(
        self,
        seen: Labelled,
        held_out: Labelled,
        *,
        epochs: int | None = None,
        exclude: str | Iterable[str] = (),
        probes: float = 0.2,
        seed: int | None = None,
    ) -> None:
        for name, own in (("seen", seen), ("held_out", held_out)):
            if not hasattr(own, "__len__") or not len(own):
                raise InputError(f"{name} must be a sequence of (PIL image, label), and not empty.")
            _read(own, 0, 0)
        if seen is held_out:
            raise InputError("held_out must be images that the model does not train on.")
        self._seen, self._held_out, self._seed = seen, held_out, seed or 0
        self._epochs = None if epochs is None else schema.parse(epochs, schema.Count, "epochs")
        passes = schema.parse(probes, schema.Positive, "probes") * len(seen)
        self._sizes = rule.sizes(passes, min(len(seen), len(held_out)))
        sample = (np.asarray(_read(seen, int(row), 128)[0]) for row in sample_rows(len(seen)))
        self._space = FactorSpace.suited_to(sample, exclude)
        self._state, self._steps = rule.init(self._space.searched), 0
        self.transform = _Following(self._space, self._numbers(), seed)
        """Takes what a `Transform` takes. Workers that are running see each new policy."""

    def step(self, predict: Predict) -> None:
        """Tests the factors on the model, and moves the policy.

        Args:
            predict: From a list of PIL images to `probabilities[B, classes]`, as an array or a
                tensor. It applies your evaluation transforms and the model, in evaluation mode.
        """
        if not self._epochs or rule.is_learning((self._steps + 1) / self._epochs):
            self._state = self._updated(predict)
        self._steps += 1
        self.transform.follow(self._numbers())

    def findings(self) -> list[str]:
        """What has been learned, in plain words."""
        return words.findings(self._space, self._state)

    def save(self, path: files.PathLike) -> None:
        """Writes what has been learned as a `policy.json`."""
        policy_file.save(self._space.describe(self._space.for_training(self._state)), path)

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and text, which `torch.save` or `json` can keep beside a checkpoint."""
        state = self._state
        rows = np.stack([state.strength, *state.evidence], axis=1).tolist()
        own = {
            name: row for name, row in zip(NAMES, rows, strict=True) if name in self._space.names
        }
        counts = {"steps": self._steps, "updates": int(state.updates)}
        return {"version": 1, **counts, "gap": float(state.gap), "factors": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from what `state_dict` gave."""
        stored = schema.parse(state, _Stored, "state")
        if stored.factors.keys() != set(self._space.names):
            raise InputError("The state is of a tuner with other factors: give the same exclude.")
        rows = np.array([stored.factors.get(name, (0,) * 5) for name in NAMES], np.float32)
        strength, *sums = rows.T
        gap: Any = np.float32(stored.gap)
        self._state = rule.State(strength, rule.Evidence(*sums), gap, np.int32(stored.updates))  # type: ignore[arg-type]
        self._steps = stored.steps
        self.transform.follow(self._numbers())

    def _numbers(self) -> Numbers:
        """Those for the middle of the coming epoch."""
        progress = (self._steps + 0.5) / self._epochs if self._epochs else _WITHOUT_AN_END
        return self._space.for_training(self._state, progress)

    def _updated(self, predict: Predict) -> rule.State:
        rng, space = np.random.default_rng([abs(self._seed), self._steps]), self._space
        count, side = self._sizes[0], self.transform.side
        (held_out, answers), (seen, labels) = (
            zip(
                *(_read(own, int(row), side) for row in rng.permutation(len(own))[:count]),
                strict=True,
            )
            for own in (self._held_out, self._seen)
        )
        factors = rule.to_probe(self._state, space.searched, *self._sizes, np)

        @functools.cache
        def probe(factor: int) -> Transform:
            spec = space.describe(space.for_probing(self._state, np.array(factor)))
            return Transform(spec, seed=int(rng.integers(1 << 31)))

        images = [*held_out, *seen]
        images += [probe(int(f))(x) for row in factors for f, x in zip(row, held_out, strict=True)]
        batches = (images[start : start + _AT_ONCE] for start in range(0, len(images), _AT_ONCE))
        most = max(answers + labels)
        logits = np.concatenate([_logits(predict, batch, most) for batch in batches])
        logits = logits.reshape(-1, count, logits.shape[1])
        outputs: Any = rule.Outputs(logits[0], logits[2:], logits[1])  # type: ignore[arg-type]
        return rule.update(self._state, factors, outputs, (np.array(answers), np.array(labels)), np)  # type: ignore[arg-type]


class _Stored(schema.Record, frozen=True):
    version: Literal[1]
    steps: schema.Natural
    updates: schema.Natural
    gap: float
    factors: dict[str, tuple[schema.Fraction, float, float, float, float]]


class _Following(Transform):
    """A transform whose numbers another process may change."""

    def __init__(self, space: FactorSpace, numbers: Numbers, seed: int | None) -> None:
        super().__init__(space.describe(numbers, keep_unused=True), seed)
        self._space, self._version = space, 0
        self._shared = SharedIntegers([0] * (1 + 3 * len(space.rows)))
        self._side = SharedIntegers([0])
        self.follow(numbers)

    @property
    def side(self) -> int:
        """The shorter side of the last image that any worker was given, or 0."""
        return self._side.values[0]

    def follow(self, numbers: Numbers) -> None:
        self._shared.values[1:] = np.round(np.ravel(numbers) * _PARTS).astype(int).tolist()
        self._shared.values[0] += 1  # Last, so that a worker that read too early reads again.

    def _stage_for(self, height: int, width: int) -> tuple[Stage, list[float]]:
        self._side.values[0] = min(height, width)
        if self._version != (version := self._shared.values[0]):
            numbers = Numbers(*np.reshape(self._shared.values[1:], (3, -1)) / _PARTS)
            self._adopt(self._space.describe(numbers))
            self._version = version
        return super()._stage_for(height, width)


def _read(data: Labelled, row: int, side: int) -> tuple[Image.Image, int]:
    """An image in a mode that the ops take, shrunk towards `side` if it is much larger."""
    sample: Any = data[row]
    if not (
        isinstance(sample, Sequence) and len(sample) >= 2 and isinstance(sample[0], Image.Image)
    ):
        first = sample[0] if isinstance(sample, Sequence) and sample else sample
        raise InputError(
            f"Tuner takes (PIL image, label) pairs, and found a {type(first).__name__} for the "
            "image: give it the data sets without their transforms."
        )
    image, label = sample[:2]
    try:
        label = schema.parse(operator.index(label), schema.Natural, "label")
    except TypeError:
        raise InputError(f"A label is the number of its class, got {label!r:.60}.") from None
    image = image if image.mode in ("RGB", "L") else image.convert("RGB")
    return image.reduce(max(min(image.size) // side, 1)) if side else image, label


def _logits(predict: Predict, images: list[Image.Image], most_label: int) -> np.ndarray:
    given = predict(images)
    found = np.array(given.tolist() if hasattr(given, "tolist") else given, np.float64)
    if found.ndim != 2 or len(found) != len(images) or found.shape[1] <= max(most_label, 1):
        raise InputError(
            f"predict must give a row for each of {len(images)} images and a column for each "
            f"class, of which there are at least {max(most_label, 1) + 1}; got {found.shape}."
        )
    if not ((found >= 0).all() and np.allclose(found.sum(axis=1), 1, atol=0.05)):
        raise InputError("predict must give finite probabilities that sum to 1: end with softmax.")
    return np.log(np.maximum(found, 1e-30))
