"""RandAugment's grid over N and M (Cubuk et al., arXiv 1909.13719)."""

import itertools
from typing import Annotated

import msgspec
import numpy as np

from jaxaug import policies
from jaxaug.errors import InputError
from jaxaug.schema import Count
from jaxaug.search.children import ChildOptions, Children, ranked
from jaxaug.search.protocol import (
    Metrics,
    Outcome,
    Replicas,
    Reward,
    Search,
)
from jaxaug.search.task import Task

_SOME = msgspec.Meta(min_length=1, max_length=64)


class RandAugment(Search):
    """A round trains a child for each of N cells. The state is the reward of every cell.

    A cell is a number of ops n and one magnitude m for all of them::

        max over (n, m) of  R(child trained under rand_augment(n, m))

    Example:
        >>> config = jaxaug.make_config(data="digits", search="randaugment")
        >>> config.search.child_epochs = 5
    """

    class Options(ChildOptions, frozen=True):
        space: str = "randaugment"
        child_images: Count | None = None  # The paper's point: the best M depends on the size.
        num_ops: int | Annotated[tuple[int, ...], _SOME] = (1, 2, 3)
        magnitudes: float | Annotated[tuple[float, ...], _SOME] = (2, 6, 10, 14)
        num_replicas: Replicas = 8
        reward: Reward = "accuracy"

    def __init__(self, task: Task, options: Options) -> None:
        self._space = options.table()
        axes = (np.unique(axis).tolist() for axis in (options.num_ops, options.magnitudes))
        self._grid = list(itertools.product(*axes))
        try:
            self._stages = [policies.fixed.rand_augment_stage(self._space, *c) for c in self._grid]
        except InputError as error:
            raise InputError(f"search.num_ops and search.magnitudes: {error}") from None
        self.rounds = -(-len(self._grid) // options.num_replicas)
        self._count = -(-len(self._grid) // self.rounds)
        self._children = Children(task, options, self._count, options.reward)
        self.workload = self._children.workload(self.rounds)

    def init(self) -> np.ndarray:
        return np.full(len(self._grid), np.nan, np.float32)

    def step(self, state: np.ndarray, index: int) -> tuple[np.ndarray, Metrics]:
        own, state = slice(index * self._count, (index + 1) * self._count), state.copy()
        state[own], metrics = self._children.score(self._stages[own], self._grid[-1][0])
        num_ops, magnitudes = zip(*self._grid[own], strict=True)
        return state, metrics | {"num_ops": num_ops, "magnitudes": magnitudes}

    def export(self, state: np.ndarray) -> Outcome:
        """Of equally good cells, the mildest is kept."""
        return Outcome(policies.from_spec(self._space.describe(self._stages[ranked(state)[0]])))

    def images_trained(self, rounds: int) -> int:
        return self._children.images_trained(min(rounds * self._count, len(self._grid)))

    @classmethod
    def report(cls, options: Options) -> dict[str, str]:
        return {"parts": "randaugment"}
