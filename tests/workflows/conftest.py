import sys

import pytest

from tests.support import ROOT, program


@pytest.fixture
def engine(tmp_path):
    """Gives the path of `plain_engine`, with or without its command `eval`."""

    def make(has_eval=True):
        lines = [f"#!{sys.executable}", "import runpy", f"PATH = {str(ROOT / 'tests/workflows/plain_engine.py')!r}"]
        return program(
            tmp_path / f"engine{has_eval:d}", "\n".join([*lines, f"runpy.run_path(PATH)['main']({has_eval})"])
        )

    return make
