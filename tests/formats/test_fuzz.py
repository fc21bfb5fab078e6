import json
import os

import pytest

from chesseval.formats.registry import FORMATS
from tests.support import finished, python

pytestmark = pytest.mark.slow


def test_fuzzing_with_bounds_checks_finds_nothing(tmp_path):
    out, _ = finished(python("-m", "tests.formats.fuzz", tmp_path, 100, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}))
    totals = json.loads(out)
    assert set(FORMATS) <= set(totals) and all(accepted and refused for accepted, refused in totals.values())
