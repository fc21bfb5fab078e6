"""Threats: a piece that attacks an occupied square, whichever side's piece stands there."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chesseval.board.attacks import EMPTY_BOARD_ATTACKS, KNIGHT_ATTACKS, bishop_attacks, rook_attacks
from chesseval.board.bits import lowest, shr, signed, without_lowest
from chesseval.board.positions import MAX_PIECES, PAWN
from chesseval.config.checks import one_of
from chesseval.errors import ConfigError
from chesseval.features.block import append_bits
from chesseval.runtime.jit import Array, i64, inline

KINDS = "PNBRQK"
TARGETS = {"pawn": "NR", "knight": "PNBRQ", "bishop": "PNBR", "rook": "PNBR", "queen": "PNBRQ", "king": ""}
ORDER = ("side", "kind", "target_side", "target_kind", "square")
_FILE_A, _FILE_H = 0x0101010101010101, signed(0x8080808080808080)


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


class Threats:
    """The defaults give the 59,808 rows of Stockfish and of most engines that have threats.

    `targets` changes, for a kind of attacker, the kinds that it counts as attacking. Two pieces of one kind attack
    each other, and only the threat from the higher square counts, unless `mutual`. Rows are counted through `order`,
    and last through the squares that the attacker reaches on an empty board.
    """

    distinct = True
    most = 8 * MAX_PIECES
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

    @cached_property
    def table(self) -> Array:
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
        table = self.table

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
            yield square, attacked, int(self.table[piece, square, attacked, target])

    @staticmethod
    def listed(pieces: Any, table: Any, out: Any) -> int:
        """List all attacks first and then look up their rows, with few branches, since attacks are unpredictable."""
        planes = (
            pieces[1] | pieces[3] | pieces[5] | pieces[7] | pieces[9] | pieces[11],
            pieces[2] | pieces[3] | pieces[6] | pieces[7] | pieces[10] | pieces[11],
            pieces[4] | pieces[5] | pieces[6] | pieces[7],
            pieces[8] | pieces[9] | pieces[10] | pieces[11],
        )
        occupied = pieces[0] | planes[0] | planes[1] | planes[2] | planes[3]
        attacks = count = 0
        beside = shr(occupied & ~_FILE_A, 1) | (occupied & ~_FILE_H) << 1
        squares = occupied & ~(
            pieces[0] & ~shr(beside, 8) | pieces[6] & ~(beside << 8)
        )  # without pawns that hit nothing
        while squares:
            square, squares = lowest(squares) & 63, without_lowest(squares)
            piece = _piece_at(planes, square)
            sliding = bishop_attacks(square, occupied) | rook_attacks(square, occupied) | KNIGHT_ATTACKS[square]
            attacked = sliding & EMPTY_BOARD_ATTACKS[piece, square] & occupied
            attacks = append_bits(attacked, (64 * piece + square) * 64, out, attacks)
        for i in range(attacks):
            row = out[count] = table[12 * out[i] + _piece_at(planes, out[i] & 63)]
            count += row >= 0
        return count
