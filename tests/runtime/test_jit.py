import sys
from importlib import import_module

import numpy as np

from tests.support import write

KERNEL = """
from chesseval.runtime.jit import kernel

@kernel
def first(pair):
    return pair[0]
"""


def test_a_cache_that_names_a_module_of_an_earlier_version_is_made_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "a_kernel.py", KERNEL)
    old = write(tmp_path / "an_old_module.py", "import collections\nPair = collections.namedtuple('Pair', 'a b')\n")
    assert import_module("a_kernel").first(import_module("an_old_module").Pair(1, 2)) == 1
    old.unlink()
    del sys.modules["a_kernel"], sys.modules["an_old_module"]
    assert import_module("a_kernel").first(np.arange(3, 5)) == 3


def test_two_processes_that_compile_at_once_do_not_share_a_cache_file(tmp_path, monkeypatch):
    """Each process sees an empty index, as it does if the other has not written its own yet."""
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "b_kernel.py", KERNEL)
    for values in (np.arange(3, 5), np.array([0.5])):
        assert import_module("b_kernel").first(values) == values[0]
        del sys.modules["b_kernel"]
        next(tmp_path.rglob("*.nbi")).unlink()
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
