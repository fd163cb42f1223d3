"""The default search, apart from any framework: its factors, its rule, and what it says of them.

Nothing here imports JAX. `jaxaug.factors` and `jaxaug.pillow.Tuner` both run this code, the one
on JAX's arrays and the other on NumPy's. docs/default_search.md explains the method.
"""
