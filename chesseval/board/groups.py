"""Grouping the rows that a hold-out must keep together, in formats that do not mark their games.

Rows in game order show their games: within one, no piece comes back, the ply does not fall and the result stays.
Shuffled rows do not. The nearest thing to a game is then the pawn structure, taken as each side's number of pawns on
each file: it lasts for many moves, and hardly any one structure is common.
`Positions.game` is odd for a game and even for a pawn structure. The keys decide what is held out, so they must
never change.
"""

import numpy as np

from chesseval.board.bits import FILE_A, mix, plus, popcount, swap_bytes, swap_wings
from chesseval.board.keys import position_key
from chesseval.board.planes import planes_of
from chesseval.board.positions import Positions, turn_of
from chesseval.runtime.jit import Array, inline, kernel

SHORTEST_MEAN_GAME = 12  # rows; shorter runs are scraps of games, or chance
LONGEST_GAME = 2000
_SAMPLED_PAIRS = 2048


@inline
def _is_apart(boards: Array, results: Array, earlier: int, later: int) -> bool:
    """Return whether the `later` row cannot follow the `earlier` one in a game."""
    before, after = boards[earlier, 3], boards[later, 3]
    ply_before, ply_after = 2 * (before >> 16 & 0xFFFF) + turn_of(before), 2 * (after >> 16 & 0xFFFF) + turn_of(after)
    goes_back = (ply_after < ply_before) & (ply_before > 3)  # many files give every position the move number 1
    first, second = results[earlier], results[later]
    is_changed = (abs(first - second) == 0.5) & ((first == 0.5) | (second == 0.5))
    # bulletformat has every row as White's, so there a decided game's result alternates.
    is_changed |= (abs(first - second) == 1) & (turn_of(before | after) == 1)
    return (popcount(boards[later, 0]) > popcount(boards[earlier, 0])) | goes_back | is_changed


@inline
def _direction(boards: Array, results: Array, start: int, end: int) -> int:
    """Return 1 if the rows are in game order, -1 if each game is written from its end, and 0 if neither."""
    pairs, half = min(end - start - 1, _SAMPLED_PAIRS), (end - start) // 2
    forwards = backwards = by_chance = 0
    for row in range(start, start + pairs):
        forwards += _is_apart(boards, results, row, row + 1)
        backwards += _is_apart(boards, results, row + 1, row)
        by_chance += _is_apart(boards, results, row, row + half if row + half < end else row - half)
    borders = min(forwards, backwards)
    if SHORTEST_MEAN_GAME * (borders + 1) > pairs + 1 or 2 * borders >= by_chance:
        return 0
    return 1 if forwards <= backwards else -1


@inline
def _on_files(pawns: int, mirrored: bool) -> int:
    """Return how many pawns stand on each file, in four bits for each."""
    counts = 0
    for file in range(8):
        counts |= popcount(pawns & FILE_A << file) << 4 * (7 - file if mirrored else file)
    return counts


@inline
def _structure_key(board: Array) -> int:
    """Hash the pawn structure. The mirror image and the colour-flipped twin hash alike, as a net learns those too."""
    ones, twos, fours, black = planes_of(board)
    pawns = board[0] & ~(ones | twos | fours)
    white, black = pawns & ~black, swap_bytes(pawns & black)
    if popcount(pawns) == 16:  # Nearly all games start with the same files, so here the squares count.
        key = min(plus(mix(white), mix(black)), plus(mix(swap_wings(white)), mix(swap_wings(black))))
    elif pawns:
        key = plus(mix(_on_files(white, False)), mix(_on_files(black, False)))
        key = min(key, plus(mix(_on_files(white, True)), mix(_on_files(black, True))))
    else:  # Without pawns, the key is the number of pieces of each kind.
        key = popcount(ones & ~twos) | popcount(twos & ~(ones | fours)) << 8 | popcount(twos & (ones | fours)) << 16
        key |= popcount(board[0]) << 24
    return mix(key) & ~1 | 2


@inline
def _has_marked_games(games: Array, start: int, end: int) -> bool:
    borders = 0
    for row in range(start, end):
        borders += (games[row] == 0) | (row == start) | (games[row] != games[max(row - 1, start)])
    return SHORTEST_MEAN_GAME * borders <= end - start


@kernel
def _group(boards: Array, results: Array, bounds: Array, games: Array) -> None:
    for block in range(len(bounds) - 1):
        first, end = bounds[block], bounds[block + 1]
        if _has_marked_games(games, first, end):
            continue
        direction = _direction(boards, results, first, end)
        key = 0
        for row in range(first, end):
            key = plus(key, position_key(boards[row])) if direction else 0
            earlier, later = (row, row + 1) if direction > 0 else (row + 1, row)
            if row + 1 == end or (direction and _is_apart(boards, results, earlier, later)):
                is_game = direction != 0 and 0 < row - first < LONGEST_GAME
                for member in range(first, row + 1):
                    games[member] = key | 1 if is_game else _structure_key(boards[member])
                first, key = row + 1, 0


def group_rows(positions: Positions, lengths: list[int]) -> None:
    """Fill `game` for blocks of these lengths, laid end to end. Games that a format has marked are kept."""
    _group(positions.boards, positions.result, np.cumsum([0, *lengths]), positions.game)


def grouping_of(positions: Positions) -> str:
    """Return what nearly all of these rows are grouped by: game, pawn structure or position."""
    if np.count_nonzero(positions.game & 1) >= 0.9 * len(positions):
        return "game"
    return "pawn structure" if 2 * np.count_nonzero(positions.game) > len(positions) else "position"
