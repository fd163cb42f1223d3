"""Policies as plain data: what they say, what levels mean, and the file format.

Nothing here imports JAX. The JAX executor and the Pillow transform both run these descriptions.
"""
