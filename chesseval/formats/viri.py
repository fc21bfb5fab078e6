"""viriformat: games, each a marlinformat record, then 4 bytes (move, score) a position, then 4 zero bytes."""

import numpy as np

from chesseval.board.faults import BAD_MOVE, OK
from chesseval.board.moves import is_playable, play, settle_en_passant
from chesseval.board.positions import Positions
from chesseval.board.state import new_states, pack, unpack
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import Decoded, Format, Labels, Scan
from chesseval.formats.marlin import encode_boards, read_record
from chesseval.formats.records import int16_at, mostly_sound, whole_scores
from chesseval.runtime.jit import Array, i64, kernel
from chesseval.storage.streams import Block, errors_of, open_stream

HEADER_WORDS = 8  # of 32 bits
BLOCK_BYTES = 1 << 18


@kernel
def _whole_games(words: Array) -> tuple[int, int]:
    """How many words the complete games take, and how many positions they hold."""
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
        problem = read_record(header, boards[row])
        if problem == OK:
            unpack(boards[row], state)
            settle_en_passant(state)
        starts[row] = True
        at += HEADER_WORDS
        while words[at]:
            entry = i64(words[at])
            if problem == OK and not is_playable(state, entry & 0xFFFF):
                problem = BAD_MOVE
            if problem == OK:
                pack(state, entry & 0xFFFF, boards[row])
                play(state, entry & 0xFFFF)
            cp[row], result[row], faults[row] = int16_at(entry, 16), header[3] >> 48 & 0xFF, problem
            row += 1
            at += 1
        at += 1


def _words(data: bytes) -> Array:
    return np.frombuffer(data, np.uint32, len(data) // 4)


def decode(data: bytes) -> Decoded:
    _, rows = _whole_games(_words(data))
    positions, faults, starts = Positions.blank(rows), np.empty(rows, np.uint8), np.zeros(rows, bool)
    state, header = new_states(1)[0], np.empty(4, np.int64)
    _replay(_words(data), state, header, positions.boards, positions.cp, positions.result, faults, starts)
    return Decoded(positions, faults, starts=starts)


def scan(path: str, _reading: Reading) -> Scan:
    blocks: list[Block] = []
    start, first, data = 0, 1, b""
    with errors_of(path), open_stream(path) as stream:
        while more := stream.read(BLOCK_BYTES):
            data += more
            words, rows = _whole_games(_words(data))
            if rows:
                blocks.append(Block(start, start + 4 * words, first, rows))
            start, first, data = start + 4 * words, first + rows, data[4 * words :]
            if len(data) > BLOCK_BYTES:
                raise DataError(f"{path}, record {first}: a game of over {BLOCK_BYTES // 4:,} moves; this is damage")
    if data:
        raise DataError(f"{path}, record {first}: the file is truncated in the middle of a game")
    return Scan(blocks, joinable=True)


def recognise(head: bytes) -> bool:
    """A file of one cut-off game has no terminator, so the head is given one."""
    decoded = decode(head[: len(head) & ~3] + bytes(4))
    return mostly_sound(decoded) and not decoded.faults[0]


def encode_game(game: Positions) -> bytes:
    """One game, from its consecutive positions with their moves and labels."""
    entries = np.stack([game.move, whole_scores(game).view(np.uint16)], axis=1)
    return encode_boards(game[:1]).tobytes() + entries.tobytes() + bytes(4)


FORMAT = Format(
    name="viri",
    unit="record",
    labels=Labels(result_coding="points"),
    recognise=recognise,
    scan=scan,
    decode=lambda _file, _block, data: decode(data),
)
