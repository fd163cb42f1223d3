"""The default search as pure functions, for a training loop of your own. See docs/own_loop.md."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from jaxaug.devices.replicas import augmenting
from jaxaug.errors import InputError
from jaxaug.ops.sharded import execute_by_shard
from jaxaug.policies.policy import Policy, described
from jaxaug.tuning import rule, words
from jaxaug.tuning.rule import State
from jaxaug.tuning.space import SAMPLE, FactorSpace, Numbers

__all__ = ["FactorSearch", "for_images"]

Images = UInt8[Array, "M H W C"]
Labelled = tuple[Images, Int[Array, " M"]]


def for_images(images: Any, *, exclude: str | Iterable[str] = ()) -> "FactorSearch":
    """The search, with the border and the factors that suit these training images.

    Args:
        images: uint8[N, H, W, C]. A few dozen of them are looked at.
        exclude: Factors or ops to leave out, such as "flip_left_right".

    Example:
        >>> search = jaxaug.factors.for_images(images, exclude="cutout")
        >>> augmented = jaxaug.augment(key, images, search.policy(search.init()))
    """
    _check(images)
    rows = np.linspace(0, len(images) - 1, min(len(images), SAMPLE)).astype(int)
    return FactorSearch(FactorSpace.suited_to(np.asarray(images[rows]), exclude))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FactorSearch:
    """Learns a policy of independent factors from a model's outputs alone.

    Each factor has a strength s. With h the share of its skill that the model loses on held-out
    images at the end of that factor's range, and g the share of its skill that is memorised,

        log s ← log s + rate · (t − h) / (t + 0.03),    t = 0.03 + 0.3 g

    Flips and quarter turns are tested for being symmetries of the data instead. `policy` and
    `update` work under `jax.jit`, and new values compile nothing.

    Example:
        >>> search, labels = jaxaug.factors.for_images(images), jnp.arange(4) % 3
        >>> def predict(batch):
        ...     return batch.mean(axis=(1, 2))
        >>> data = (images, labels)
        >>> state = search.update(search.init(), key, predict, seen=data, held_out=data)
        >>> search.export(state).save("policy.json")
    """

    space: FactorSpace

    def init(self) -> State:
        """No flips, and a narrow range for each other factor."""
        return jax.tree.map(jnp.asarray, rule.init(self.space.searched))

    def policy(self, state: State, progress: ArrayLike = 0.0) -> Policy:
        """The policy to train under. It winds down as `progress`, from 0 to 1, nears the end."""
        return self._policy(self.space.for_training(state, progress, jnp))

    def update(
        self,
        state: State,
        key: PRNGKeyArray,
        predict: Callable[[Images], Float[Array, "M classes"]],
        *,
        seen: Labelled,
        held_out: Labelled,
        progress: ArrayLike = 0.0,
        probes: int = 6,
    ) -> State:
        """Tests the factors on a model, and moves their strengths. Do it 20 times or more in a run.

        Args:
            predict: From uint8 images to the model's logits, in evaluation mode.
            seen: M plain images that the model has trained on, and their labels. Draw them anew,
                in a random order, at every call. About 100 will do.
            held_out: M images that it never trains on, likewise.
            progress: As for `policy`. While the policy winds down, this does nothing.
            probes: The tests on each held-out image. `predict` runs two more times than this.
        """
        _check(seen[0])
        if seen[0].shape != held_out[0].shape:
            raise InputError(
                f"seen and held_out need equally many images of one size, got {seen[0].shape} and "
                f"{held_out[0].shape}."
            )
        count, height, width, _ = seen[0].shape
        factors = rule.to_probe(state, self.space.searched, count, probes, jnp)
        # The plain images go the same way as the probes, so that the model is compiled once.
        passes = jnp.pad(factors, ((2, 0), (0, 0)), constant_values=-1)

        def run(number: Array, logits: Array) -> Array:
            policy = self._policy(self.space.for_probing(state, passes[number]))
            choices = policy.weights.argmax(axis=-1)[:, None]
            plan = policy.plan_for(jax.random.fold_in(key, number), choices, height, width)
            images = jnp.where(number == 0, seen[0], held_out[0])
            return logits.at[number].set(traced(augmenting(execute_by_shard, images, plan)))

        traced = jax.jit(lambda images: predict(images).astype(jnp.float32))
        blank = jnp.zeros((len(passes), *jax.eval_shape(traced, seen[0]).shape))
        learns = jnp.asarray(rule.is_learning(progress))
        logits = jax.lax.fori_loop(0, learns * len(passes), run, blank)
        outputs = rule.Outputs(logits[1], logits[2:], logits[0])
        after = rule.update(state, factors, outputs, (held_out[1], seen[1]), jnp)
        return jax.tree.map(lambda new, old: jnp.where(learns, new, old), after, state)

    def export(self, state: State) -> Policy:
        """The policy that was learned, with round numbers and without the steps that are off."""
        return described(self.space.describe(self.space.for_training(jax.device_get(state))))

    def findings(self, state: State) -> list[str]:
        """What was learned, in plain words."""
        return words.findings(self.space, jax.device_get(state))

    def _policy(self, numbers: Numbers) -> Policy:
        """The chances may have a row for each image."""
        first = self.space.for_training(rule.init(self.space.searched))
        policy = described(self.space.describe(first, keep_unused=True))
        count = sum(row.place != "draw" for row in self.space.rows)
        low, high, chance = (x.astype(jnp.float32) for x in numbers)
        weights = chance[..., count:]
        rest = jnp.maximum(1 - weights.sum(axis=-1, keepdims=True), 0)
        drawn = {"low": low, "high": high} if policy.steps.low.size else {}
        return dataclasses.replace(
            policy,
            weights=jnp.concatenate([weights, rest], axis=-1),
            steps=policy.steps._replace(
                **{k: jnp.append(x[count:], 0)[:, None] for k, x in drawn.items()}
            ),
            factors=policy.factors
            and policy.factors._replace(
                low=low[:count], high=high[:count], probability=chance[..., :count]
            ),
        )


def _check(images: Any) -> None:
    shape, dtype = getattr(images, "shape", ()), getattr(images, "dtype", np.uint8)
    if len(shape) != 4 or shape[-1] not in (1, 3) or 0 in shape or dtype != np.uint8:
        raise InputError(
            f"The search takes uint8[N, H, W, C] images, got {dtype} of shape {shape}."
        )
