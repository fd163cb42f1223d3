"""The one switch of the workarounds. It is read when a function is traced."""

import os

import jax

from jaxaug.devices import hardware

_on = os.environ.get("JAXAUG_WORKAROUNDS") != "0"


def is_on() -> bool:
    return _on


def is_on_for_a_cpu() -> bool:
    return _on and not hardware.on_accelerator()


def turn(on: bool) -> None:
    global _on
    if on != _on:
        _on = on
        jax.clear_caches()  # What was traced before has the other forms in it.
