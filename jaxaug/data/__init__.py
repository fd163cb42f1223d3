"""Data sets: the named ones, users' files and arrays, and their splits."""

from jaxaug.data.arrays import from_arrays
from jaxaug.data.dataset import Dataset, Split
from jaxaug.data.sources import load, names, register

__all__ = ["Dataset", "Split", "from_arrays", "load", "names", "register"]
