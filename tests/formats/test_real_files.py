"""Files that other programs wrote, with what those programs say is in them."""

import chess
import numpy as np
import polars as pl
import pytest

from chesseval.board.fen_writer import to_fens
from chesseval.board.notation import to_uci
from chesseval.board.positions import Marker
from chesseval.formats import bullet
from tests.support import read, shared

AS_STORED = {"score_pov": "white", "result_pov": "white", "pawn_units": 100}


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("batch.bf", 16_273),
        ("ep1.binpack", 3),
        ("small.binpack", 434_921),
        ("small-converted.binpack", 3969),
        ("test-vf.bin", 1093),
        ("test-vf-unpacked.bin", 1093),
    ],
)
def test_binary_files_match_their_makers_decoders(name, rows):
    found, wanted = read(shared(f"samples/{name}"), **AS_STORED), pl.read_csv(shared(f"samples/{name}.expected.csv"))
    assert len(found) == rows
    found, is_stockfish = found[: len(wanted)], "ply" in wanted
    assert to_fens(found) == [chess.Board(fen, chess960=True).fen() for fen in wanted["fen"]]
    assert np.nan_to_num(found.cp, nan=32002).tolist() == wanted["cp"].replace(-32002, 32002).to_list()
    assert (2 * found.result - is_stockfish).tolist() == wanted["result"].to_list()
    if "move" in wanted:
        assert [to_uci(int(move), not is_stockfish) for move in found.move] == wanted["move"].to_list()
    if is_stockfish:
        assert found.ply.tolist() == wanted["ply"].to_list()


@pytest.mark.parametrize(
    ("name", "scores", "results", "first_score"),
    [
        ("dfrc.stm.csv", 1468, 1468, -20),
        ("mctschess-fen-cp.txt", 2210, 0, 273),
        ("chessdata-joined.csv", 2361, 0, -68),
        ("ethereal-result-score.epd", 100, 100, -154),
        ("samplefen1000.epd", 0, 1000, np.nan),
        ("lichess-resolved.book", 0, 2555, np.nan),
        ("documented-sample.jsonl", 1, 0, 311),
        ("small-converted.plain", 1475, 1501, 72 / 2.08),
        ("avalanche-cutechess.pgn", 4860, 4428, 86),  # 5 games are forfeited
        ("lichess-db.pgn", 2216, 1980, np.nan),  # 12 are lost on time
        ("openings.epd", 0, 0, np.nan),
    ],
)
def test_text_files_have_their_labels(name, scores, results, first_score):
    found = read(shared(f"samples/{name}"))
    assert (np.isfinite(found.cp).sum(), np.isfinite(found.result).sum()) == (scores, results)
    assert found.cp[0] == pytest.approx(first_score, nan_ok=True)


def test_one_set_of_games_agrees_in_four_formats():
    text, sampled = (
        read(shared("samples/games.txt")),
        read(shared("samples/games.stm.csv"), score_pov="stm", result_pov="stm"),
    )
    for other in (sampled, read(shared("samples/games.bin"))):
        assert [chess.Board(fen).fen() for fen in to_fens(other)] == [chess.Board(fen).fen() for fen in to_fens(text)]
        assert (other.cp == text.cp).all() and (other.result == text.result).all()
    content = shared("samples/games.data").read_bytes()
    assert bullet.encode(text) == bullet.encode(read(shared("samples/games.data"))) == content


def test_markers_are_counted():
    """nnue-pytorch counts one more placeholder: a zero that opens a game, after another game's last score."""
    markers = read(shared("samples/small.binpack")).marker
    assert ((markers == Marker.NO_SCORE).sum(), (markers == Marker.PLACEHOLDER).sum()) == (10_200, 47_090)


@pytest.mark.parametrize(
    ("pattern", "totals"),
    [
        ("train-*.binpack", [290_779_135, 2_719_621, 576_754, 2_703_625]),
        ("valid.binpack", [8_253_068, 93_371, 13_935, 92_694]),
    ],
)
def test_self_play_counts_and_sums(pattern, totals):
    found = read(shared("selfplay") / pattern, **AS_STORED)
    assert [found.cp.sum(dtype=np.float64), *np.bincount((2 * found.result).astype(int))] == totals


def test_only_the_samplers_files_look_like_the_other_view(cli):
    for path in shared("samples").iterdir():
        if not path.name.endswith((".md", ".expected.csv")):
            warnings = " ".join(cli("inspect", path, "--json").json["warnings"])
            assert ("score_pov=stm" in warnings) == ("result_pov=stm" in warnings) == (".stm." in path.name), path
            assert "pov=white" not in warnings and "reversed" not in warnings, path
