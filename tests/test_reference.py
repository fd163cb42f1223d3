"""Every public name is in the API reference, with an example that runs.

Run as a script, this runs the examples. They register things, so they get a process of their own.
"""

import doctest
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import jaxaug

INDEX = (Path(__file__).parent.parent / "docs/api/index.rst").read_text()
MODULES = [jaxaug, *filter(inspect.ismodule, (getattr(jaxaug, name) for name in jaxaug.__all__))]
PUBLIC = {
    own: f"{module.__name__}.{name}"
    for module in MODULES
    for name in module.__all__
    if inspect.isfunction(own := getattr(module, name)) or inspect.isclass(own)
}
# A whole search shows how these fit together: docs/architecture.md points to two.
PARTS_OF_A_SEARCH = "ChildOptions Children Control Outcome Record RoundRunner Search Task Workload"


def test_every_public_name_has_a_page_and_an_example():
    assert set(re.findall(r"automodule:: (.*)", INDEX)) == {module.__name__ for module in MODULES}
    without = {name for own, name in PUBLIC.items() if ">>> " not in (own.__doc__ or "")}
    assert without == {f"jaxaug.search.{name}" for name in PARTS_OF_A_SEARCH.split()}
    assert [name for own, name in PUBLIC.items() if not own.__doc__] == []


@pytest.mark.slow
def test_the_examples_run_and_print_what_they_say(tmp_path):
    done = subprocess.run([sys.executable, __file__], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert int(done.stdout.split()[-1]) > len(PUBLIC)


if __name__ == "__main__":
    names, runner = {}, doctest.DocTestRunner(verbose=False)
    exec(textwrap.dedent(re.search(r":: python\n(.*?)\n\w", INDEX, re.DOTALL)[1]), names)
    for own in sorted(PUBLIC, key=lambda own: own is not jaxaug.run):
        runner.run(doctest.DocTestParser().get_doctest(own.__doc__, names, PUBLIC[own], None, 0))
    print(runner.tries)
    sys.exit(runner.failures)
