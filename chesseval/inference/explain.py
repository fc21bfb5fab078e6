"""What each piece is worth to a net: the score with it, less the score without it."""

import xml.etree.ElementTree as xml
from collections.abc import Callable

import chess
import chess.svg

_SVG = "http://www.w3.org/2000/svg"


def contributions(
    evaluate: Callable[[list[str]], list[float]], board: chess.BaseBoard, turn: str
) -> dict[chess.Square, float]:
    """Centipawns for White, for every piece but the kings. `turn` is w or b."""
    squares = [square for square, piece in board.piece_map().items() if piece.piece_type != chess.KING]
    boards = [board.copy() for _ in range(len(squares) + 1)]
    for without, square in zip(boards[1:], squares, strict=True):
        without.remove_piece_at(square)
    whole, *others = evaluate([f"{each.board_fen()} {turn} - -" for each in boards])
    return {square: whole - score for square, score in zip(squares, others, strict=True)}


def as_text(board: chess.BaseBoard, values: dict[chess.Square, float]) -> str:
    rule = "  +" + "-------+" * 8
    lines = [rule]
    for rank in range(7, -1, -1):
        squares = range(8 * rank, 8 * rank + 8)
        pieces = (str(board.piece_at(square) or "") for square in squares)
        numbers = (f"{values[square]:+.0f}" if square in values else "" for square in squares)
        lines += [
            label + "".join(f"{cell:^7}|" for cell in cells)
            for label, cells in ((f"{rank + 1} |", pieces), ("  |", numbers))
        ]
        lines.append(rule)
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
