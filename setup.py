"""Lets tools that call setup.py build jaxaug. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
