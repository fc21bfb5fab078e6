import json

import chess
import chess.pgn
import numpy as np
import pytest

from chesseval.board.notation import from_chess
from chesseval.board.positions import Marker
from chesseval.errors import DataError
from tests.support import assert_rows, game_rows, read, write

SPELT = {1.0: "1-0", 0.5: "1/2-1/2", 0.0: "0-1"}


def for_mover(row, value):
    return value if row.board.turn else -value


def assert_moves(found, rows):
    assert found.move.tolist() == [from_chess(row.board, row.move) for row in rows]


def test_epd_opcodes(tmp_path, rows):
    text = "".join(f'{row.board.epd()} bm e4; ce {for_mover(row, row.cp)}; c9 "{SPELT[row.result]}";\n' for row in rows)
    assert_rows(read(write(tmp_path / "a", text)), rows, fields=4)
    with pytest.raises(DataError, match=f"line {len(rows)}"):
        read(write(tmp_path / "a", text[:-4]))


def test_four_field_fens_with_labels_after_spaces(tmp_path, rows):
    assert_rows(
        read(write(tmp_path / "a", "".join(f"{r.board.epd()} {r.cp} {r.result}\n" for r in rows))), rows, fields=4
    )


def test_lichess_evaluations_come_from_the_deepest_search(tmp_path, rows):
    def line(row):
        deep = {"depth": 30, "pvs": [{"cp": row.cp, "line": f"{row.move} e2e4"}, {"cp": 1, "line": ""}]}
        return json.dumps({"fen": row.board.epd(), "evals": [{"depth": 9, "pvs": [{"mate": 2}]}, deep]}) + "\n"

    text = "".join(map(line, rows))
    found = read(write(tmp_path / "a", text))
    assert_rows(found, rows, ["cp"], fields=4)
    assert_moves(found, rows)
    with pytest.raises(DataError, match=f"line {len(rows)}: .*JSON"):
        read(write(tmp_path / "a", text[:-20]))


def test_lichess_table_has_mates_and_sidelines(tmp_path, rows):
    a, b = rows[0].fen, rows[1].fen
    text = f"fen,line,depth,knodes,cp,mate\n{a},e2e4,20,5,11,\n{a},d2d4,30,5,22,\n{a},c2c4,30,5,3,\n{b},e7e5,9,5,,-2\n"
    found = read(write(tmp_path / "a", text))
    assert found.cp[found.marker != Marker.SIDELINE].tolist() == [22, -31996]


def test_stockfish_plain(tmp_path, rows):
    text = "".join(
        f"fen {r.fen}\nmove {r.move}\nscore {for_mover(r, r.cp)}\nply {r.board.ply()}\n"
        f"result {for_mover(r, int(2 * r.result - 1))}\ne\n"
        for r in rows
    )
    found = read(write(tmp_path / "a", text), pawn_units=100)
    assert_rows(found, rows)
    assert_moves(found, rows)
    assert len(np.unique(found.game)) == 12
    assert read(tmp_path / "a").cp[5] == pytest.approx(rows[5].cp * 100 / 208)
    for damaged, line in ((text[:-2], 6 * len(rows) - 5), (text.replace("score", "x", 1), 1)):
        with pytest.raises(DataError, match=f"line {line}: a record needs"):
            read(write(tmp_path / "a", damaged))


def as_pgn(rows, comment):
    games = []
    for number in sorted({row.game for row in rows}):
        own = [row for row in rows if row.game == number]
        node = game = chess.pgn.Game()
        game.setup(own[0].board)
        game.headers["Result"] = SPELT[own[0].result]
        for row, after in zip(own, [*own[1:], None], strict=True):
            node = node.add_variation(row.move, comment=comment(row, after))
        games.append(f"{game}\n\n")
    return "".join(games)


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
