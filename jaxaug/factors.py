"""The default search as pure functions, for a training loop of your own. See docs/own_loop.md."""

import dataclasses
import functools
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
from jaxaug.tuning.space import FactorSpace, Numbers, sample_rows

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
    rows = sample_rows(len(images))
    return FactorSearch(FactorSpace.suited_to(np.asarray(images[rows]), exclude))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FactorSearch:
    """Learns a policy of independent factors from a model's outputs alone.

    Each factor has a strength s. With h the share of its skill that the model loses on held-out
    images at the end of that factor's range, and g the share of its skill that is memorised,

        log s ← log s + rate · (t − h) / (t + 0.03),    t = 0.03 + 0.3 g

    Flips and quarter turns are tested for being symmetries of the data instead. `policy` and
    `update` work with or without `jax.jit`, and new values compile nothing.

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

    @jax.jit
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
        passes = self._passes(state, len(seen[0]), probes)

        def run(number: Any) -> Array:
            return predict(self._probed(state, key, passes, number, (seen[0], held_out[0])))

        if isinstance(passes, jax.core.Tracer):
            logits = _in_a_loop(run, len(passes), rule.is_learning(progress))
        elif rule.is_learning(progress):  # A compiled loop would be compiled again at every call.
            logits = jnp.stack([run(number) for number in range(len(passes))])
        else:
            return state
        if logits.ndim != 3 or logits.shape[1] != len(seen[0]) or logits.shape[2] < 2:
            raise InputError(f"predict must give logits[M, classes], and gave {logits.shape[1:]}.")
        return _updated(state, passes, logits, (held_out[1], seen[1]), progress)

    def export(self, state: State) -> Policy:
        """The policy that was learned, with round numbers and without the steps that are off."""
        return described(self.space.describe(self.space.for_training(jax.device_get(state))))

    def findings(self, state: State) -> list[str]:
        """What was learned, in plain words."""
        return words.findings(self.space, jax.device_get(state))

    @functools.partial(jax.jit, static_argnums=(2, 3))
    def _passes(self, state: State, images: int, probes: int) -> Int[Array, "passes M"]:
        """Each image's factor in each pass. The first two have none, and are of plain images."""
        factors = rule.to_probe(state, self.space.searched, images, probes, jnp)
        return jnp.pad(factors, ((2, 0), (0, 0)), constant_values=-1)

    @jax.jit
    def _probed(
        self,
        state: State,
        key: PRNGKeyArray,
        passes: Array,
        number: Array,
        both: tuple[Images, Images],
    ) -> Images:
        """The images of a pass: the training images in the first, and then the held-out ones."""
        policy = self._policy(self.space.for_probing(state, passes[number]))
        images, choices = jnp.where(number == 0, *both), policy.weights.argmax(axis=-1)[:, None]
        plan = policy.plan_for(jax.random.fold_in(key, number), choices, *images.shape[1:3])
        return augmenting(execute_by_shard, images, plan)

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


def _in_a_loop(run: Callable[[Any], Array], count: int, wanted: Any) -> Array:
    """`run` of each number, stacked, with the model compiled once. It runs only if `wanted`."""
    run = jax.jit(run)
    one = jax.eval_shape(run, jnp.int32(0))
    blank = jnp.zeros((count, *one.shape), one.dtype)
    return jax.lax.fori_loop(0, jnp.int32(wanted) * count, lambda n, x: x.at[n].set(run(n)), blank)


@jax.jit
def _updated(state: State, passes: Array, logits: Array, labels: Any, progress: Array) -> State:
    logits = logits.astype(jnp.float32)
    after = rule.update(
        state, passes[2:], rule.Outputs(logits[1], logits[2:], logits[0]), labels, jnp
    )
    return jax.tree.map(functools.partial(jnp.where, rule.is_learning(progress)), after, state)


def _check(images: Any) -> None:
    shape: tuple[int, ...] = getattr(images, "shape", ())
    dtype = getattr(images, "dtype", np.uint8)
    if len(shape) != 4 or shape[-1] not in (1, 3) or 0 in shape or dtype != np.uint8:
        raise InputError(
            f"The search takes uint8[N, H, W, C] images, got {dtype} of shape {shape}."
        )
