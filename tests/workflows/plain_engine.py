"""A UCI engine with a fixed shape of net and a search of one ply, written apart from the package.

It counts material, at 300 to the pawn, until it is given a net that fits.
With `eval`, it reports a third of its scores.
"""

import sys
from pathlib import Path

import chess
import numpy as np

WIDTH = 32
WORTH = dict(zip(chess.PIECE_TYPES, (300, 900, 900, 1500, 2700, 0), strict=True))


def evaluate(board, net):
    pieces = board.piece_map().items()
    if net is None:
        return sum(WORTH[piece.piece_type] * (1 if piece.color == board.turn else -1) for _, piece in pieces)
    rows, total = net[: 769 * WIDTH].reshape(769, WIDTH), 0
    for view, weights in zip((board.turn, not board.turn), net[769 * WIDTH : 771 * WIDTH].reshape(2, -1), strict=True):
        active = [384 * (x.color != view) + 64 * (x.piece_type - 1) + (at if view else at ^ 56) for at, x in pieces]
        total += rows[[*active, 768]].sum(axis=0).clip(0, 255) ** 2 @ weights
    return int((int(total / 255) + net[771 * WIDTH]) * 400 / (255 * 64))


def best_move(board, net):
    scores = {}
    for move in board.legal_moves:
        board.push(move)
        scores[move] = -evaluate(board, net)
        board.pop()
    return max(scores.items(), key=lambda item: item[1])


def main(has_eval):
    board, net = chess.Board(), None
    for line in sys.stdin:
        command, _, rest = line.strip().partition(" ")
        if command == "uci":
            print("option name EvalFile type string default none\nuciok")
        elif command == "isready":
            print("readyok")
        elif command == "setoption":
            found = np.frombuffer(Path(rest.partition(" value ")[2]).read_bytes(), "<i2").astype(np.int64)
            net = found if 0 < len(found) - 771 * WIDTH <= 32 else net
        elif command == "position":
            fen, _, moves = rest.removeprefix("fen ").partition(" moves ")
            board = chess.Board(fen)
            for move in moves.split():
                board.push_uci(move)
        elif command == "eval" and has_eval:
            print(evaluate(board, net))
        elif command == "go":
            move, score = best_move(board, net)
            print(f"info depth 1 score cp {score // 3 if has_eval else score} nodes 1\nbestmove {move}")
        elif command == "quit":
            return
        sys.stdout.flush()
