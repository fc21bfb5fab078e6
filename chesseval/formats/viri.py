"""viriformat: games, each a marlinformat record, then 4 bytes (move, score) a position, then 4 zero bytes."""

import numpy as np

from chesseval.board.faults import BAD_MOVE, OK
from chesseval.board.moves import is_playable, play, settle_en_passant
from chesseval.board.positions import Positions
from chesseval.board.state import new_states, pack, unpack
from chesseval.formats.base import Decoded, Format, Labels
from chesseval.formats.marlin import encode_boards, read_record
from chesseval.formats.records import int16_at, integer_scores, mostly_valid, scan_games
from chesseval.runtime.jit import Array, i64, kernel

HEADER_WORDS = 8  # of 32 bits


@kernel
def _complete_games(words: Array) -> tuple[int, int]:
    """Return how many words the complete games take, and how many positions they hold."""
    end = rows = 0
    at = HEADER_WORDS
    while at < len(words):
        if words[at] == 0:
            rows += at - end - HEADER_WORDS
            end = at + 1
            at += HEADER_WORDS
        at += 1
    return end, rows


@kernel
def _replay(
    words: Array, state: Array, header: Array, boards: Array, cp: Array, result: Array, faults: Array, starts: Array
) -> None:
    """Decode complete games. A fault spoils the rest of its game."""
    at = row = 0
    while row < len(boards):
        for i in range(4):
            header[i] = i64(words[at + 2 * i]) | i64(words[at + 2 * i + 1]) << 32
        fault = read_record(header, boards[row])
        if fault == OK:
            unpack(boards[row], state)
            settle_en_passant(state)
        starts[row] = True
        at += HEADER_WORDS
        while words[at]:
            entry = i64(words[at])
            if fault == OK and not is_playable(state, entry & 0xFFFF):
                fault = BAD_MOVE
            if fault == OK:
                pack(state, entry & 0xFFFF, boards[row])
                play(state, entry & 0xFFFF)
            cp[row], result[row], faults[row] = int16_at(entry, 16), header[3] >> 48 & 0xFF, fault
            row += 1
            at += 1
        at += 1


def _words(data: bytes) -> Array:
    return np.frombuffer(data, np.uint32, len(data) // 4)


def decode(data: bytes) -> Decoded:
    _, rows = _complete_games(_words(data))
    positions, faults, starts = Positions.blank(rows), np.empty(rows, np.uint8), np.zeros(rows, bool)
    state, header = new_states(1)[0], np.empty(4, np.int64)
    _replay(_words(data), state, header, positions.boards, positions.cp, positions.result, faults, starts)
    return Decoded(positions, faults, starts=starts)


def complete_games(data: bytes) -> tuple[int, int]:
    words, rows = _complete_games(_words(data))
    return 4 * words, rows


def recognise(head: bytes) -> bool:
    """A file of one cut-off game has no terminator, so the head is given one."""
    decoded = decode(head[: len(head) & ~3] + bytes(4))
    return mostly_valid(decoded) and not decoded.faults[0]


def encode_games(rows: Positions, starts: Array) -> bytes:
    """Encode positions that have moves and labels. `starts` is True on the first position of each game."""
    game, firsts = np.cumsum(starts) - 1, np.flatnonzero(starts)
    words = np.zeros(len(rows) + (HEADER_WORDS + 1) * len(firsts), np.uint32)
    places = np.arange(len(rows)) + (HEADER_WORDS + 1) * game + HEADER_WORDS
    words[places] = rows.move | integer_scores(rows).view(np.uint16).astype(np.uint32) << 16
    words[places[firsts, None] + np.arange(-HEADER_WORDS, 0)] = encode_boards(rows[firsts]).view(np.uint32)
    return words.tobytes()


FORMAT = Format(
    name="viri",
    counts_in="record",
    labels=Labels(result_coding="points"),
    recognise=recognise,
    scan=lambda path, _reading: scan_games(path, complete_games),
    decode=lambda _file, _block, data: decode(data),
)
