"""Detecting labels that are read from the wrong point of view.

Agreement with material alone proves little: it fails on tactics and on a handful of games. Three signs do hold: an
agreement that flips with the side to move, labels that change sign with every move of a game, and labels that
favour the side with less material throughout many games. The statistics are sums, so small files can be pooled.
"""

import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.material import material_lead
from chesseval.board.positions import Positions, turn_of
from chesseval.config.data import Source
from chesseval.errors import DataError
from chesseval.formats.base import DataFile
from chesseval.runtime.jit import Array, inline, kernel

FIRST_ROWS, FURTHER_ROWS = 8192, 1024  # rows checked in the first block read from a file, and in each later one

# A block's stats are one row of floats. It opens with the sums for a correlation (count, x, y, xx, yy, xy), for each
# side to move, and for three pairs: score and material, result and material, result and score.
_PAIRS, _SUMS = 3, 6
_MOVES = _PAIRS * 2 * _SUMS  # for each label: rows that follow a move; those with a clear label; those that flip
_ROWS, _GAMES, _WIDTH = _MOVES + 6, _MOVES + 7, _MOVES + 8
_FINE, _OTHER_VIEW, _SIDE_JUST_MOVED, _REVERSED = range(4)
_POOLING = threading.Lock()


@inline
def _add_pair(stats: Array, pair: int, turn: int, x: float, y: float) -> None:
    if not np.isnan(x + y):
        for i, value in enumerate((1.0, x, y, x * x, y * y, x * y)):
            stats[(2 * pair + turn) * _SUMS + i] += value


@inline
def _add_move(stats: Array, label: int, product: float) -> None:
    stats[_MOVES + 3 * label] += 1
    stats[_MOVES + 3 * label + 1] += abs(product) > 0.01
    stats[_MOVES + 3 * label + 2] += product < -0.01


@inline
def _squashed(x: float) -> float:
    return x / math.sqrt(1 + x * x)


@kernel
def _gather_stats(boards: Array, cp: Array, results: Array, starts: Array, ends: Array, all_stats: Array) -> None:
    for block in range(len(starts)):
        stats = all_stats[block]
        tempo, scored = 0.0, 0
        for row in range(starts[block], ends[block]):
            if not np.isnan(cp[row]):
                tempo += _squashed(cp[row] / 400) * (1 - 2 * turn_of(boards[row, 3]))
                scored += 1
        tempo /= max(scored, 1)  # A weak net's scores are little more than a bonus for the side to move.

        last_score = last_result = 0.0
        for row in range(starts[block], ends[block]):
            turn, material = turn_of(boards[row, 3]), _squashed(material_lead(boards[row]) / 4)
            score, result = _squashed(cp[row] / 400) - tempo * (1 - 2 * turn), 2.0 * results[row] - 1
            _add_pair(stats, 0, turn, score, material)
            _add_pair(stats, 1, turn, result, material)
            _add_pair(stats, 2, turn, result, score)
            before = max(row - 1, starts[block])
            if 0 < popcount(boards[row, 0] ^ boards[before, 0]) <= 4 and turn != turn_of(boards[before, 3]):
                _add_move(stats, 0, score * last_score)
                _add_move(stats, 1, result * last_result)
            stats[_ROWS] += 1
            stats[_GAMES] += (row == before) | (popcount(boards[row, 0]) > popcount(boards[before, 0]))
            last_score, last_result = score, result


@inline
def _agreement(stats: Array, pair: int, turn: int) -> float:
    """Return a pair's correlation for one side to move, or 0 if chance could explain it."""
    at = (2 * pair + turn) * _SUMS
    count = max(stats[at], 1)
    x, y = stats[at + 1] / count, stats[at + 2] / count
    spread_x, spread_y = stats[at + 3] / count - x * x, stats[at + 4] / count - y * y
    if count < 30 or min(spread_x, spread_y) < 1e-9:
        return 0.0
    correlation = (stats[at + 5] / count - x * y) / math.sqrt(spread_x * spread_y)
    return correlation if abs(correlation) >= max(0.15, 4 / math.sqrt(count)) else 0.0


@inline
def _verdict(stats: Array, label: int, last_pair: int) -> int:
    for pair in range(label, last_pair + 1):
        if _agreement(stats, pair, 0) * _agreement(stats, pair, 1) < 0:
            return _OTHER_VIEW if _agreement(stats, pair, 0) > 0 else _SIDE_JUST_MOVED
    moves, clear, flips = stats[_MOVES + 3 * label], stats[_MOVES + 3 * label + 1], stats[_MOVES + 3 * label + 2]
    if clear >= 30 and 2 * moves > stats[_ROWS] and flips > 0.8 * clear:
        return _OTHER_VIEW
    best = _agreement(stats, label, 0)
    if stats[(2 * label + 1) * _SUMS]:  # bulletformat has no row with Black to move
        best = max(best, _agreement(stats, label, 1))
    is_sure = best < -0.4 and stats[_ROWS] >= 500 and math.atanh(min(-best, 0.99)) * math.sqrt(stats[_GAMES]) > 3
    return _REVERSED if is_sure else _FINE


@kernel
def _judge(stats: Array, verdicts: Array) -> None:
    """Fill in each block's verdicts on its scores and its results. Sound scores are a guide to the results."""
    for block in range(len(stats)):
        for label in range(2):
            last_pair = 2 if label and verdicts[block, 0] == _FINE else label
            verdicts[block, label] = _verdict(stats[block], label, last_pair)


def _findings(verdicts: Array, file: DataFile, place: str, mixed: bool) -> Iterator[tuple[str, str]]:
    """Yield each suspect label with a message. `mixed` means that a global option would affect other files too."""
    for name, verdict in zip(("score", "result"), verdicts, strict=True):
        start = f"{place}: the {name}s"
        if verdict == _OTHER_VIEW:
            value = "stm" if getattr(file.labels, f"{name}_pov") == "white" else "white"
            whose = "the side to move" if value == "stm" else "White"
            advice = f"set data.{name}_pov={value} (--{name}-pov {value})"
            if mixed:
                advice += f", or if other files differ, give it as a source {{path:PATH,{name}_pov:{value}}}"
            yield name, f"{start} look as if they were for {whose}; {advice}"
        elif verdict == _SIDE_JUST_MOVED:
            advice = "for ChessBase's [%eval], set data.score_pov=stm" if file.format == "pgn" else "negate them"
            yield name, f"{start} look as if they were for the side that has just moved; {advice}"
        elif verdict == _REVERSED:
            yield name, f"{start} favour the side with less material, so their sign seems to be reversed"


class LabelCheck:
    """Checks each block when it is first read, alone and pooled with the rest of its source. It is thread-safe."""

    def __init__(self, sources: list[Source], files: list[DataFile], block_file: Array, block_source: Array) -> None:
        self._sources, self._files, self._block_file, self._block_source = sources, files, block_file, block_source
        self._sound_blocks = np.zeros(len(block_file), bool)
        self._seen_files = np.zeros(len(files), bool)
        self._pooled = np.zeros((len(sources), _WIDTH))
        self.findings: dict[tuple[int, str], str] = {}  # by source and label; only where the source's `check` is off

    def check(self, positions: Positions, numbers: Sequence[int], lengths: Sequence[int]) -> None:
        """Check blocks that lie end to end, before any filter."""
        if self._sound_blocks[numbers].all():
            return
        files, sources = self._block_file[numbers], self._block_source[numbers]
        starts = np.cumsum([0, *lengths[:-1]])
        stats = np.zeros((len(numbers), _WIDTH))
        rows = np.minimum(lengths, np.where(self._seen_files[files], FURTHER_ROWS, FIRST_ROWS))
        _gather_stats(positions.boards, positions.cp, positions.result, starts, starts + rows, stats)
        with _POOLING:
            np.add.at(self._pooled, sources, stats * ~self._sound_blocks[numbers, None])
            stats = np.vstack([stats, self._pooled[sources]])
        verdicts = np.zeros((len(stats), 2), np.int64)
        _judge(stats, verdicts)

        for at in np.flatnonzero(verdicts.any(axis=1)):
            source, file = int(sources[at % len(numbers)]), self._files[files[at % len(numbers)]]
            place = file.path if at < len(numbers) else self._sources[source].path
            found = dict(_findings(verdicts[at], file, place, mixed=len(self._files) > 1))
            if self._sources[source].check:
                raise DataError("\n".join([*found.values(), "data.check=false (--no-check) reads them as they are"]))
            for label, message in found.items():
                self.findings.setdefault((source, label), message)
        self._sound_blocks[numbers] = self._seen_files[files] = True
