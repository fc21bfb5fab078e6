"""Threats: a piece that attacks an occupied square, whichever side's piece stands there."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chesseval.board.attacks import (
    EMPTY_BOARD_ATTACKS,
    KING_ATTACKS,
    KNIGHT_ATTACKS,
    bishop_attacks,
    piece_attacks,
    rook_attacks,
)
from chesseval.board.bits import FILE_A, FILE_H, lowest, popcount, shr, without_lowest
from chesseval.board.positions import KING, KNIGHT, MAX_PIECES, PAWN
from chesseval.config.checks import one_of
from chesseval.errors import ConfigError
from chesseval.features.block import append_bits, changed_squares
from chesseval.runtime.jit import Array, i64, inline
from chesseval.runtime.simd import item

KINDS = "PNBRQK"
TARGETS = {"pawn": "NR", "knight": "PNBRQ", "bishop": "PNBR", "rook": "PNBR", "queen": "PNBRQ", "king": ""}
ORDER = ("side", "kind", "target_side", "target_kind", "square")
_MOST = 8 * MAX_PIECES
_WANTED, _MUTUAL = 12 * 64 * 12, 12 * 64 * 12 + 6  # places in `Threats.table`


def _empty_board_attacks() -> Array:
    """Return bool [piece, square, square attacked]. A pawn on the first or last rank attacks nothing."""
    attacks = (EMPTY_BOARD_ATTACKS[..., None] >> np.arange(64) & 1).astype(bool)
    attacks[PAWN::6, :8] = attacks[PAWN::6, 56:] = False
    return attacks


@inline
def _piece_at(planes: tuple[int, int, int, int], square: int) -> int:
    """Return the piece on a square, from four bitboards that each hold one bit of the pieces' numbers."""
    low = shr(planes[0], square) & 1 | (shr(planes[1], square) & 1) << 1
    return low | (shr(planes[2], square) & 1) << 2 | (shr(planes[3], square) & 1) << 3


@inline
def _planes(pieces: Any, first: int) -> tuple[int, int, int, int]:
    """Return the planes for `_piece_at`, from the 12 bitboards that start at `first`."""
    ones = twos = fours = eights = 0
    for piece in range(12):
        squares = pieces[first + piece]
        ones |= squares if piece & 1 else 0
        twos |= squares if piece & 2 else 0
        fours |= squares if piece & 4 else 0
        eights |= squares if piece & 8 else 0
    return ones, twos, fours, eights


@inline
def _attacked(piece: int, square: int, occupied: int) -> int:
    """Return the occupied squares that a piece attacks, without a branch on its kind."""
    lines = bishop_attacks(square, occupied) | rook_attacks(square, occupied) | KNIGHT_ATTACKS[square]
    return lines & EMPTY_BOARD_ATTACKS[piece, square] & occupied


@inline
def _watchers(pieces: Any, squares: int, occupied: int) -> int:
    """Return the pieces that attack one of these squares, and perhaps pawns that only stand next to one."""
    queens, found = pieces[4] | pieces[10], 0
    while squares:
        square, squares = lowest(squares) & 63, without_lowest(squares)
        near = KING_ATTACKS[square]
        found |= bishop_attacks(square, occupied) & (pieces[2] | pieces[8] | queens | near & (pieces[0] | pieces[6]))
        found |= rook_attacks(square, occupied) & (pieces[3] | pieces[9] | queens)
        found |= KNIGHT_ATTACKS[square] & (pieces[1] | pieces[7]) | near & (pieces[5] | pieces[11])
    return found


@inline
def _note(added: int, piece: int, square: int, targets: int, planes: Any, out: Any, count: int) -> int:
    """Append a piece's attacks to the changes, each as the piece and its square, and the target and its square."""
    while targets:
        target, targets = lowest(targets), without_lowest(targets)
        out[3 * count], out[3 * count + 1] = added, 64 * piece + square
        out[3 * count + 2] = 64 * _piece_at(planes, target) + target
        count += 1
    return count


@inline
def _row(table: Any, piece: int, square: int, target: int, attacked: int) -> int:
    """Return the row of an attack as one view sees it, or -1, whether or not it is the one of a pair that counts."""
    start = table[12 * (64 * piece + square) + target]
    return start + popcount(item(EMPTY_BOARD_ATTACKS, 64 * piece + square) & ~(-1 << attacked)) | start >> 31


@inline
def _counts_once(table: Any, piece: int, target: int) -> bool:
    """Return whether two such pieces attack each other, and only the threat from the higher square counts."""
    return ((abs(piece - target) == 6) | ((piece == target) & (piece != 0) & (piece != 6))) & (table[_MUTUAL] == 0)


@inline
def _other_side(piece: int) -> int:
    return piece + (6 if piece < 6 else -6)


@inline
def _wanted(pieces: Any, table: Any, kind: int) -> int:
    found = 0
    for target in range(6):
        found |= (pieces[target] | pieces[6 + target]) & -(table[_WANTED + kind] >> target & 1)
    return found


@inline
def _list_attacks(pieces: Any, table: Any, occupied: int, out: Any, at: int) -> int:
    """Append 64 x square + square attacked for each threat, but only one way for a pair that counts once."""
    once, wanted, white, black = table[_MUTUAL] - 1, _wanted(pieces, table, i64(PAWN)), pieces[0], pieces[6]
    at = append_bits((white & ~FILE_A) << 7 & wanted, i64(-64 * 7), i64(65), out, at)
    at = append_bits((white & ~FILE_H) << 9 & wanted, i64(-64 * 9), i64(65), out, at)
    at = append_bits(shr(black & ~FILE_A, 9) & wanted & ~(white & once), i64(64 * 9), i64(65), out, at)
    at = append_bits(shr(black & ~FILE_H, 7) & wanted & ~(white & once), i64(64 * 7), i64(65), out, at)
    for kind in range(KNIGHT, KING + 1):
        alike, wanted = pieces[kind] | pieces[6 + kind], _wanted(pieces, table, kind)
        squares = alike if wanted else 0
        while squares:
            square, squares = lowest(squares) & 63, without_lowest(squares)
            targets = piece_attacks(kind, square, occupied) & wanted & ~(squares & once)
            at = append_bits(targets, 64 * square, i64(1), out, at)
    return at


class Threats:
    """The defaults give the 59,808 rows of Stockfish and of most engines that have threats.

    `targets` changes, for a kind of attacker, the kinds that it counts as attacking. Two pieces of one kind attack
    each other, and only the threat from the higher square counts, unless `mutual`. Rows are counted through `order`,
    and last through the squares that the attacker reaches on an empty board.
    """

    distinct = True
    most = _MOST
    type, lr, weight_decay, factoriser = "int8", 0.5, 2.0, False

    def __init__(
        self, targets: Mapping[str, str] | None = None, mutual: bool = False, order: Sequence[str] = ORDER
    ) -> None:
        if not isinstance(targets, Mapping | None):
            raise ConfigError(f"the threats' targets are a mapping, such as {{pawn:PNR,king:PNBR}}, not {targets!r}")
        for attacker, letters in (targets or {}).items():
            one_of("an attacker among the threats' targets", attacker, TARGETS)
            if not isinstance(letters, str) or not set(letters) <= set(KINDS):
                raise ConfigError(f"the targets of the {attacker} must be letters from {KINDS}, not {letters!r}")
        if sorted(map(str, order)) != sorted(ORDER):
            raise ConfigError(f"the threats' order must list {', '.join(ORDER)}, each once")
        lists = list({**TARGETS, **(targets or {})}.values())
        self.targets, self.order = lists, list(order)
        self.mutual, self.attacks = bool(mutual), _empty_board_attacks()

        # Each (attacker, square, target) has a run of rows, one for each square that the attacker reaches.
        axes = "side", "kind", "square", "target_side", "target_kind"
        wanted = np.array([[letter in letters for letter in KINDS] for letters in lists])
        lengths = np.zeros((2, 6, 64, 2, 6), np.int32)
        lengths[:] = self.attacks.sum(axis=2).reshape(2, 6, 64, 1, 1) * wanted[:, None, None]
        starts = np.empty_like(lengths)
        counted, counted_starts = (array.transpose([axes.index(name) for name in order]) for array in (lengths, starts))
        counted_starts[:] = counted.cumsum().reshape(counted.shape) - counted
        self.starts = np.where(lengths > 0, starts, -1).reshape(12, 64, 12)
        self.size = int(lengths.sum())
        # The fast form's table is small enough for a cache: `starts`, each kind's targets as bits, and `mutual`.
        self.table = np.array([*self.starts.ravel(), *wanted @ (1 << np.arange(6)), self.mutual], np.int32)

    @cached_property
    def rows(self) -> Array:
        """Return int32 [attacker, square, square attacked, target]: each threat's row, or -1."""
        table = np.full((12, 64, 64, 12), -1, np.int32)
        attacker, square, attacked = np.nonzero(self.attacks)
        place = (self.attacks.cumsum(axis=2, dtype=np.int32) - 1)[attacker, square, attacked, None]
        starts = self.starts[attacker, square]
        table[attacker, square, attacked] = np.where(starts >= 0, starts + place, -1)
        for piece, target in itertools.product(range(12), repeat=2):
            if not self.mutual and piece % 6 == target % 6 and not (piece == target and piece % 6 == PAWN):
                table[piece, :, :, target][np.triu_indices(64)] = -1
        return table

    @cached_property
    def _pairs(self) -> Array:
        attacker, _, target = np.nonzero(self.starts >= 0)
        firsts = self.starts[self.starts >= 0]
        pairs = np.unique(12 * attacker + target, return_inverse=True)[1]
        return np.repeat(pairs[firsts.argsort()], np.diff(np.sort(firsts), append=self.size))

    def factor(self, index: int) -> int:
        """Return the row that all threats of one attacker on one target share, whatever their squares."""
        return int(self._pairs[index])

    @property
    def active(self) -> Callable[[Array, Array], int]:
        table = self.rows

        def active(pieces: Array, out: Array) -> int:
            placed = [(at, piece) for piece in range(12) for at in range(64) if shr(i64(pieces[piece]), at) & 1]
            occupied, count = i64(pieces.sum()), 0
            for square, piece in placed:
                reached = bishop_attacks(square, occupied) | rook_attacks(square, occupied) | KNIGHT_ATTACKS[square]
                for attacked, target in placed:
                    if shr(reached, attacked) & 1 and table[piece, square, attacked, target] >= 0:
                        out[count] = table[piece, square, attacked, target]
                        count += 1
            return count

        return active

    def between(self, pieces: Mapping[int, int]) -> Iterator[tuple[int, int, int]]:
        """Yield each two squares of a view's `pieces`, with the row that they have if nothing stands between them."""
        for (square, piece), (attacked, target) in itertools.permutations(pieces.items(), 2):
            yield square, attacked, int(self.rows[piece, square, attacked, target])

    @staticmethod
    def listed(pieces: Any, table: Any, out: Any) -> int:
        """List all attacks first and then look up their rows, with few branches, since attacks are unpredictable."""
        planes, flips = _planes(pieces, i64(0)), (pieces[24], pieces[25])
        occupied = pieces[0] | planes[0] | planes[1] | planes[2] | planes[3]
        count = _list_attacks(pieces, table, occupied, out, i64(2 * _MOST)) - 2 * _MOST
        for i in range(count):
            origin, end = out[2 * _MOST + i] >> 6, out[2 * _MOST + i] & 63
            piece, target = _piece_at(planes, origin), _piece_at(planes, end)
            counts_once = _counts_once(table, piece, target)
            for view in range(2):
                square, attacked = origin ^ flips[view], end ^ flips[view]
                turn = -i64(counts_once & (square < attacked))
                other_piece, other_square = (piece ^ target) & turn, (square ^ attacked) & turn
                out[2 * i + view] = _row(
                    table, piece ^ other_piece, square ^ other_square, target ^ other_piece, attacked ^ other_square
                )
                piece, target = _other_side(piece), _other_side(target)
        return count

    @staticmethod
    def changed(pieces: Any, table: Any, out: Any) -> int:
        """Only the pieces on the changed squares, and those that attacked one, can have other targets."""
        before, after = _planes(pieces, i64(0)), _planes(pieces, i64(12))
        was_occupied = pieces[0] | before[0] | before[1] | before[2] | before[3]
        occupied = pieces[12] | after[0] | after[1] | after[2] | after[3]
        changed, count = changed_squares(pieces), 0
        squares = _watchers(pieces, changed, was_occupied) & ~changed
        while squares:
            square, squares = lowest(squares) & 63, without_lowest(squares)
            piece = _piece_at(before, square)
            old, new = _attacked(piece, square, was_occupied), _attacked(piece, square, occupied)
            count = _note(i64(0), piece, square, old & (~new | changed), before, out, count)
            count = _note(i64(1), piece, square, new & (~old | changed), after, out, count)
        for added in range(2):
            planes, standing = (after, occupied) if added else (before, was_occupied)
            squares = standing & changed
            while squares:
                square, squares = lowest(squares) & 63, without_lowest(squares)
                piece = _piece_at(planes, square)
                count = _note(added, piece, square, _attacked(piece, square, standing), planes, out, count)
        for i in range(count):
            piece, origin, target, end = (
                out[3 * i + 1] >> 6,
                out[3 * i + 1] & 63,
                out[3 * i + 2] >> 6,
                out[3 * i + 2] & 63,
            )
            counts_once = _counts_once(table, piece, target)
            for view in range(2):
                square, attacked = origin ^ pieces[24 + view], end ^ pieces[24 + view]
                row = _row(table, piece, square, target, attacked)
                out[3 * i + 1 + view] = row | -i64(counts_once & (square < attacked))
                piece, target = _other_side(piece), _other_side(target)
        return count
