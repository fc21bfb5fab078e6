"""Labels that look like another point of view than the one that they are read in.

Agreement with material alone proves little: it fails on tactics and on a handful of games. Two signs do hold: an
agreement that flips with the side to move, and labels that change sign with every move of a game.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chesseval.board.positions import Positions
from chesseval.data.corpus import Corpus
from chesseval.formats.base import DataFile
from chesseval.runtime.jit import Array

SAMPLED_BLOCKS = 4
SAMPLED_SOURCES = 16
SAMPLED_ROWS = 20_000
_MATERIAL = np.append(np.repeat([1, 3, 3, 5, 9, 0, -1, -3, -3, -5, -9, 0], 64), 0).astype(np.int8)


class Finding(NamedTuple):
    topic: str
    message: str
    fatal: bool  # training stops, unless data.check=false


def follows(positions: Positions) -> Array:
    """For each row but the first, whether it looks one move on from the row before."""
    changed = np.bitwise_count((positions.boards[1:, 0] ^ positions.boards[:-1, 0]).view(np.uint64))
    return (changed > 0) & (changed <= 4) & (positions.black_to_move[1:] != positions.black_to_move[:-1])


def _agreement(label: Array, guide: Array) -> float:
    """Their correlation, or 0 if chance could explain it."""
    known = ~np.isnan(label + guide)
    label, guide = label[known], guide[known]
    if len(label) < 30 or label.std() < 1e-6 or guide.std() < 1e-6:
        return 0.0
    correlation = float(np.mean((label - label.mean()) * (guide - guide.mean())) / (label.std() * guide.std()))
    return correlation if abs(correlation) >= max(0.15, 4 / len(label) ** 0.5) else 0.0


def _verdict(positions: Positions, label: Array, guides: list[Array]) -> str | None:
    black = positions.black_to_move
    sides = [(_agreement(label[~black], guide[~black]), _agreement(label[black], guide[black])) for guide in guides]
    for white_moves, black_moves in sides:
        if white_moves * black_moves < 0:
            return "other" if white_moves > 0 else "last mover"
    products = (label[1:] * label[:-1])[follows(positions)]
    telling = products[np.abs(products) > 0.01]
    if len(telling) >= 30 and 2 * len(products) > len(label) and np.mean(telling < 0) > 0.8:
        return "other"
    return "reversed" if max(sides[0]) < -0.5 and len(label) >= 500 else None


def _without_tempo(positions: Positions) -> Array:
    """The scores, less what the move itself is worth. A weak net's are little else, and so change sign with it."""
    scores, mover = np.tanh(positions.cp / 400), np.where(positions.black_to_move, -1, 1)
    return scores - mover * np.nansum(scores * mover) / max(np.count_nonzero(~np.isnan(scores)), 1)


def check_rows(positions: Positions, file: DataFile, mixed: bool) -> Iterator[Finding]:
    """`mixed`: there are other sources, which an option for all of them would turn too."""
    positions = positions[:SAMPLED_ROWS]
    guides = [np.tanh(_MATERIAL[positions.piece_squares()].sum(axis=1) / 4)]
    for name, label in (("score", _without_tempo(positions)), ("result", 2 * positions.result - 1)):
        verdict, start = _verdict(positions, label, guides), f"{file.path}: the {name}s"
        if verdict == "other":
            value = "stm" if getattr(file.labels, f"{name}_pov") == "white" else "white"
            whose = "the side to move" if value == "stm" else "White"
            advice = f"set data.{name}_pov={value} (--{name}-pov {value})"
            advice += f", or in a mix give this source as {{path:PATH,{name}_pov:{value}}}" * mixed
            yield Finding(name, f"{start} look as if they were for {whose}; {advice}", True)
        elif verdict == "last mover":
            advice = "for ChessBase's [%eval], set data.score_pov=stm" if file.format == "pgn" else "negate them"
            yield Finding(name, f"{start} look as if they were for the side that has just moved; {advice}", True)
        elif verdict == "reversed":
            yield Finding(name, f"{start} favour the side with less material; their sign may be reversed", False)
        else:
            guides.append(label)


def check_sample(corpus: Corpus) -> list[Finding]:
    """The quick check: a few blocks, and one of each source. Each finding is given once for a source."""
    firsts = np.unique(corpus.block_source, return_index=True)[1]
    everywhere = corpus.spread(np.arange(len(corpus.blocks)), SAMPLED_BLOCKS)
    numbers = np.union1d(everywhere, corpus.spread(firsts, SAMPLED_SOURCES))
    found: dict[tuple[int, str], Finding] = {}
    for number, rows in zip(numbers, corpus.read(numbers), strict=True):
        for finding in check_rows(rows, corpus.files[corpus.block_file[number]], len(corpus.sources) > 1):
            found.setdefault((corpus.block_source[number], finding.topic), finding)
    return list(found.values())
