"""Runs the parts of `jaxaug check`, and prints what each finds as soon as it is known."""

import time
from collections.abc import Iterator

from jaxaug import process
from jaxaug.checking import machine, pixels, precision, speed
from jaxaug.checking.findings import Finding, despite_errors
from jaxaug.devices import choosing


def _choices() -> Iterator[Finding]:
    for question, choice in choosing.choices().items():
        yield Finding("Chosen", f"{choice}, as the {question}")


PARTS = {
    "Devices": machine.describe,
    "Ops": pixels.check,
    "Training": precision.check,
    "Speed": speed.check,
    "Chosen": _choices,
}


def check() -> bool:
    """Prints whether this device computes rightly, and how fast. It downloads nothing.

    Like `jaxaug.run`, it calls `jaxaug.setup` unless you have.

    Returns:
        Whether all is right. A slow device is not wrong.

    Example:
        >>> all_is_right = jaxaug.check()  # doctest: +SKIP
    """
    process.before_training(compilation_cache=True)
    began, wrong = time.monotonic(), 0
    for subject, part in PARTS.items():
        for finding in despite_errors(subject, part):
            print(finding, flush=True)
            wrong += finding.right is False
    verdict = f"{wrong} check(s) went WRONG" if wrong else "All is right"
    print(f"{verdict}. This took {time.monotonic() - began:.0f} s.")
    return not wrong
