import logging
import os
import tempfile

import jax
import pytest

# Four simulated devices, and a cache that is not the user's.
jax.config.update("jax_num_cpu_devices", 4)
_CACHE = tempfile.TemporaryDirectory(prefix="jaxaug-tests-")
os.environ["JAXAUG_CACHE"] = _CACHE.name


@pytest.fixture
def compilations():
    """The names of the programs that are sent to the compiler during a test, from any cache."""
    names = []

    class Recorder(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Compiling "):
                names.append(record.getMessage().split()[1])

    logger, recorder = logging.getLogger("jax"), Recorder()
    logger.addHandler(recorder)
    with jax.log_compiles():
        yield names
    logger.removeHandler(recorder)
