import io
import sys
import threading
from pathlib import Path

import chess
import chess.engine
import chess.syzygy
import pytest

from chesseval import load
from chesseval.play.uci import Session
from tests.support import random_net, write

LICHESS_BOT = {"Move Overhead": 100, "Threads": 4, "Hash": 512, "SyzygyPath": "./syzygy/", "UCI_ShowWDL": True}


def talk(net, *lines):
    Session(str(net), output := io.StringIO()).run(lines)
    return output.getvalue()


def test_uci_limits_mates_and_options(trained):
    assert talk(trained, "uci").endswith("uciok\n")
    assert "score mate 2" in talk(trained, "position fen kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1", "go mate 2")
    for go in ("go nodes 500", "go movetime 20", "go wtime 300 btime 300 winc 1 binc 1", "go infinite"):
        out = talk(
            trained,
            "setoption name Hash value 2",
            "position startpos moves e2e4",
            "position startpos moves e2e4 e7e5",
            go,
            "isready",
            "stop",
        )
        assert out.count("bestmove") == 1 and "readyok" in out and "error" not in out
        assert chess.Board("rnbqkbnr/pppp1ppp/8/4p3/4P3/8/PPPP1PPP/RNBQKBNR w KQkq -").parse_uci(
            out.split("bestmove ")[1].split()[0]
        )
    only_castling_mates = "position fen 4rkr1/4p1p1/8/8/8/8/8/4K2R w K - 0 1 moves"
    assert "error" not in talk(trained, only_castling_mates + " e1g1", "go depth 1")
    assert "error" not in talk(
        trained, "setoption name UCI_Chess960 value true", only_castling_mates + " e1h1", "go depth 1"
    )


def test_uci_loads_another_net_and_survives_bad_commands(trained, tmp_path):
    random_net("simple").save(tmp_path / "a net.pt")
    out = talk(
        trained,
        "setoption name EvalFile value absent.bin",
        f"setoption name EvalFile value {tmp_path / 'a net.pt'}",
        "eval",
    )
    assert "error: absent.bin" in out
    assert f"static score {load(tmp_path / 'a net.pt').evaluate(chess.Board(), quantised=True)[0]:.0f} " in out
    out = talk(trained, "nonsense", "position startpos moves e2e5", "go depth 1", "position startpos", "go depth 1")
    assert out.count("bestmove") == 2 and out.count("bestmove 0000") == 1


def test_a_fault_of_a_users_block_in_a_search_is_reported(cli, tmp_path):
    random_net("simple", inputs=[{"_target_": "tests.classes.FailsWithoutQueens"}]).save(tmp_path / "a.pt")
    Session("a.pt", output := io.StringIO(), trust_code=True).run(
        ["position fen 4k3/8/8/8/8/8/1P6/2K5 w - - 0 1", "go depth 2"]
    )
    assert "gave the row 7" in output.getvalue() and output.getvalue().endswith("bestmove 0000\n")
    games = "--games", 20, "--nodes", 500, "--no-adjudication", "--trust-code"
    assert "gave the row 7" in cli("match", "a.pt", "a.pt", *games, status=2).err


def last_info(out, word):
    return [line for line in out.splitlines() if line.startswith("info depth")][-1].split(f" {word} ")[1].split()[0]


def test_searchmoves_keeps_to_its_moves_for_one_search(trained):
    position = "position fen 4k3/8/8/3q4/4P3/8/8/4K3 w - - 0 1"
    out = talk(trained, position, "go searchmoves e1e2 e1f1 depth 3", "go depth 3")
    first, second = (text.split()[0] for text in out.split("bestmove ")[1:])
    assert first in ("e1e2", "e1f1") and second == "e4d5"


def test_an_elo_limits_the_strength_unless_that_is_refused(trained):
    elo, go = "setoption name UCI_Elo value 1500", "go nodes 30000"
    assert int(last_info(talk(trained, elo, go), "nodes")) < 1000
    refused = talk(trained, "setoption name UCI_LimitStrength value false", elo, go)
    assert int(last_info(refused, "nodes")) >= 30_000 and "plays at full strength" in refused
    assert "takes 1000 to" in talk(trained, "setoption name UCI_Elo value 5")


@pytest.mark.parametrize("ending", ["ponderhit", "stop"])
def test_pondering_answers_only_when_it_is_told_to(trained, ending):
    output, searched = io.StringIO(), threading.Event()
    session = Session(str(trained), output)
    inform = session._inform
    session._inform = lambda report: (inform(report), report.depth == 3 and searched.set())

    def lines():
        yield from ("position startpos moves e2e4", "go ponder wtime 1 btime 1")
        assert searched.wait(120) and "bestmove" not in output.getvalue()
        yield ending

    session.run(lines())
    assert output.getvalue().count("bestmove") == 1


def test_tables_choose_among_the_roots_moves(trained, monkeypatch):
    def outcome(_self, board):  # In these tables, only a rook on h1 wins.
        return -2 if board.rooks == chess.BB_H1 else 0

    monkeypatch.setattr(chess.syzygy.Tablebase, "get_wdl", outcome)
    monkeypatch.setattr(chess.syzygy.Tablebase, "get_dtz", lambda _self, board: -30 + board.king(chess.WHITE))
    tables = f"setoption name SyzygyPath value {write(Path('tables', 'KRvK.rtbw'), b'').parent}"
    assert "bestmove e2f3" in talk(trained, tables, "position fen k7/8/8/8/8/8/4K3/7R w - - 0 1", "go depth 2")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the launcher is a shell script")
def test_a_launcher_plays_under_python_chess_with_the_options_of_lichess_bot(cli, trained):
    cli("export", trained, net := "it's a $(net).bin")
    for _ in range(2):
        cli("uci", net, "--launcher", "my engine")
    with chess.engine.SimpleEngine.popen_uci("./my engine", timeout=300) as engine:
        engine.configure(LICHESS_BOT)
        board = chess.Board()
        assert engine.play(board, chess.engine.Limit(depth=5)).ponder
        for _ in range(6):
            played = engine.play(board, chess.engine.Limit(white_clock=1, black_clock=1), ponder=True)
            board.push(played.move)
            board.push(played.ponder or next(iter(board.legal_moves)))
        lines = engine.analyse(
            chess.Board("4k3/8/8/3q4/4P3/8/8/R3K3 w - - 0 1"), chess.engine.Limit(depth=5), multipv=3
        )
    assert [line["multipv"] for line in lines] == [1, 2, 3] and lines[0]["wdl"].white().total() == 1000
    assert lines[0]["wdl"].white().wins > lines[1]["wdl"].white().wins


def test_a_launcher_replaces_no_other_program_and_quotes_for_windows(cli, trained):
    assert "holds a program" in cli("uci", trained, "--launcher", write(Path("mine"), "#!/bin/sh\n"), status=2).err
    cli("export", trained, "100%.bin")
    cli("uci", "100%.bin", "--launcher", "engine.bat")
    assert Path("engine.bat").read_bytes().endswith(b'100%%.bin"\r\n')
