import io
import random
import re
from functools import partial

import chess.pgn
import numpy as np
import pytest

from chesseval.board.fen_writer import to_fens
from chesseval.errors import DataError
from chesseval.formats import pgn
from tests.formats.test_texts import assert_moves
from tests.formats.writers import as_pgn, for_mover, games_of
from tests.support import assert_rows, game_rows, read, shared, write


def pawns(row):
    return f"{for_mover(row, row.cp) / 100:+.2f}"


def cutechess(row, _):
    return f"{pawns(row)}/12 0.1s"


def commented(tmp_path, *comments):
    moves = " ".join(f"{move} {{{text}}}" for move, text in zip(["e4", "e5", "Nf3", "Nc6"], comments, strict=False))
    return read(write(tmp_path / "a", f'[Result "1-0"]\n\n{moves} 1-0\n'))


@pytest.mark.parametrize("chess960", [False, True])
def test_engine_comments_are_the_movers_before_the_move(tmp_path, chess960):
    rows = game_rows(12, chess960)
    found = read(write(tmp_path / "a", as_pgn(rows, lambda row, _: f"{for_mover(row, row.cp) / 100:+.2f}/12 0.1s")))
    assert_rows(found, rows)
    assert_moves(found, rows)


def test_lichess_comments_are_whites_after_the_move(tmp_path, rows):
    found = read(write(tmp_path / "a", as_pgn(rows, lambda _, after: f"[%eval {after.cp / 100}]" if after else "")))
    assert_rows(found, [row._replace(cp=np.nan) if row.board.ply() == 0 else row for row in rows])


@pytest.mark.parametrize(
    ("ending", "cause"), [("1. e4 e5 2. Ke3 1-0", "illegal"), ("1. e4 e5", "ends in"), ("1. e4 0-1", "differs")]
)
def test_a_bad_game_is_named_by_its_line(tmp_path, ending, cause):
    with pytest.raises(DataError, match=f"line 5: .*{cause}"):
        read(write(tmp_path / "a", f'[Result "1-0"]\n\n1. d4 1-0\n\n[Result "1-0"]\n\n{ending}\n'))


def test_a_pgn_with_whites_scores_is_noticed_and_can_be_declared(cli, tmp_path, rows):
    path = write(tmp_path / "a.pgn", as_pgn(rows, lambda row, _: f"{row.cp / 100:+.2f}/12"))
    assert "data.score_pov=white" in cli("train", f"data.train={path}", status=2).err
    assert_rows(read(path, score_pov="white"), rows)


BEFORE_THE_MOVE = {
    "openbench": lambda row, _: f"{pawns(row)} 17/28 583 363004",
    "tcec": lambda row, _: f"d=30, sd=50, mt=1000, pv=e4 e5, wv={row.cp / 100:.2f}, R50=49, mb=+0+0+0+0+0,",
    "c-chess-cli": lambda row, _: f"{for_mover(row, row.cp)}/12 120ms",
    "c-chess-cli without times": lambda row, _: f"{for_mover(row, row.cp)}/12",
    "bare": lambda row, _: pawns(row),
}
AFTER_THE_MOVE = {
    "chessbase": lambda row: f"Some prose. [%emt 0:00:07] [%eval {row.cp},20]",
    "chessbase, wrapped": lambda row: f"[%eval\n{row.cp},20]",
    "python-chess": lambda row: f"[%eval {row.cp / 100:.2f},20]",
}


@pytest.mark.parametrize("dialect", BEFORE_THE_MOVE)
def test_dialects_that_score_the_position_before_the_move(tmp_path, rows, dialect, caplog):
    assert_rows(read(write(tmp_path / "a", as_pgn(rows, BEFORE_THE_MOVE[dialect]))), rows)
    assert bool(caplog.text) == ("does not say whose score" in caplog.text) == (dialect == "bare")


@pytest.mark.parametrize("dialect", AFTER_THE_MOVE)
def test_dialects_that_score_the_position_after_it(tmp_path, rows, dialect):
    found = read(write(tmp_path / "a", as_pgn(rows, lambda _, after: AFTER_THE_MOVE[dialect](after) if after else "")))
    assert_rows(found, [row._replace(cp=np.nan) if row.board.ply() == 0 else row for row in rows])


def test_chessbases_list_of_scores(tmp_path):
    found = read(write(tmp_path / "a", '[Result "*"]\n\n{[%evp 0,3,29,32767,\n-40,-29997]} 1. e4 e5 2. Nf3 *'))
    np.testing.assert_array_equal(found.cp, [29, np.nan, -40, -31997])


@pytest.mark.parametrize(
    ("comments", "scores"),
    [
        (["+M5/24 0.06s", "-M4/20 0.1s"], [31995, 31996]),
        (["M3/24 60ms", "-M2/20 10ms"], [31995, 31996]),  # c-chess-cli counts moves
        (["d=1, wv=M1,", "d=1, wv=-M1,"], [31999, -31999]),
        (["+0.00/1 0s", "0.00/0 0.000s", "0.00/20 1.5s", "+0.00/0"], [np.nan, np.nan, 0, 0]),
        (["book", "unknown", "+0.57 17/28 583 363004, White wins by adjudication"], [np.nan, np.nan, 57]),
    ],
)
def test_mates_and_book_moves(tmp_path, comments, scores):
    np.testing.assert_array_equal(commented(tmp_path, *comments).cp, scores)


def test_numbers_in_no_known_dialect_are_shown(tmp_path, caplog):
    assert np.isnan(commented(tmp_path, "[%clk 0:03:00]", "score: 35 at depth 12").cp).all()
    assert "line 1" in caplog.text and "{score: 35 at depth 12}" in caplog.text


@pytest.mark.parametrize(
    ("termination", "words", "forfeited"),
    [
        *((text, "", True) for text in ("Time forfeit", "abandoned", "illegal move", "Rules Infraction")),
        *(("", f", Black {text}", True) for text in ("loses on time", "disconnects", "makes an illegal move: a1a1")),
        ("adjudication", ", White wins by adjudication", False),
    ],
)
def test_a_forfeited_game_keeps_only_its_scores(tmp_path, rows, termination, words, forfeited):
    text = as_pgn(rows[:9], lambda row, after: cutechess(row, after) + words * (not after), Termination=termination)
    assert_rows(read(write(tmp_path / "a", text)), rows[:9], ["cp"] if forfeited else ["cp", "result"])


@pytest.mark.parametrize("gap", ["\n", " ", "\r\n\r\n"])
def test_games_need_no_blank_line_between_them(tmp_path, rows, gap, monkeypatch):
    monkeypatch.setattr(pgn, "BLOCK_BYTES", 1 << 12)
    text = gap.join(as_pgn(game, cutechess).strip() for game in games_of(rows) * 10)
    assert_rows(read(write(tmp_path / "a", text)), rows * 10)


def main_lines(text):
    stream, fens = io.StringIO(text), []
    while game := chess.pgn.read_game(stream):
        assert not game.errors
        board = game.board()
        for move in game.mainline_moves():
            fens.append(board.fen())
            board.push(move)
    return fens


@pytest.mark.parametrize("chess960", [False, True])
def test_annotated_games_have_python_chesss_main_line(tmp_path, chess960):
    rng, games = random.Random(0), []
    for own in games_of(game_rows(12, chess960)):
        node = game = chess.pgn.Game.from_board(own[0].board)
        for row in own:
            before, node = node, node.add_variation(row.move, comment=rng.choice(["", "(Qh5 1-0; [x", ""]))
            node.nags = set(rng.sample(range(1, 20), rng.randrange(2)))
            if rng.random() < 0.2:
                before.add_variation(rng.choice(list(row.board.legal_moves)), comment="a ) b")
        games.append(f"% escaped e4\n{game}\n\n")
    text = "".join(games)
    for spelling in (text, text.replace("O-O-O", "0-0-0").replace("O-O", "0-0"), re.sub(r"=([QRBN])", r"\1", text)):
        assert to_fens(read(write(tmp_path / "a", spelling))) == main_lines(text)


@pytest.mark.parametrize("name", ["avalanche-cutechess.pgn", "lichess-db.pgn"])
def test_real_games_have_python_chesss_main_line(name):
    found, path = read(shared(f"samples/{name}")), shared(f"samples/{name}")
    assert to_fens(found[found.move != 0]) == main_lines(path.read_text())
    games = iter(partial(chess.pgn.read_game, io.StringIO(path.read_text())), None)
    played_out = [game for game in games if game.headers.get("Termination") in (None, "Normal", "adjudication")]
    assert np.isfinite(found.result[found.move != 0]).sum() == sum(len(list(x.mainline())) for x in played_out)
