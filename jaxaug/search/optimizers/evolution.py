"""Population-based training's exploit and explore, on whole-number genes."""

import numpy as np
from jaxtyping import Float, Int

REDRAW = 0.2
MOST_MOVE = 3


def exploit(
    rng: np.random.RandomState, rewards: Float[np.ndarray, " N"], share: float
) -> Int[np.ndarray, " N"]:
    """Each member's parent: one of the best `share` for the worst `share`, else itself.

    Ties are broken at random. A member whose reward is not finite is always replaced.
    """
    fit = np.isfinite(rewards)
    order = np.lexsort((rng.permutation(len(rewards)), -np.where(fit, rewards, -np.inf)))
    count = max(1, int(share * len(rewards)))
    best, worst = order[: min(count, max(fit.sum(), 1))], order[-max(count, (~fit).sum()) :]
    parents = np.arange(len(rewards))
    parents[worst] = rng.choice(best, len(worst))
    return parents


def explore(
    rng: np.random.RandomState, genes: Int[np.ndarray, "*shape"], sizes: Int[np.ndarray, "..."]
) -> Int[np.ndarray, "*shape"]:
    """Each gene, from 0 to its size less 1, is drawn again or moved by 0 to 3 either way."""
    moves = rng.randint(MOST_MOVE + 1, size=genes.shape) * rng.choice([-1, 1], genes.shape)
    redrawn = rng.randint(np.broadcast_to(sizes, genes.shape))
    return np.where(rng.random(genes.shape) < REDRAW, redrawn, np.clip(genes + moves, 0, sizes - 1))


def next_generation(
    rng: np.random.RandomState,
    genes: Int[np.ndarray, "N *shape"],
    rewards: Float[np.ndarray, " N"],
    sizes: Int[np.ndarray, "..."],
    share: float,
) -> tuple[Int[np.ndarray, " N"], Int[np.ndarray, "N *shape"]]:
    """The parents, and the genes: those who took another's place explore from its genes."""
    parents = exploit(rng, rewards, share)
    replaced, genes = parents != np.arange(len(parents)), genes[parents]
    genes[replaced] = explore(rng, genes[replaced], sizes)
    return parents, genes
