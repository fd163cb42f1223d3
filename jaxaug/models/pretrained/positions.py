"""Resizes a grid of position embeddings as PyTorch's bicubic `interpolate` does."""

import numpy as np
from jaxtyping import Float


def resized(
    grid: Float[np.ndarray, "R C width"], rows: int, columns: int, antialias: bool
) -> Float[np.ndarray, "rows columns width"]:
    """timm resizes with `antialias`, and transformers without."""
    shares = _smoothed if antialias else _sampled
    down, across = shares(grid.shape[0], rows), shares(grid.shape[1], columns)
    return np.einsum("ry,cx,yxw->rcw", down, across, grid, optimize=True).astype(np.float32)


def _sampled(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Each new cell is a mix of the four nearest old ones. Past the edge, the last one repeats."""
    cells = np.arange(-2, old + 2)
    shares = _cubic(_centres(old, new) - cells, -0.75)
    return shares @ np.eye(old)[cells.clip(0, old - 1)]


def _smoothed(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """The kernel widens as the grid shrinks, and is cut off at the edge."""
    shares = _cubic((_centres(old, new) - np.arange(old)) / max(old / new, 1), -0.5)
    return shares / shares.sum(axis=1, keepdims=True)


def _centres(old: int, new: int) -> Float[np.ndarray, "new 1"]:
    """Where each new cell lies, counted in old cells."""
    return (np.arange(new)[:, None] + 0.5) * old / new - 0.5


def _cubic(offset: np.ndarray, slope: float) -> np.ndarray:
    """Keys's kernel, which has this `slope` at a distance of 1."""
    x = np.minimum(np.abs(offset), 2)
    near = (slope + 2) * x**3 - (slope + 3) * x**2 + 1
    return np.where(x <= 1, near, slope * (x - 1) * (x - 2) ** 2)
