"""When a run's next checkpoint is due."""

import math
import weakref

LEAST_SECONDS = 300.0
"""What a run that is killed may lose, unless its checkpoints are slow to write."""
WAIT_FOR_EACH_SECOND = 125
"""Of saving. So checkpoints take 0.8% of the time at most."""

_under_way: "weakref.WeakSet[Pace]" = weakref.WeakSet()


class Pace:
    """Every `seconds` from the first round on or, if that is `None`, as seldom as is safe.

    Runs that a sweep trains side by side wait for each other's checkpoints, so all of those count.
    """

    def __init__(self, seconds: float | None, now: float) -> None:
        self._seconds, self._cost = seconds, 0.0
        self._saved_at = now if seconds is None else -math.inf
        _under_way.add(self)

    def is_due(self, now: float) -> bool:
        cost = sum(pace._cost for pace in _under_way)
        automatic = max(LEAST_SECONDS, WAIT_FOR_EACH_SECOND * cost)
        return now >= self._saved_at + (automatic if self._seconds is None else self._seconds)

    def saved(self, began: float, ended: float) -> None:
        self._saved_at, self._cost = ended, ended - began

    def close(self) -> None:
        _under_way.discard(self)
