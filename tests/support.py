"""Positions made by python-chess, which the product is compared with, and small nets."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import chess
import numpy as np
import polars as pl
import pytest
import torch

from chesseval.board.fen import from_fens
from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.config.checks import build
from chesseval.config.data import Reading, as_sources
from chesseval.config.model import ModelConfig
from chesseval.config.presets import presets
from chesseval.data.corpus import Corpus
from chesseval.features.table import FeatureTable
from chesseval.model.architecture import Architecture
from chesseval.model.initial import initial_weights
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.play.engine_process import find_program

ROOT = Path(__file__).parent.parent
VAL = ROOT / "data" / "val" / "part-00000.csv.zst"
KING_BUCKETS = [0, 1, 2, 3] * 2 + [4] * 8 + [5] * 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # without a GPU, Triton's kernels run in its interpreter
WITH_GPU = dict(os.environ)  # for a child process that is to see it
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
MODELS = {
    "simple": {"hidden": 100},
    "single": {"hidden": 40, "activation": "crelu", "perspectives": False},
    "buckets": {"hidden": 64, "mirror": True, "king_buckets": KING_BUCKETS, "output_buckets": 8},
    "relu": {"hidden": 7, "activation": "relu", "king_buckets": KING_BUCKETS, "factoriser": False, "qat": False},
    "pairwise": {"hidden": 70, "activation": "pairwise", "output_buckets": 3},
    "multilayer": {"hidden": 70, "activation": "pairwise", "dense": [20, 24], "output_buckets": 3, "mirror": True},
    "dense_crelu": {"hidden": 24, "activation": "crelu", "dense": [8, 8]},
    "stockfish15": presets("model")["stockfish15"] | {"hidden": 32},
    "threats": presets("model")["threats"] | {"hidden": 20},
}


class OwnHalf:
    """Only the pieces on the side's own half of the board."""

    size = 384

    def index(self, king, piece, square):
        return 32 * piece + square if square < 32 else -1


def architecture_of(values, custom=None):
    return Architecture.of(build(ModelConfig, values), custom and FeatureTable.of(custom))


class Row(NamedTuple):
    fen: str
    cp: int  # for White
    result: float
    move: chess.Move
    board: chess.Board
    game: int


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not beside the checkout")
    return path


def stockfish():
    return find_program("stockfish") or pytest.skip("Stockfish is not installed")


def material(board):
    values = dict(zip(chess.PIECE_TYPES, (100, 300, 300, 500, 900, 0), strict=True))
    return sum(values[piece.piece_type] * (1 if piece.color else -1) for piece in board.piece_map().values())


@cache
def game_rows(games=12, chess960=False):
    """Random games that favour the rare moves. Each score is the material, give or take a little."""
    rng, rows = random.Random(games), []
    for game in range(games):
        board = chess.Board.from_chess960_pos(rng.randrange(960)) if chess960 else chess.Board()
        played = []
        while board.ply() < 110 and (moves := list(board.legal_moves)):
            rare = [move for move in moves if board.is_castling(move) or board.is_en_passant(move) or move.promotion]
            kings_stay = [
                move for move in moves if board.piece_type_at(move.from_square) not in (chess.KING, chess.ROOK)
            ]
            move = rng.choice(rare or (kings_stay if board.ply() < 40 else []) or moves)
            played.append((board.copy(stack=False), move))
            board.push(move)
        result = 0.5 if game % 4 == 0 else float(material(played[len(played) * 2 // 3][0]) > 0)
        rows += [Row(at.fen(), material(at) + rng.randint(-40, 40), result, move, at, game) for at, move in played]
    return rows


def positions_of(rows):
    positions = from_fens([row.fen for row in rows])
    positions.cp[:], positions.result[:] = [row.cp for row in rows], [row.result for row in rows]
    return positions


def as_csv(rows):
    return "".join(f"{row.fen},{row.cp},{row.result}\n" for row in rows)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, **reading):
    return Positions.concat(list(Corpus(as_sources(path, Reading(**reading))).read()))


def assert_rows(positions, rows, labels=("cp", "result"), fields=6):
    assert [fen.split()[:fields] for fen in to_fens(positions)] == [row.fen.split()[:fields] for row in rows]
    for label in ("cp", "result"):
        wanted = [getattr(row, label) if label in labels else np.nan for row in rows]
        np.testing.assert_allclose(getattr(positions, label), wanted, atol=1e-3)


def random_net(name, custom=None, **changes):
    """Every weight differs from the others, and the activations are neither all clipped nor all open."""
    architecture = architecture_of((MODELS[name] if isinstance(name, str) else name) | changes, custom)
    weights, generator = initial_weights(architecture, 1), torch.Generator().manual_seed(2)
    for layer, values in weights.items():
        values += torch.randn(values.shape, generator=generator) * (
            0.03 if layer.startswith(("l", "threats", "pawn")) else 0.08
        )
    return Checkpoint(architecture, weights)


def python(*arguments, path=None, **options):
    """Start Python in the checkout."""
    if path is not None:
        options["env"] = os.environ | {"PATH": path}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes | options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def finished(process, status=0):
    out, err = process.communicate(timeout=400)
    assert process.returncode == status, err
    return out, err


def program(path, text):
    write(path, text).chmod(0o755)
    return path


def scripted_engine(folder, on_go):
    """A UCI engine that runs a line of Python when it is to move."""
    source = f"""#!{sys.executable}
import sys, time
for line in sys.stdin:
    if line == "uci\\n":
        print("uciok", flush=True)
    elif line.startswith("isready"):
        print("readyok", flush=True)
    elif line.startswith("go"):
        {on_go}
"""
    return program(folder / "engine", source)


@contextmanager
def file_size_limit():
    """Gives a function that makes the system refuse writes beyond a size, as a full disk would."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@cache
def played_rows():
    """20,000 rows of the embedded validation games, in game order, as (fen, cp, result)."""
    return pl.read_csv(VAL, has_header=False).rows()


def as_lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def without_speeds(report):
    """A match's report is repeatable, apart from its measured speeds."""
    assert all(side["nodes_per_second"] > 0 for side in report["sides"].values())
    return report | {"sides": {name: side | {"nodes_per_second": None} for name, side in report["sides"].items()}}


@contextmanager
def interrupted_in(owner, name):
    """Ctrl-C comes at the third call of this function."""
    calls, original = itertools.count(1), getattr(owner, name)

    def stopping(*arguments):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, stopping)
        yield


def stored_run(version, folder="run"):
    """Unpack the run folder that an earlier version of the format stored."""
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / f"run-v{version}.zip", folder)
    return Path(folder).absolute()
