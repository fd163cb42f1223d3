"""AutoAugment's controller: an LSTM that makes a sequence of choices, trained by PPO."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.flatten_util
import jax.numpy as jnp
import optax
from flax import linen
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxaug.trees import static

UNITS = 100
INITIAL_RANGE = 0.1
BASELINE_DECAY = 0.95

_CELL: Any = linen.OptimizedLSTMCell(UNITS)


class ControllerState(NamedTuple):
    params: dict[str, Any]
    optimizer: optax.OptState
    baseline: Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Controller:
    """Choice d has `sizes[d]` values, its own softmax, and its own embedding as the next input."""

    rate: float
    entropy_weight: float
    clip: float
    sizes: tuple[int, ...] = static()
    epochs: int = static()

    @jax.jit
    def init(self, key: PRNGKeyArray) -> ControllerState:
        hidden, choices = jnp.zeros(UNITS), (len(self.sizes), max(self.sizes))
        shapes = {
            "cell": jax.eval_shape(_CELL.init, key, (hidden, hidden), hidden),
            "heads": jax.ShapeDtypeStruct((*choices, UNITS), jnp.float32),
            "embeddings": jax.ShapeDtypeStruct((*choices, UNITS), jnp.float32),
        }
        flat, unravel = jax.flatten_util.ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))
        params = unravel(INITIAL_RANGE * jax.random.uniform(key, flat.shape, minval=-1))
        return ControllerState(params, optax.adam(self.rate).init(params), jnp.float32(jnp.nan))

    @functools.partial(jax.jit, static_argnums=3)
    def sample(self, state: ControllerState, key: PRNGKeyArray, count: int) -> Int[Array, "N D"]:
        shape = (len(self.sizes), count, max(self.sizes))
        noise = jax.random.gumbel(key, (math.prod(shape),)).reshape(shape)
        return self._unroll(state.params, noise)[0].T

    @jax.jit
    def update(
        self, state: ControllerState, choices: Int[Array, "N D"], rewards: Float[Array, " N"]
    ) -> tuple[ControllerState, Float[Array, ""]]:
        """PPO's steps on a batch that `sample` gave. Also returns the entropy before them."""
        forced = jnp.where(choices.T[..., None] == jnp.arange(max(self.sizes)), 0, -jnp.inf)
        baseline = jnp.where(jnp.isnan(state.baseline), rewards.mean(), state.baseline)
        advantages = rewards - baseline
        _, before, entropy = self._unroll(state.params, forced)

        def loss(params: Any) -> Array:
            _, now, entropy = self._unroll(params, forced)
            ratio = jnp.exp(now - before)
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            gain = jnp.minimum(ratio * advantages, clipped * advantages)
            return -(gain + self.entropy_weight * entropy).sum(0).mean()

        def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            params, optimizer = carry
            updates, optimizer = optax.adam(self.rate).update(jax.grad(loss)(params), optimizer)
            return optax.apply_updates(params, updates), optimizer

        params, optimizer = jax.lax.fori_loop(0, self.epochs, step, state[:2])
        baseline += (1 - BASELINE_DECAY) * (rewards.mean() - baseline)
        return ControllerState(params, optimizer, baseline), entropy.sum(0).mean()

    def _unroll(self, params: Any, noise: Float[Array, "D N values"]) -> tuple[Array, Array, Array]:
        """Each choice is the largest of its logits plus `noise`: Gumbel to sample, -inf to force.

        Returns the choices, their log-probabilities and their entropies, all of shape [D, N].
        """

        def choose(carry: Any, own: tuple[Array, ...]) -> tuple[Any, tuple[Array, ...]]:
            (memory, previous), (head, embedding, allowed, noise) = carry, own
            memory, output = _CELL.apply(params["cell"], memory, previous)
            log_p = jax.nn.log_softmax(jnp.where(allowed, output @ head.T, -1e9))
            choice = jnp.argmax(log_p + noise, axis=-1)
            chosen = jax.nn.one_hot(choice, len(head))
            entropy = -(jnp.exp(log_p) * log_p).sum(-1)
            return (memory, chosen @ embedding), (choice, (chosen * log_p).sum(-1), entropy)

        allowed = jnp.arange(max(self.sizes)) < jnp.array(self.sizes)[:, None]
        zeros = jnp.zeros((noise.shape[1], UNITS))
        steps = (params["heads"], params["embeddings"], allowed, noise)
        return jax.lax.scan(choose, ((zeros, zeros), zeros), steps)[1]  # type: ignore[return-value]
