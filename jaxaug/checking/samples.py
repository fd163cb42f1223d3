"""Images that need no download."""

import numpy as np
from jaxtyping import UInt8


def photographs(count: int, height: int, width: int | None = None) -> UInt8[np.ndarray, "N H W 3"]:
    """Crops of scikit-learn's two photographs, which are square unless a width is given."""
    from sklearn.datasets import load_sample_images

    rng, photos, width = np.random.default_rng(0), load_sample_images().images, width or height
    corners = rng.integers(0, (427 - height, 640 - width), (count, 2))
    crops = [photos[i % 2][y : y + height, x : x + width] for i, (y, x) in enumerate(corners)]
    return np.stack(crops)
