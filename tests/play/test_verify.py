"""`chesseval verify`, on Stockfish, and on a small engine that is written here and makes mistakes to order."""

import sys
from pathlib import Path

import pytest

from chesseval.netfile.writing import export
from tests.netfile.seeded import seeded_net
from tests.support import program, random_net, stockfish

pytestmark = pytest.mark.slow

ENGINE = """#!{python}
import sys, chess, numpy as np
values = np.fromfile("net.bin", "<i2").astype(int)
weights, bias, out, out_bias, _ = np.split(values, np.cumsum([768 * 8, 8, 4 * 16, 4]))
for line in sys.stdin:
    if line.startswith("position"):
        board = chess.Board(line.split("fen ")[1])
    elif line == "eval\\n":
        sides, wing, less, layer, scale, divide = (board.turn, not board.turn), 4, 2, out.reshape(4, 16), 400, np.trunc
        power, early = 2, 0
        {mistake}
        pieces, sums = board.piece_map(), []
        for side in sides:
            flip = 56 * (not side) + 7 * (board.king(side) & 4 == wing)
            own = [384 * (p.color != side) + 64 * (p.piece_type - 1) + (s ^ flip) for s, p in pieces.items()]
            sums.append(weights.reshape(768, 8)[own].sum(axis=0) + bias)
        bucket = min((len(pieces) - less) // 8, 3)
        total = int(np.concatenate(sums).clip(0, 255) ** power @ layer[bucket]) + early * out_bias[bucket]
        total = int(total / 255 ** (power - 1)) + (1 - early) * out_bias[bucket]
        print("info depth 0\\nscore", int(divide(total * scale / 255 / 64)), "cp")
    print({{"uci\\n": "uciok\\n", "isready\\n": "readyok\\n"}}.get(line, ""), end="", flush=True)
"""


def engine(mistake="pass"):
    export(random_net("simple", hidden=8, mirror=True, output_buckets=4), Path("net.bin"))
    return program(Path("engine").absolute(), ENGINE.format(python=sys.executable, mistake=mistake))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ("pass", None, None),
        ("sides = sides[::-1]", "side", "mover's accumulator second"),
        ("scale = 400 if board.turn else -400", "side", "for White"),
        ("wing = None", "mirror", "does not mirror"),
        ("wing = 0", "mirror", "files the other way round"),
        ("power = 1", "activation", "crelu"),
        ("power, wing = 1, None", "activation", "does not mirror"),
        ("early = 1", "bias", "before it divides"),
        ("less = 1", "bucket", "(pieces - 1) / 8"),
        ("layer = out.reshape(16, 4).T", "transposition", "out_weight as ["),
        ("scale = 300", "scale", "0.7"),
        ("divide = np.floor", "rounding", "one off"),
        ("layer = layer[:, ::-1]", None, "none of the usual"),
    ],
)
def test_the_mistake_that_fits_is_named(cli, mistake, kind, words):
    arguments = "--engine", engine(mistake), "--positions", 70, "--json"
    report = cli("verify", "net.bin", *arguments, status=int(bool(words))).json
    assert report["mistake"] == kind and report["positions"] == 70
    assert words in report["advice"] if words else report["agree"] == 70


def test_a_score_that_comes_after_readyok_is_waited_for(cli):
    path = engine('input(), print("readyok", flush=True)')
    assert "200 of 200" in cli("verify", "net.bin", "--engine", path, "--pattern", r"score (\S+)").out


def test_a_recipe_can_be_given_as_options(cli):
    path = engine("scale = 400 if board.turn else -400")
    recipe = "--eval-command", "eval", "--pattern", r"score (\S+) cp", "--prints", "white * raw"
    assert cli("verify", "net.bin", "--engine", path, *recipe).out == "200 of 200 positions agree\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--eval-command", "evaluate"], "printed no score"),
        (["--eval-command", "eval\nquit"], "line breaks"),
        (["--pattern", "score"], "one group"),
        (["--prints", "raw +"], "cannot be worked out"),
        (["--net-option", "EvalFile"], "has no option EvalFile"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(cli, options, cause):
    assert cause in cli("verify", "net.bin", "--engine", engine(), *options, status=2).err


def test_stockfish_confirms_a_checkpoint_by_its_presets_recipe(cli):
    seeded_net("stockfish15").save(Path("a.pt"))
    assert cli("verify", "a.pt", "--engine", stockfish(), "--json").json["agree"] == 200


def test_an_engine_that_offers_evalfile_is_sent_the_net(cli):
    text = engine().read_text().replace("uciok", "option name EvalFile type string\\nuciok")
    loading = """
    if line.startswith("setoption name EvalFile"):
        values[:] = np.fromfile(line.split(" value ")[1].strip(), "<i2")"""
    path = program(Path("engine").absolute(), text.replace("in sys.stdin:", f"in sys.stdin:{loading}"))
    other = random_net("simple", hidden=8, mirror=True, output_buckets=4)
    other.weights["out_bias"] += 0.1
    other.save(Path("other.pt"))
    assert "200 of 200" in cli("verify", "other.pt", "--engine", path).out
    cli("verify", "other.pt", "--engine", path, "--net-option", "", status=1)
