"""Configs. `ConfigDict` appears only from here upward; the code below takes plain arguments."""

from jaxaug.config.fields import make_config

__all__ = ["make_config"]
