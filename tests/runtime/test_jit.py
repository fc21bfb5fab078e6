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
