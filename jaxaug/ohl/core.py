"""`init`, `policy` and `update`: what every estimator shares."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxaug import policies
from jaxaug.ohl.distribution import Distribution, Theta
from jaxaug.ohl.estimators.base import Estimator
from jaxaug.trees import static

MOVING_DECAY = 0.9


class State(NamedTuple):
    """All that changes as θ is learned. It is a pytree of arrays.

    Example:
        >>> jaxaug.ohl.reinforce().init().theta.shape
        (36, 36)
    """

    theta: Theta
    optimizer: optax.OptState
    average_reward: Float[Array, ""]
    """A moving average of the rounds' mean rewards. It is NaN before the first."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """How θ becomes a policy, and how rewards move it. `jaxaug.ohl.reinforce` and its kin make one.

    It is a pytree, so a compiled function may close over it or take it as an argument. Its two
    numbers are values: changing them with `dataclasses.replace` compiles nothing.

    Attributes:
        kl_weight: β, the weight of a pull toward the prior.
        scale: Multiplies the optimiser's steps. With `optax.adam(1.0)`, it is η_θ.

    Example:
        >>> ohl = jaxaug.ohl.reinforce()
        >>> state = ohl.init()
        >>> round(float(ohl.describe(state)["entropy"]), 2)  # Of 1,296 equally likely pairs.
        7.17
    """

    distribution: Distribution
    kl_weight: float
    scale: float
    estimator: Estimator = static()
    optimizer: optax.GradientTransformation = static()
    version: Any = static(None)
    """Anything that, when it changes, should have the rule traced again."""

    def init(self) -> State:
        """θ = 0, which stands for the prior."""
        theta = jax.tree.map(jnp.asarray, self.distribution.zeros())
        return State(theta, self.optimizer.init(theta), jnp.float32(jnp.nan))

    @jax.jit
    def policy(self, state: State) -> policies.Policy:
        """p_θ, for `jaxaug.ohl.augment`. Outside compiled code, `.save(path)` stores it."""
        return self.distribution.policy(state.theta)

    @functools.partial(jax.jit, static_argnums=3)
    def explore(self, state: State, key: PRNGKeyArray, count: int) -> tuple[Any, Any]:
        """What `count` replicas should train under, and the evidence for `update` if it is known.

        Only an estimator that gives each replica its own policy needs this. Replica n's is `[n]`.
        """
        return self.estimator.explore(self.distribution, state.theta, key, count)

    def update(
        self,
        state: State,
        evidence: Any,
        rewards: ArrayLike | None = None,
        *,
        axis_name: Any = None,
    ) -> State:
        """One step of θ, up the gradient of the reward less β · KL(p_θ ‖ prior).

        Args:
            evidence: `counts[N, K]`, the sum of what `augment` counted for each of N replicas.
                Other estimators say what they take.
            rewards: `[N]`; higher is better. A replica with NaN is left out.
            axis_name: Inside `vmap` or `shard_map`, the axis of the replicas. Each then passes its
                own evidence and reward, without the axis N, and all get the same new state.
        """
        if rewards is None and self.estimator.compares_replicas:
            raise TypeError("This estimator compares replicas, so update() needs their rewards.")
        rewards = jnp.asarray(0 if rewards is None else rewards, jnp.float32)
        if axis_name is not None:
            evidence, rewards = jax.tree.map(lambda x: _gathered(x, axis_name), (evidence, rewards))
        rewards = jnp.atleast_1d(rewards)

        mean, average = rewards.mean(where=jnp.isfinite(rewards)), state.average_reward
        average = jnp.where(jnp.isnan(average), mean, average)
        state = state._replace(average_reward=average)
        ascent = self.estimator.gradient(self.distribution, state, evidence, rewards)
        pull = jax.grad(self.distribution.divergence)(state.theta)
        descent = jax.tree.map(jnp.negative, optax.tree.add_scale(ascent, -self.kl_weight, pull))
        step, optimizer = self.optimizer.update(descent, state.optimizer, state.theta)
        average += (1 - MOVING_DECAY) * jnp.nan_to_num(mean - average)
        return State(optax.tree.add_scale(state.theta, self.scale, step), optimizer, average)

    def describe(self, state: State) -> dict[str, Array]:
        """p_θ's `entropy` in nats, and its `marginals`: each element's chance of being first."""
        p = self.policy(state).weights
        marginals = p.reshape(len(self.distribution.op_of), -1).sum(axis=1)
        return {"entropy": jax.scipy.special.entr(p).sum(), "marginals": marginals}


def augment(
    key: PRNGKeyArray, images: ArrayLike, policy: policies.Policy
) -> tuple[Array, Int[Array, " K"]]:
    """`jaxaug.augment`, which also counts how often each of the policy's K choices was drawn.

    Example:
        >>> ohl = jaxaug.ohl.reinforce()
        >>> state = ohl.init()
        >>> augmented, counts = jaxaug.ohl.augment(key, images, ohl.policy(state))
        >>> counts.shape, int(counts.sum())
        ((1296,), 4)
    """
    augmented = policies.augment(key, images, policy)
    return augmented, _counts(key, policy, math.prod(augmented.shape[:-3]))


@functools.partial(jax.jit, static_argnums=2)
def _counts(key: PRNGKeyArray, policy: policies.Policy, images: int) -> Int[Array, " K"]:
    _, choices = policy.sample(key, images, 1, 1)  # The same key makes the same choices.
    in_use = jnp.broadcast_to(jnp.arange(policy.max_draws) < policy.draws, choices.shape)
    return jnp.zeros(len(policy.weights), jnp.int32).at[choices].add(in_use)


def _gathered(own: Array, axis_name: Any) -> Array:
    """As `all_gather`, but `shard_map` knows that the result is the same everywhere."""
    places = jnp.arange(jax.lax.axis_size(axis_name)).reshape(-1, *[1] * jnp.ndim(own))
    return jax.lax.psum(jnp.where(places == jax.lax.axis_index(axis_name), own, 0), axis_name)
