"""What each piece, threat or pawn pair is worth to a net: the score with it, less the score without it."""

import itertools
import xml.etree.ElementTree as xml
from collections.abc import Callable, Iterator

import chess
import chess.svg
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.inference.quantised import Quantised

_SVG = "http://www.w3.org/2000/svg"
SHOWN = 8  # how many of a block's contributions are shown

Blocks = dict[str, dict[str, float]]  # by block: `all` for its rows together, and then by squares, the largest first


def contributions(
    evaluate: Callable[[list[str]], list[float]], board: chess.BaseBoard, turn: str
) -> dict[chess.Square, float]:
    """Return the worth of every piece but the kings, in centipawns for White. `turn` is w or b."""
    squares = [square for square, piece in board.piece_map().items() if piece.piece_type != chess.KING]
    boards = [board.copy() for _ in range(len(squares) + 1)]
    for without, square in zip(boards[1:], squares, strict=True):
        without.remove_piece_at(square)
    with_all, *others = evaluate([f"{each.board_fen()} {turn} - -" for each in boards])
    return {square: with_all - score for square, score in zip(squares, others, strict=True)}


def _view(board: chess.BaseBoard, colour: chess.Color, mirrored: bool) -> tuple[dict[int, int], int]:
    """Return the pieces by square as input blocks see them, and what the squares are XORed with."""
    flip = 56 * (not colour) + 7 * (mirrored and (board.king(colour) or 0) % 8 >= 4)
    return {at ^ flip: x.piece_type - 1 + 6 * (x.color != colour) for at, x in board.piece_map().items()}, flip


def block_contributions(net: Quantised, board: chess.BaseBoard, turn: str) -> Blocks:
    """Return centipawns for White, by the quantised net. A threat or a pair is taken out of both views at once."""
    inputs = net.architecture.inputs
    white_first = turn == "w" or not net.architecture.config.perspectives
    _, (features,), bucket = net.first_layer(from_fens([f"{board.board_fen()} {turn} - -"]).boards)
    found = {}
    for block, (start, end) in zip(inputs.blocks, itertools.pairwise(inputs.firsts[1:]), strict=True):
        masks = {"all": (start <= features) & (features < end)}
        named_views = inputs.views if hasattr(block.definition, "between") else 0  # Not all blocks name their rows.
        for view in range(named_views):
            pieces, flip = _view(board, white_first != bool(view), inputs.mirrored)
            for a, b, row in block.definition.between(pieces):
                if row >= 0 and (places := features[view] == start + row).any():
                    squares = [a ^ flip, b ^ flip]
                    squares = sorted(squares) if pieces[a] % 6 == pieces[b] % 6 else squares  # the views may differ
                    name = " ".join(f"{board.piece_at(at)}{chess.square_name(at)}" for at in squares)
                    masks.setdefault(name, np.zeros(features.shape, bool))[view] |= places
        rows = np.stack([features, *(np.where(mask, -1, features) for mask in masks.values())])
        scores = net.values(net.sums(rows), rows, bucket.repeat(len(rows)))[net.architecture.head.output][:, 0]
        cp = (scores[0] - scores[1:]) * (1 if white_first else -1) * net.cp_per_unit
        worth = zip(masks, cp.tolist(), strict=True)
        found[block.name] = dict(sorted(worth, key=lambda item: (item[0] != "all", -abs(item[1]))))
    return found


def blocks_as_text(blocks: Blocks) -> Iterator[str]:
    for name, worth in blocks.items():
        largest = ", ".join(f"{squares} {cp:+.0f}" for squares, cp in list(worth.items())[1 : 1 + SHOWN])
        yield f"{name} {worth['all']:+.0f}" + (f": {largest}" if largest else "")


def as_text(board: chess.BaseBoard, values: dict[chess.Square, float]) -> str:
    rule = "  +" + "-------+" * 8
    lines = [rule]
    for rank in range(7, -1, -1):
        squares = range(8 * rank, 8 * rank + 8)
        pieces = "".join(str(board.piece_at(square) or "").center(7) + "|" for square in squares)
        numbers = "".join(f"{values[square]:^+7.0f}|" if square in values else "       |" for square in squares)
        lines += [f"{rank + 1} |{pieces}", f"  |{numbers}", rule]
    return "\n".join([*lines, "   " + "".join(f"{file:^8}" for file in chess.FILE_NAMES).rstrip()])


def as_svg(board: chess.BaseBoard, values: dict[chess.Square, float]) -> str:
    xml.register_namespace("", _SVG)
    xml.register_namespace("xlink", "http://www.w3.org/1999/xlink")
    root = xml.fromstring(chess.svg.board(board, size=640, coordinates=False))
    size = chess.svg.SQUARE_SIZE
    style = {"font-size": "11", "font-family": "sans-serif", "font-weight": "bold", "text-anchor": "middle"}
    outline = {"stroke": "white", "stroke-width": "3", "paint-order": "stroke"}
    for square, value in values.items():
        place = {"x": str((square % 8 + 0.5) * size), "y": str((8 - square // 8) * size - 2)}
        colour = {"fill": "#0b5394" if value >= 0 else "#a61c00"}
        xml.SubElement(root, f"{{{_SVG}}}text", place | style | outline | colour).text = f"{value:+.0f}"
    return xml.tostring(root, encoding="unicode")
