"""Games of random legal moves."""

import chess
import numpy as np

from chesseval.board.attacks import EMPTY_BOARD_ATTACKS, bishop_attacks, rook_attacks
from chesseval.board.bits import FILE_A, FILE_H, lowest, mix, nth_bit, popcount, shr, without_lowest
from chesseval.board.fen import from_fens
from chesseval.board.keys import hash_games
from chesseval.board.movegen import MAX_MOVES, may_castle
from chesseval.board.moves import CASTLES, encode_move, pawn_move, play
from chesseval.board.positions import BISHOP, KING, KNIGHT, MAX_PIECES, NO_SQUARE, PAWN, QUEEN, ROOK, Positions
from chesseval.board.rules import legal_moves
from chesseval.board.state import (
    CASTLING,
    COLOUR,
    EN_PASSANT,
    TURN,
    copy_state,
    in_check,
    kind_at,
    king_square,
    new_states,
    occupancy,
    pack,
    unpack,
)
from chesseval.runtime.jit import Array, i64, inline, kernel

GAME_PLIES = 160
_TRIES = 8  # to find a random move that will do
_PAWN_SETS = 4


@kernel
def _play_randomly(start: Array, seed: int, states: Array, moves: Array, boards: Array, starts: Array) -> None:
    ply = GAME_PLIES
    for row in range(len(boards)):
        count = legal_moves(states, moves) if ply < GAME_PLIES else 0
        if count == 0:
            unpack(start, states[0])
            ply, starts[row] = 0, True
            count = legal_moves(states, moves)
        move = moves[shr(mix(mix(seed + 1) ^ row), 1) % count]
        pack(states[0], move, boards[row])
        play(states[0], move)
        ply += 1


def random_games(rows: int, seed: int, fen: str = chess.STARTING_FEN) -> Positions:
    """Return the positions of random games, each with its move, a random-walk score, and a draw as its result."""
    positions, starts = Positions.blank(rows), np.zeros(rows, bool)
    start = from_fens([fen]).boards[0]
    _play_randomly(start, seed, new_states(2), np.zeros(MAX_MOVES, np.int64), positions.boards, starts)
    hash_games(positions, starts)
    positions.cp[:] = np.random.default_rng(seed).integers(-40, 41, rows).cumsum() % 1000 - 500
    positions.result[:] = 0.5
    return positions


@inline
def _list_reaches(state: Array, reaches: Array) -> int:
    """Fill `reaches` with sets of target squares, each with its origin. Return how many sets there are.

    The moves are those of `list_moves`, but counting sets is far quicker than listing their members. The first four
    sets are the pawns', and have their step in place of an origin.
    """
    us, occupied = state[TURN], occupancy(state)
    ours, pawns = state[COLOUR + us], state[PAWN] & state[COLOUR + us]
    passed = 1 << state[EN_PASSANT] if state[EN_PASSANT] < NO_SQUARE else 0
    enemies, forwards = (occupied ^ ours) & ~state[KING] | passed, 8 - 16 * us
    ahead = shr(pawns, 8) if us else pawns << 8
    single = ahead & ~occupied
    double = (shr(single & 0xFF << 40, 8) if us else (single & 0xFF << 16) << 8) & ~occupied
    reaches[0, 0], reaches[0, 1], reaches[1, 0], reaches[1, 1] = single, forwards, double, 2 * forwards
    reaches[2, 0], reaches[2, 1] = shr(ahead & ~FILE_A, 1) & enemies, forwards - 1
    reaches[3, 0], reaches[3, 1] = (ahead & ~FILE_H) << 1 & enemies, forwards + 1
    count, allowed = np.uint64(_PAWN_SETS), ~(ours | state[KING])
    others = ours & (state[KNIGHT] | state[KING])
    while others:
        origin, others = lowest(others) & 63, without_lowest(others)
        reaches[count, 0], reaches[count, 1] = EMPTY_BOARD_ATTACKS[kind_at(state, origin), origin] & allowed, origin
        count += np.uint64(1)
    others = ours & (state[BISHOP] | state[ROOK] | state[QUEEN])
    while others:
        origin, others = lowest(others) & 63, without_lowest(others)
        lines = bishop_attacks(origin, occupied) | rook_attacks(origin, occupied)
        reaches[count, 0], reaches[count, 1] = (
            lines & EMPTY_BOARD_ATTACKS[kind_at(state, origin), origin] & allowed,
            origin,
        )
        count += np.uint64(1)
    return i64(count)


@inline
def _random_move(state: Array, reaches: Array, dice: int) -> int:
    """Return any move of `reaches` or any castling, all with one chance, or 0 for none. A promotion counts once."""
    rooks = state[CASTLING] & state[COLOUR + state[TURN]]
    total = 0
    for reach in reaches:
        total += popcount(reach[0])
    left = shr(dice, 32) * (total + popcount(rooks)) >> 32
    if left >= total:
        king, rook = king_square(state, state[TURN]), nth_bit(rooks, left - total)
        return encode_move(king, rook, CASTLES) if rooks and may_castle(state, king, rook) else 0
    chosen, index = 0, left
    for number in range(len(reaches)):  # without a branch
        left -= popcount(reaches[number, 0])
        chosen, index = chosen + (left >= 0), left if left >= 0 else index
    target = nth_bit(reaches[chosen, 0], index)
    if chosen < _PAWN_SETS:
        return pawn_move(state, target - reaches[chosen, 1], target, dice & 3)
    return reaches[chosen, 1] | target << 6


@kernel
def _play_random_moves(boards: Array, plies: Array, seed: int, states: Array, reaches: Array) -> None:
    for row in range(len(boards)):
        wanted, plies[row] = plies[row], 0
        dice, now, after = mix(mix(seed) ^ row), states[0], states[1]
        if wanted:
            unpack(boards[row], now)
        for _ in range(wanted):
            sets = reaches[: _list_reaches(now, reaches)]
            for _ in range(_TRIES):
                dice = mix(dice + 1)
                move = _random_move(now, sets, dice)
                if not move:
                    continue
                copy_state(now, after)
                play(after, move)
                if not (in_check(after, i64(0)) | in_check(after, i64(1))):
                    now, after = after, now
                    plies[row] += 1
                    break
        if plies[row]:
            pack(now, i64(0), boards[row])


def play_random_moves(positions: Positions, most: int, rng: np.random.Generator) -> None:
    """Play 0 to `most` random moves that give no check in each row, in place. A row that moved loses its labels."""
    plies = rng.integers(most + 1, size=len(positions))
    reaches = np.zeros((_PAWN_SETS + MAX_PIECES, 2), np.int64)
    _play_random_moves(positions.boards, plies, int(rng.integers(1 << 62)), new_states(2), reaches)
    positions.cp[plies > 0] = positions.result[plies > 0] = np.nan
