import gzip
import random

import numpy as np
import pytest

from chesseval.board.notation import from_chess
from chesseval.board.positions import Marker
from chesseval.errors import DataError
from chesseval.formats import bullet
from tests.formats.writers import BINARY, as_mover, binpack_games
from tests.support import assert_rows, game_rows, positions_of, read, write


@pytest.mark.parametrize(
    ("name", "chess960"),
    [("marlin", True), ("viri", True), ("monty", True), *((x, False) for x in ("viri", "binpack", "sfbin", "monty"))],
)
def test_real_boards_are_recognised_and_read(tmp_path, name, chess960):
    rows = game_rows(12, chess960)
    content = BINARY[name](rows) * 2
    found = read(write(tmp_path / "data.bin", content), pawn_units=100)
    assert_rows(found, rows * 2)
    assert_rows(read(write(tmp_path / "data.gz", gzip.compress(content)), pawn_units=100), rows * 2)
    if name != "marlin":
        assert found.move.tolist() == [from_chess(row.board, row.move) for row in rows] * 2
        assert len(np.unique(found.game)) == 12


def test_grapheus_is_read_and_its_count_is_checked(tmp_path, rows):
    content = BINARY["grapheus"](rows)
    assert_rows(read(write(tmp_path / "a.bin", content)), rows)
    for damaged in (content[:-32], content + content[-32:]):
        with pytest.raises(DataError, match=f"{len(rows):,}"):
            read(write(tmp_path / "a.bin", damaged))


@pytest.mark.parametrize("name", ["sfbin", "binpack"])
def test_zeros_in_shuffled_data_are_true(tmp_path, rows, name):
    scored = [row._replace(cp=500 * (n % 3 > 0), result=1.0, game=n) for n, row in enumerate(rows)]
    random.Random(0).shuffle(scored)
    found = read(write(tmp_path / "a", BINARY[name](scored)))
    assert (found.cp == 0).sum() > 300 and not found.marker.any()


def test_bulletformat_is_read_and_written_from_the_movers_side(tmp_path, rows):
    content = BINARY["bullet"](rows)
    assert_rows(read(write(tmp_path / "data.bin", content)), [as_mover(row) for row in rows], fields=2)
    assert bullet.encode(positions_of(rows)) == content


def test_placeholder_zeros_are_marked(tmp_path, rows):
    game = [row._replace(cp=cp, result=1.0) for row, cp in zip(rows, [0, 20, 0, 500, 0, 0, 30, 0], strict=False)]
    assert np.flatnonzero(read(write(tmp_path / "a", binpack_games(game))).marker == Marker.PLACEHOLDER).tolist() == [
        4,
        5,
    ]


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("lost", [1, 4, 21])
def test_a_truncated_file_is_an_error(tmp_path, rows, name, lost):
    with pytest.raises(DataError, match=r"cut\.bin.*truncated"):
        read(write(tmp_path / "cut.bin", BINARY[name](rows)[:-lost]), skip_bad_rows=True)


@pytest.mark.parametrize("name", ["marlin", "bullet"])
def test_a_damaged_record_is_named_or_skipped(tmp_path, rows, name):
    content = bytearray(BINARY[name](rows))
    content[32 * 99 + 8] = 0x77
    with pytest.raises(DataError, match="record 100: "):
        read(write(tmp_path / "a", bytes(content)))
    assert len(read(tmp_path / "a", skip_bad_rows=True)) == len(rows) - 1


def test_a_huge_chunk_and_unknown_content_are_refused(tmp_path):
    with pytest.raises(DataError, match="limit is 100 MiB"):
        read(write(tmp_path / "a", b"BINP\xff\xff\xff\xff"))
    with pytest.raises(DataError, match="known formats"):
        read(write(tmp_path / "a", np.random.default_rng(0).bytes(6400)))
