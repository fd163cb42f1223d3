"""Every workaround for the compiler. docs/architecture.md says which trap each is for.

`jaxaug.setup(workarounds=False)`, or `JAXAUG_WORKAROUNDS=0`, turns them all off. That leaves plain
JAX, which gives the same results within rounding, and on a CPU trains many times more slowly.
"""

from jaxaug._xla.arrays import barrier, from_stored, gather, paste, rank, sums_before
from jaxaug._xla.batch_norm import normalize_batch
from jaxaug._xla.convolutions import with_fast_convolutions
from jaxaug._xla.pooling import max_pool

__all__ = [
    "barrier",
    "from_stored",
    "gather",
    "max_pool",
    "normalize_batch",
    "paste",
    "rank",
    "sums_before",
    "with_fast_convolutions",
]
