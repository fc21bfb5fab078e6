"""No game counts twice, no forfeit passes for strength, and no engine or file holds a command up."""

import json
import re
import signal
import sys
import time
from pathlib import Path

import chess
import pytest

from chesseval.storage.streams import zstd
from tests.support import ROOT, finished, python, read, scripted_engine, stockfish, stored_run, write

pytestmark = pytest.mark.slow

scripts = pytest.mark.skipif(sys.platform == "win32", reason="the engines are scripts")


@pytest.fixture
def book(tmp_path, rows):
    """Four lines, of which two are the same."""
    return write(tmp_path / "book.epd", "".join(f"{rows[n].board.epd()}\n" for n in (0, 1, 2, 2)))


def tags(path, name):
    return re.findall(rf'\[{name} "(.*)"', Path(path).read_text())


@pytest.mark.parametrize("openings", [("--book", "book.epd"), ("--random-plies", 0), ("--random-plies", 1)])
def test_no_opening_is_played_twice_even_across_a_stop(cli, trained, book, openings):
    command = "match", trained, trained, "--nodes", 20, *openings, "--state", "state.json", "--pgn", "a.pgn", "--games"
    cli(*command, 30)
    cli(*command, 80)
    starts = [game.partition('[FEN "')[2].partition('"')[0] for game in Path("a.pgn").read_text().split("[Event")[1:]]
    assert len({" ".join(fen.split()[:2]) for fen in starts}) == 40


def test_datagen_plays_no_game_twice_from_a_small_book(cli, trained, book):
    cli(
        "datagen", "--engine", trained, "--nodes", 20, "--book", book, "--positions", 2000, "--to", "viri", "--out", "a"
    )
    games = json.loads(Path("a/.datagen.json").read_text())["games"]
    assert games > 8 and len(set(read("a").game.tolist())) == games


def test_each_new_datagen_folder_has_games_of_its_own_and_keeps_its_seed(cli, trained):
    command = "datagen", "--engine", trained, "--nodes", 20, "--to", "viri", "--positions"
    for name, count in (("a", 300), ("b", 300), ("a", 600)):
        cli(*command, count, "--out", name)
    assert len(read("a")) == 600 and not set(read("a").game.tolist()) & set(read("b").game.tolist())
    seed = json.loads(Path("b/.datagen.json").read_text())["settings"]["seed"]
    cli(*command, 300, "--out", "c", "--seed", seed)
    assert Path("c/part-00000.viri").read_bytes() == Path("b/part-00000.viri").read_bytes()


@scripts
def test_forfeits_give_no_rating_and_pass_no_sprt(cli, trained, tmp_path):
    engine = scripted_engine(tmp_path, "print('bestmove a1h7', flush=True)")
    report = cli("match", trained, engine, "--nodes", 20, "--sprt", 0, 100, "--json").json
    assert (report["elo"], report["sprt"]["accepted"]) == (None, None)
    assert report["sides"]["A"]["forfeits"] == 0 and report["sides"]["B"]["forfeits"] == report["games"]
    assert "no rating" in cli("match", trained, engine, "--nodes", 20, "--games", 2).out
    players = cli("tournament", trained, engine, trained / "net.bin", "--nodes", 20, "--games", 2, "--json").json[
        "players"
    ]
    assert [(x["elo"], x["forfeits"]) for x in players] == [(pytest.approx(0), 0)] * 2 + [(None, 4)]


def test_a_rare_forfeit_is_left_out_of_the_rating(cli, trained, monkeypatch):
    from chesseval.play import match

    played, play_game = [], match.play_game

    def forfeiting(*arguments):
        played.append(game := play_game(*arguments))
        if len(played) in (2, 4):  # The forfeited pairs must not depend on how well the net plays.
            return game._replace(result=0.5)
        return game._replace(result=0.0, forfeit=chess.WHITE) if len(played) in (1, 3) else game

    monkeypatch.setattr(match, "play_game", forfeiting)
    report = cli("match", trained, trained, "--nodes", 20, "--games", 40, "--workers", 1, "--json").json
    assert (report["elo"], report["rated_pairs"], report["sides"]["A"]["forfeits"]) == (0, [0, 0, 18, 0, 0], 2)


@pytest.mark.parametrize("writes", range(2, 8))
def test_a_kill_at_any_write_leaves_each_game_in_the_pgn_once(cli, trained, monkeypatch, writes):
    """Before each write of the state, which renames a file, and before each append, the command may be killed."""
    command = "match", trained, trained, "--nodes", 20, "--games", 8, "--state", "state.json", "--pgn", "a.pgn"
    done, replace, opening = [], Path.replace, Path.open

    def dying(original, counts):
        def call(path, *arguments, **options):
            done.extend([path] * counts(arguments))
            if len(done) > writes:
                raise KeyboardInterrupt
            return original(path, *arguments, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying(replace, lambda _: 1))
        patch.setattr(Path, "open", dying(opening, lambda arguments: arguments[:1] == ("ab",)))
        cli(*command, status=130)
    cli(*command)
    assert tags("a.pgn", "Round") == list("12345678")


@scripts
@pytest.mark.parametrize("shared_file", [("--state", "state.json"), ("--pgn", "a.pgn")])
def test_a_second_match_is_refused_and_sigterm_does_not_wait_for_a_hung_engine(cli, tmp_path, shared_file):
    engine = scripted_engine(tmp_path, f"open({str(tmp_path / 'asked')!r}, 'w'); time.sleep(600)")
    command = "match", engine, engine, "--games", 2, shared_file[0], tmp_path / shared_file[1], "--timeout"
    with python("-m", "chesseval", *command, 500) as first:
        try:
            while first.poll() is None and not (tmp_path / "asked").exists():
                time.sleep(0.05)
            assert "in use" in cli(*command, 1, status=2).err
            first.send_signal(signal.SIGTERM)
            assert "stopped" in finished(first)[1]  # which gives up before the engine's timeout
        finally:
            first.kill()


@scripts
@pytest.mark.parametrize("line", ["y", "info depth 1 " + "x" * 9000])
def test_an_engine_that_floods_its_output_is_refused(cli, tmp_path, line):
    engine = scripted_engine(tmp_path, f"[sys.stdout.write('{line}\\n' * 100) for _ in range(6000)]; time.sleep(60)")
    assert "the limit is" in cli("match", engine, stockfish(), "--games", 2, "--timeout", 20, status=2).err


def test_a_small_book_of_too_many_lines_is_refused(cli, tmp_path):
    write(tmp_path / "book.zst", zstd.compress(b"8/8/8/8/8/8/8/K1k5 w - -\n" * 100_000) * 101)
    assert (
        "the limit for a book"
        in cli("match", stockfish(), stockfish(), "--book", "book.zst", "--games", 2, status=2).err
    )


@pytest.mark.parametrize("name", ["state.json", "games/.datagen.json", "out/improve.json"])
def test_a_deeply_nested_state_is_refused(cli, trained, tmp_path, name):
    write(tmp_path / name, '{"a":' + "[" * 100_000)
    command = {
        "state.json": ("match", trained, trained, "--state", name),
        "games/.datagen.json": ("datagen", "--engine", trained, "--positions", 9, "--out", "games"),
        "out/improve.json": ("improve", "--out", "out"),
    }
    assert "damaged" in cli(*command[name], status=2).err


def test_a_match_state_of_format_version_1_opens_whole_and_never_mixes_two_searches(cli):
    fixtures = ROOT / "tests" / "fixtures"
    stored = json.loads((fixtures / "match-v1.json").read_text())
    stored["tallies"][0]["forfeits"] = [{"game": 3, "player": "B", "cause": "lost on time"}]
    write(Path("state.json"), json.dumps(stored))
    net = stored_run(1) / "net.bin"
    command = "match", net, net, "--nodes-a", 90, "--nodes-b", 30, "--state", "state.json", "--json", "--games"
    for _ in range(2):
        old = cli(*command, 20)
        assert (old.json["pairs"], sum(old.json["rated_pairs"])) == (stored["tallies"][0]["pairs"], 9)
        assert "earlier chesseval's search" in old.err
    new = cli(*command, 22)
    fresh = cli(*command[:7], "--json", "--games", 22).json
    assert "the count starts again" in new.err and (new.json["pairs"], new.json["forfeits"]) == (fresh["pairs"], [])
    assert "starts again" not in cli(*command, 24).err
    (earlier,) = json.loads(Path("state.json").read_text())["earlier_searches"]
    assert earlier["tallies"][0].items() >= stored["tallies"][0].items()
