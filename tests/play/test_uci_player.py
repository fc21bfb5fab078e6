import sys
from contextlib import closing

import chess
import chess.engine
import pytest

from chesseval.errors import EngineError
from chesseval.play.player import Limit
from chesseval.play.uci_player import UciPlayer
from tests.support import scripted_engine, stockfish


@pytest.mark.parametrize(
    "start", [chess.Board(), chess.Board.from_chess960_pos(700), chess.Board("6k1/8/6K1/8/8/8/8/R7 b - -")]
)
def test_moves_and_scores_are_those_that_python_chess_gets(start):
    board, limit = start.copy(), Limit(depth=4)
    with (
        closing(UciPlayer(stockfish(), {"hash": "2"}, 60)) as ours,
        chess.engine.SimpleEngine.popen_uci(stockfish(), timeout=60) as theirs,
    ):
        theirs.configure({"Hash": 2})
        ours.new_game(limit)
        while board.ply() < 40 and not board.is_game_over():
            move, cp, *_ = ours.choose(board, limit, {})
            played = theirs.play(board, chess.engine.Limit(depth=4), info=chess.engine.INFO_SCORE)
            score = played.info["score"].relative
            assert move == played.move
            assert cp == (
                score.score()
                if not score.is_mate()
                else 32_001 - 2 * score.mate()
                if score.mate() > 0
                else -32_000 - 2 * score.mate()
            )
            board.push(move)
        assert ours.name == theirs.id["name"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"Treads": "1"}, "no option Treads.*Threads"), ({"Hash": "0"}, "takes 1 to"), ({"Ponder": "1"}, "true or false")],
)
def test_an_option_that_the_engine_would_pass_over_is_refused(options, message):
    with pytest.raises(EngineError, match=message):
        UciPlayer(stockfish(), options, 60)


@pytest.mark.skipif(sys.platform == "win32", reason="the engine is a script")
def test_clocks_are_sent_and_only_the_best_lines_score_is_taken(tmp_path):
    lines = "info multipv 1 score cp 7 pv e2e4", "info multipv 2 score cp -9", "info string score cp 1", "bestmove e2e4"
    engine = scripted_engine(tmp_path, f"open('heard', 'w').write(line); print(*{lines}, sep='\\r\\n', flush=True)")
    with closing(UciPlayer(str(engine), {}, 60)) as player:
        choice = player.choose(chess.Board(), Limit(clock=8, increment=0.08), {chess.WHITE: 7.5, chess.BLACK: 0.0001})
        assert choice[:3] == (chess.Move.from_uci("e2e4"), 7, 0)
        assert (tmp_path / "heard").read_text() == "go wtime 7500 btime 1 winc 80 binc 80\n"
        with pytest.raises(EngineError, match="no option UCI_Chess960"):
            player.choose(chess.Board.from_chess960_pos(1), Limit(depth=1), {})


@pytest.mark.skipif(sys.platform == "win32", reason="the engine is a script")
def test_a_bound_is_not_the_score(tmp_path):
    lines = "info depth 4 score cp 7 pv e2e4", "info depth 5 score cp 90 lowerbound pv e2e4", "bestmove e2e4"
    with closing(
        UciPlayer(str(scripted_engine(tmp_path, f"print(*{lines}, sep='\\n', flush=True)")), {}, 60)
    ) as player:
        assert player.choose(chess.Board(), Limit(nodes=9), {})[1:3] == (7, 4)
