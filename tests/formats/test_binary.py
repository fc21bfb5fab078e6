import gzip
import os
import struct

import chess
import numpy as np
import pytest

from chesseval.board.notation import from_chess
from chesseval.board.positions import Marker
from chesseval.errors import DataError
from chesseval.formats import bullet
from chesseval.formats.binpack_writer import encode_games
from tests.support import assert_rows, finished, game_rows, positions_of, python, read, write


def pieces(board, castling=0):
    codes = [
        (6 if castling >> square & 1 else piece.piece_type - 1) + 8 * (not piece.color)
        for square, piece in sorted(board.piece_map().items())
    ]
    return struct.pack("<Q", board.occupied) + sum(code << 4 * i for i, code in enumerate(codes)).to_bytes(16, "little")


def marlin_record(row, cp=None):
    board = row.board
    state = (board.ep_square if board.has_legal_en_passant() else 64) | 128 * (not board.turn)
    labels = row.cp if cp is None else cp, int(2 * row.result)
    return pieces(board, board.castling_rights) + struct.pack(
        "<BBHhBx", state, board.halfmove_clock, board.fullmove_number, *labels
    )


def as_mover(row):
    board = row.board.copy() if row.board.turn else row.board.mirror()
    cp, result = (row.cp, row.result) if row.board.turn else (-row.cp, 1 - row.result)
    return row._replace(fen=board.fen(), board=board, cp=cp, result=result)


def bullet_record(row):
    _, cp, result, _, board, _ = as_mover(row)
    return pieces(board) + struct.pack(
        "<hBBB3x", cp, int(2 * result), board.king(chess.WHITE), board.king(chess.BLACK) ^ 56
    )


def viri_games(rows):
    games = [[row for row in rows if row.game == number] for number in sorted({row.game for row in rows})]
    entries = [b"".join(struct.pack("<Hh", from_chess(row.board, row.move), row.cp) for row in game) for game in games]
    return b"".join(marlin_record(game[0], 0) + own + bytes(4) for game, own in zip(games, entries, strict=True))


def binpack_games(rows):
    games = positions_of(rows)
    games.move[:], games.game[:] = [from_chess(row.board, row.move) for row in rows], [row.game for row in rows]
    return encode_games(games)


WRITERS = {
    "marlin": lambda rows: b"".join(map(marlin_record, rows)),
    "bullet": lambda rows: b"".join(map(bullet_record, rows)),
    "viri": viri_games,
    "binpack": binpack_games,
}


@pytest.mark.parametrize(("name", "chess960"), [("marlin", True), ("viri", False), ("viri", True), ("binpack", False)])
def test_real_boards_are_recognised_and_read(tmp_path, name, chess960):
    rows = game_rows(12, chess960)
    content = WRITERS[name](rows) * 2
    found = read(write(tmp_path / "data.bin", content), pawn_units=100)
    assert_rows(found, rows * 2)
    assert_rows(read(write(tmp_path / "data.gz", gzip.compress(content)), pawn_units=100), rows * 2)
    if name != "marlin":
        assert found.move.tolist() == [from_chess(row.board, row.move) for row in rows] * 2
        assert len(np.unique(found.game)) == 12


def test_bulletformat_is_read_and_written_from_the_movers_side(tmp_path, rows):
    content = WRITERS["bullet"](rows)
    assert_rows(read(write(tmp_path / "data.bin", content)), [as_mover(row) for row in rows], fields=2)
    assert bullet.encode(positions_of(rows)) == content


def test_placeholder_zeros_are_marked(tmp_path, rows):
    game = [row._replace(cp=cp, result=1.0) for row, cp in zip(rows, [0, 20, 0, 500, 0, 0, 30, 0], strict=False)]
    assert np.flatnonzero(read(write(tmp_path / "a", binpack_games(game))).marker == Marker.PLACEHOLDER).tolist() == [
        4,
        5,
    ]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("lost", [1, 4, 21])
def test_a_truncated_file_is_an_error(tmp_path, rows, name, lost):
    with pytest.raises(DataError, match=r"cut\.bin.*truncated"):
        read(write(tmp_path / "cut.bin", WRITERS[name](rows)[:-lost]), skip_bad_rows=True)


@pytest.mark.parametrize("name", ["marlin", "bullet"])
def test_a_damaged_record_is_named_or_skipped(tmp_path, rows, name):
    content = bytearray(WRITERS[name](rows))
    content[32 * 99 + 8] = 0x77
    with pytest.raises(DataError, match="record 100: "):
        read(write(tmp_path / "a", bytes(content)))
    assert len(read(tmp_path / "a", skip_bad_rows=True)) == len(rows) - 1


def test_a_huge_chunk_and_unknown_content_are_refused(tmp_path):
    with pytest.raises(DataError, match="limit is 100 MiB"):
        read(write(tmp_path / "a", b"BINP\xff\xff\xff\xff"))
    with pytest.raises(DataError, match="known formats"):
        read(write(tmp_path / "a", np.random.default_rng(0).bytes(6400)))


def test_fuzzing_with_bounds_checks_finds_nothing(tmp_path, rows):
    for name, writer in WRITERS.items():
        write(tmp_path / name, writer(rows[:300]))
    write(tmp_path / "fen", "\n".join(row.fen for row in rows[::7] + game_rows(12, True)[::7]))
    out, _ = finished(python("-m", "tests.formats.fuzz", tmp_path, 1500, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}))
    assert [line.split(":")[0] for line in out.splitlines()] == ["fen", "bullet", "marlin", "viri", "binpack"]
