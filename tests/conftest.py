import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Four simulated devices and a cache that is not the user's, in subprocesses too.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
_CACHE = tempfile.TemporaryDirectory(prefix="jaxaug-tests-")
os.environ["JAXAUG_CACHE"] = _CACHE.name
# Most of the tests' time is compiling. `.ci/run` checks pixels at XLA's default level too.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
# Workers inherit this, and so share their compiled programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_CACHE.name}/programs")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled kernel maps memory, and Linux ends a process that has about 65,000 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        import jax

        jax.clear_caches()


@pytest.fixture(scope="session")
def cifar_folder(tmp_path_factory):
    """CIFAR-10 as cifar10.npz and in its publishers' binary layout."""
    from support import CIFAR_SHEETS

    folder = tmp_path_factory.mktemp("cifar")
    subprocess.run(
        [sys.executable, CIFAR_SHEETS / "unpack_cifar10.py", folder, "--binary"], check=True
    )
    return folder


@pytest.fixture
def compilations():
    """The names of the programs that are sent to the compiler during a test, from any cache."""
    import jax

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
