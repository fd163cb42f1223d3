"""Optuna's tree-structured Parzen estimator, as a function of the trials so far."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float


class Tpe:
    """Proposes points to maximise. Coordinate d is one of `sizes[d]` values, or 0 to 1 for `None`.

    A proposal depends only on the arguments of `propose`, so a resumed search gets the same ones.
    The study is kept between calls only to save building it again.
    """

    def __init__(self, sizes: Sequence[int | None]) -> None:
        self._sizes = sizes
        self._study: Any = None
        self._told = np.zeros((0, len(sizes) + 1))

    def propose(
        self, points: Float[np.ndarray, "tried D"], values: Float[np.ndarray, " tried"], seed: int
    ) -> Float[np.ndarray, " D"]:
        """A value that is not finite counts as the worst."""
        import optuna

        kinds = optuna.distributions
        space: dict[str, Any] = {
            str(d): kinds.CategoricalDistribution(range(size))
            if size
            else kinds.FloatDistribution(0, 1)
            for d, size in enumerate(self._sizes)
        }
        history = np.column_stack([points, np.where(np.isfinite(values), values, -np.inf)])
        with _quiet(optuna):
            if self._study is None or not np.array_equal(history[: len(self._told)], self._told):
                self._study, self._told = optuna.create_study(direction="maximize"), history[:0]
            for *point, value in history[len(self._told) :].tolist():
                params = {
                    str(d): int(x) if size else x
                    for d, (x, size) in enumerate(zip(point, self._sizes, strict=True))
                }
                self._study.add_trial(
                    optuna.create_trial(params=params, distributions=space, value=value)
                )
            self._told = history
            sampler: Any = optuna.samplers.TPESampler(seed=seed, multivariate=True)
            # Inferring the space from every earlier trial would take longer than proposing.
            sampler.infer_relative_search_space = lambda *_: dict(sorted(space.items()))
            self._study.sampler = sampler
            trial = self._study.ask(space)
            # The sampler ignores a failed trial. This one is added again once it has a value.
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return np.array([trial.params[name] for name in space], np.float64)


@contextlib.contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
