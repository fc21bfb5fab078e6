"""A benchmark: the time of an evaluation in the built-in engine, over that in the generated C.

    python -m tests.play.evaluation_cost EXPORTED_NET...

Both follow the same random walks through the tree under game positions, update their accumulators and score each node.
They take turns, and each one's fastest turn counts. The C is built with `cc -O3 -march=native`, or with $CFLAGS.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from chesseval import load
from chesseval.board.bits import mix
from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import is_tactical, play
from chesseval.board.rules import legal_moves
from chesseval.board.state import COLOUR, TURN, copy_state, new_states, unpack
from chesseval.cli.main import main
from chesseval.inference.vectors import game_boards
from chesseval.play.engine.searcher import Searcher
from chesseval.play.engine.tree import node_at, own_score, refresh_root
from chesseval.runtime.jit import kernel

ROOTS, NODES, DEEPEST, TURNS = 200, 1000, 12, 9
SOURCE = """
#include "net.h"
static _Alignas(64) nnue_net net;
static _Alignas(64) nnue_stack stack;
int open_net(const unsigned char *file, size_t size) { return nnue_load(&net, file, size); }
int64_t walk(int64_t count, const int64_t *plies, const int64_t *turns, const uint64_t *pieces) {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!plies[i]) nnue_set(&net, &stack, pieces + 12 * i);
        else {
            while (stack.ply >= plies[i]) nnue_unmake(&stack);
            nnue_make(&stack, pieces + 12 * i);
        }
        sum += nnue_score(&net, &stack, turns[i]);
    }
    return sum;
}
"""


@kernel
def make_walks(boards, path, scratch, moves, plies, states):
    """Each step plays a random move from the last node or one above it. It captures if one of three draws does."""
    ply = 0
    for i in range(len(plies)):
        if i % NODES == 0:
            ply = 0
            unpack(boards[i // NODES], path[0])
        else:
            ply = min(max(ply - (0, 0, 1, 1, 3)[mix(i) % 5], 0), DEEPEST)
            copy_state(path[ply], scratch[0])
            count = legal_moves(scratch, moves)
            copy_state(path[ply], path[ply + 1])
            for draw in range(3 * (count > 0)):
                move = moves[mix(4 * i + draw) % count]
                if draw == 2 or is_tactical(path[ply], move):
                    play(path[ply + 1], move)
                    break
            ply += 1
        plies[i] = ply
        copy_state(path[ply], states[i])


@kernel
def walk(tree, plies, states):
    total = 0
    for i in range(len(plies)):
        node = node_at(tree, plies[i])
        copy_state(states[i], node.state)
        node.has_sums = False
        if not plies[i]:
            refresh_root(tree)
        total += own_score(tree, plies[i])
    return total


def generated_c(net, folder):
    file = folder / Path(net).name
    assert main(["export", net, str(file), "--c", str(folder / "net.h"), "--allow-overflow", "--json"]) == 0
    (folder / "walk.c").write_text(SOURCE)
    flags = os.environ.get("CFLAGS", "-O3 -march=native").split()
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "walk.c", "-o", "walk.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "walk.so"))
    assert library.open_net(file.read_bytes(), ctypes.c_size_t(file.stat().st_size))
    library.walk.restype = ctypes.c_int64
    return library.walk


def compare(net, plies, states):
    pieces = np.stack([states[:, piece % 6] & states[:, COLOUR + piece // 6] for piece in range(12)], axis=1)
    arrays = plies, states[:, TURN].copy(), pieces
    searcher = Searcher(load(net).integer_net)
    with tempfile.TemporaryDirectory() as folder:
        in_c = generated_c(net, Path(folder))
    runs = [
        lambda: walk(searcher.tree, plies, states),
        lambda: in_c(ctypes.c_int64(len(plies)), *(ctypes.c_void_p(array.ctypes.data) for array in arrays)),
    ]
    assert runs[0]() == runs[1]()
    times = np.empty((TURNS, 2))
    for turn, side in np.ndindex(times.shape):
        started = time.perf_counter()
        runs[side]()
        times[turn, side] = time.perf_counter() - started
    ours, theirs = times.min(axis=0) / len(plies) * 1e9
    return f"{net}: {ours:.0f} ns here, {theirs:.0f} ns in the generated C, ratio {ours / theirs:.2f}"


if __name__ == "__main__":
    plies, states = np.empty(ROOTS * NODES, np.int64), new_states(ROOTS * NODES)
    make_walks(game_boards(ROOTS), new_states(DEEPEST + 2), new_states(2), np.empty(MAX_MOVES, np.int64), plies, states)
    print("\n".join([compare(net, plies, states) for net in sys.argv[1:]]))
