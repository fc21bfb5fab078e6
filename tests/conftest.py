import importlib.util
import json
import logging
import os
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from chesseval.cli.main import main
from chesseval.training import world
from tests.support import DEVICE, VAL, as_csv, game_rows, write

if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # for child processes: tests run side by side
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Many tests take the Triton backend as one of their cases, and its interpreter is slow."""
    for item in items:
        if "triton" in item.name:
            item.add_marker("slow")


class Output(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHESSEVAL_CACHE", f"{tmp_path}-cache")
    torch.set_num_threads(1)
    logger = logging.getLogger("chesseval")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(autouse=True)
def _tall_tiles(request, monkeypatch):
    """The interpreter pays for each program, so tables get fewer of them. test_triton.py has the real tiles."""
    is_interpreted = DEVICE == "cpu" and ("triton" in request.node.name or request.path.parent.name == "gpu")
    if is_interpreted and request.path.name != "test_triton.py" and importlib.util.find_spec("triton"):
        from chesseval.backends.cuda import adamw, sums

        monkeypatch.setattr(sums, "_ROUND", sums._ROUND._replace(rows=32))
        monkeypatch.setattr(adamw, "_TILE", 1 << 14)


@pytest.fixture(autouse=True, scope="session")
def _auto_means_the_cpu():
    """Tests expect a CPU's results unless they ask for `device=cuda`, and so do their child processes."""
    with pytest.MonkeyPatch.context() as patch:
        choose = world.choose_device
        patch.setattr(world, "choose_device", lambda name, *rest: choose("cpu" if name == "auto" else name, *rest))
        if DEVICE == "cuda":
            torch.cuda.init()
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        output = Output(*capsys.readouterr())
        assert found == status, output.err
        return output

    return run


@pytest.fixture
def rows():
    return game_rows()


@pytest.fixture
def csv(tmp_path, rows):
    return write(tmp_path / "rows.csv", as_csv(rows))


@pytest.fixture
def train(cli, csv, tmp_path):
    """A tiny run in the folder `name`. Returns its summary, or what it printed if it is meant to fail."""

    def run(name, *overrides, status=0):
        tiny = ["model.hidden=16", "train.steps=12", "train.batch_size=128", "train.dashboard=false", "threads=1"]
        output = cli(
            "train", f"data.train={csv}", "data.holdout=0.1", *tiny, f"run_dir={name}", *overrides, status=status
        )
        return output.err if status else json.loads((tmp_path / name / "summary.json").read_text())

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run folder whose net knows the pieces' values."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    overrides = "model.hidden=32 train.steps=400 train.batch_size=512 train.checkpoint_every=200 optim.lr=0.01"
    overrides += " threads=1 data.holdout_by=position"
    assert main(["train", f"data.train={VAL}", "data.holdout=0.1", f"run_dir={folder}", *overrides.split()]) == 0
    return folder
