"""Ways to estimate the gradient of θ. The paper's own is in `ohl/paper.py`."""
