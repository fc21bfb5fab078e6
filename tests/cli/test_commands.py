import io
import json
import re
import shutil
import sys
import xml.etree.ElementTree as xml
from pathlib import Path

import chess
import pytest

from chesseval import ChessevalError, load
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.cli.hydra_config import compose_config
from chesseval.cli.main import COMMANDS, main
from chesseval.inference.scorer import Scorer
from tests.support import as_csv, finished, python, random_net, write

pytestmark = pytest.mark.slow

BLACK_IS_A_QUEEN_DOWN = "rnb1kbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR b KQkq - 0 1"


def test_help_imports_nothing_heavy():
    names = [name for name in COMMANDS if name != "train"]
    code = f"""
import contextlib, sys
from chesseval.cli.main import main
for words in [["--help"], *([name, "--help"] for name in {names})]:
    with contextlib.suppress(SystemExit):
        main(words)
assert not sys.modules.keys() & {{"torch", "numba", "polars", "hydra"}}
"""
    assert finished(python("-c", code))[0].count("usage: chesseval") == len(COMMANDS)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hiden=3", "did you mean model.hidden"),
        ("+model.hiden=3", "did you mean model.hidden"),
        ("optim.learning_rate=1", "did you mean optim.lr?"),
        ("train.lr=1", "did you mean optim.lr?"),
        ("batchsize=1", "did you mean train.batch_size?"),
        ("loss.wdl=1", "did you mean loss.result_weight?"),
        ("model.hiden_size=8", "did you mean model.hidden?"),
        ("stages=[{optim:{learning_rate:1}}]", "did you mean optim.lr?"),
        ("+experiment=mine", "needs --config-dir FOLDER, the folder that holds experiment/mine.yaml"),
        ("model.hidden=0", "model.hidden must be between"),
        ("model.hidden=many", "model.hidden"),
        ("model=huge", "buckets"),
        ("model.features=halfkav2_hm model.hidden=16384 model.output_buckets=32 model.dense=[256,8]", "the limit is"),
        ("loss.result_weight=2", "between 0 and 1"),
        ("model.king_buckets=[1,2]", "32 or 64"),
        ("data.train=absent", "no such file"),
        ("data.train=[{path:a,wieght:1}]", "did you mean weight"),
        ("filter.min_ply=900", "no rows are left"),
        ("resume=absent", "no run folder"),
        ("seed=[", "cannot parse"),
    ],
)
def test_a_mistake_is_refused_before_work_starts(cli, csv, override, message):
    assert message in cli("train", f"data.train={csv}", *override.split(), status=2).err
    assert [path.name for path in Path().iterdir()] == [csv.name]


def test_a_sweep_is_checked_as_a_whole_and_gives_each_run_a_folder(cli, csv):
    common = "train", "--multirun", f"data.train={csv}", "train.steps=2", "train.dashboard=false"
    cli(*common, "model.hidden=8,0", status=2)
    assert not Path("runs").exists()
    cli(*common, "model.hidden=8,16")
    assert [load(path).checkpoint.architecture.config.hidden for path in sorted(Path("runs").glob("sweep*/*"))] == [
        8,
        16,
    ]


def test_a_sweep_goes_on_after_a_failed_run_and_sums_up(cli, csv):
    common = f"data.train={csv}", "train.steps=3", "train.dashboard=false", "data.holdout=0.1", "run_dir=sweep"
    notices = cli("train", "-m", *common, "optim.lr=0,1e300,0.001", status=1).err
    assert (
        "job 3 of 3: optim.lr=0.001" in notices and "job 2 of 3 failed" in notices and "Error executing" not in notices
    )
    assert re.findall(r"  0\.\d+  sweep.(\d)", notices) == ["2", "0"]


def test_presets_of_your_own_come_from_a_config_folder(cli, csv, tmp_path):
    write(tmp_path / "mine/experiment/tiny.yaml", "# @package _global_\nmodel: {hidden: 6}\ntrain: {steps: 0}\n")
    cli("train", "--config-dir", "mine", "+experiment=tiny", f"data.train={csv}", "run_dir=run")
    assert load("run").checkpoint.architecture.config.hidden == 6


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (
            "# @package _global_\noptim: {learning_rate: 1}",
            "--config-dir mine +experiment=a",
            "experiment/a.yaml: unknown option optim.learning_rate; did you mean optim.lr?",
        ),
        (
            "optimizer: {lr: 1}",
            "--config-dir mine/experiment --config-name a",
            "experiment/a.yaml: unknown option optimizer; did you mean optim?",
        ),
        ("optim: {lr: 1}", "--config-dir mine +experiment=a", "first line: # @package _global_"),
        ("", "+experiment=a", "needs --config-dir mine,"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_remedy(cli, text, words, message):
    write(Path("mine/experiment/a.yaml"), text)
    assert message in cli("train", *words.split(), status=2).err


def test_help_describes_each_key_at_its_value(capsys):
    with pytest.raises(SystemExit):
        main(["train", "model=buckets", "run_dir=a$b", "--help"])
    text = capsys.readouterr().out
    assert re.search(r"model.hidden=512 +the first layer's width", text) and "run_dir=a$b" in text


def test_paths_may_hold_what_hydras_grammar_refuses(train, csv):
    shutil.copy(csv, name := "l'été, 1=2 [a].csv")
    assert train("mes réseaux", f"data.train={name}")["steps"] == 12


def test_eval_gives_both_points_of_view(cli, trained, csv, rows):
    record = cli("eval", trained, BLACK_IS_A_QUEEN_DOWN, "--json").json
    assert record["cp"] == -record["cp_stm"] > 200
    assert load(trained).evaluate([BLACK_IS_A_QUEEN_DOWN, chess.Board()])[0] == pytest.approx(record["cp"], abs=0.001)
    lines = cli("eval", trained / "net.bin", "--file", csv, "--quantised", "--json").out.splitlines()
    assert [json.loads(line)["cp"] for line in lines] == load(trained).evaluate(
        [row.fen for row in rows], quantised=True
    )
    unquoted = cli("eval", trained, *BLACK_IS_A_QUEEN_DOWN.split(), "startpos", "--json").out.splitlines()
    assert [json.loads(line)["fen"] for line in unquoted] == [BLACK_IS_A_QUEEN_DOWN, chess.STARTING_FEN]
    assert "rank" in cli("eval", trained, "8/8 w - -", status=2).err


def test_eval_explains_each_piece(cli, trained):
    record = cli("eval", trained, chess.STARTING_FEN, "--svg", "board.svg", "--json").json
    whole, without = load(trained).evaluate([chess.STARTING_FEN, BLACK_IS_A_QUEEN_DOWN.replace(" b ", " w ")])
    assert len(record["pieces"]) == 30 and record["pieces"]["d8"] == pytest.approx(whole - without, abs=0.01)
    shown = f"{record['pieces']['d8']:+.0f}"
    assert shown in [text.text for text in xml.parse("board.svg").iter("{http://www.w3.org/2000/svg}text")]
    assert shown in cli("eval", trained, chess.STARTING_FEN, "--explain").out


@pytest.mark.parametrize("turn", "wb")
def test_eval_explains_each_threat_and_pawn_pair(cli, turn):
    net, fen = random_net("threats"), f"6k1/8/8/3pr3/8/5N2/2P5/1K2R3 {turn} - - 0 1"
    net.save(Path("a.pt"))
    blocks = cli("eval", "a.pt", fen, "--explain", "--json").json["blocks"]
    assert set(blocks["threats"]) == {"all", "Nf3 re5", "Nf3 Re1", "Re1 re5", "re5 pd5"}
    assert set(blocks["pawn_pairs"]) == {"all", "Pc2 pd5"}
    net.weights["pawn_pairs_weight"].zero_()
    net.save(Path("b.pt"))
    whole, without = (load(name).evaluate(fen, quantised=True)[0] for name in ("a.pt", "b.pt"))
    assert blocks["pawn_pairs"]["Pc2 pd5"] == blocks["pawn_pairs"]["all"] == whole - without != 0
    assert f"Nf3 re5 {blocks['threats']['Nf3 re5']:+.0f}" in cli("eval", "a.pt", fen, "--explain").out


def test_small_files_are_scored_together(cli, trained, rows, monkeypatch):
    calls, score = [], Scorer.score_boards
    monkeypatch.setattr(Scorer, "score_boards", lambda *given: calls.append(len(given[1])) or score(*given))
    for number in range(9):
        write(Path(f"many/{number}.csv"), as_csv(rows[20 * number : 20 * number + 20]))
    assert cli("test", trained, "many", "--json").json["positions"] == 180
    lines = cli("eval", trained, "--file", "many").out.splitlines()
    assert calls == [180, 180] and [line.strip().split("  ")[1] for line in lines] == [row.fen for row in rows[:180]]


def test_a_console_that_lacks_a_letter_shows_its_code(csv, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["convert", str(csv), "--out", "\u0161ach\u265e.csv"]) == 0
    assert b"\x9aach\\u265e.csv" in sys.stdout.buffer.getvalue()


def test_bench_checks_each_backend_against_the_reference(cli, monkeypatch):
    command = "bench", "--check", "model.hidden=8", "device=cpu", "--rows", 1000, "--seconds", 0.01
    report = cli(*command, "--json").json
    assert [(x["backend"], x["agrees"], x["repeats"]) for x in report["backends"]] == [("numba", True, True)]
    assert 0 < report["backends"][0]["gradient_error"] < 0.01 and report["loader"][0]["positions_per_second"] > 0

    gradients = CpuBackend.gradients
    monkeypatch.setattr(CpuBackend, "gradients", lambda backend, batch, _: gradients(backend, batch, 0.0))
    monkeypatch.setattr("chesseval.cli.bench_check.loader_speed", lambda *_: 1)
    assert "DIFFERS" in cli(*command, status=1).out


def test_bench_reports_formats_training_and_where_the_time_goes(cli):
    report = cli(
        "bench",
        "model.hidden=8",
        "--only",
        "formats",
        "--only",
        "training",
        "--rows",
        1000,
        "--seconds",
        0.01,
        "--json",
    ).json
    assert report["formats"].keys() == {"csv", "parquet", "bulletformat", "binpack"}
    assert (
        sum(report["training"][0]["time_shares"].values()) == pytest.approx(1)
        and report["training"][0]["times_reference"] > 0
    )


def test_a_family_can_be_spelt_out_key_by_key_and_fixes_them():
    keys = (
        "family=stockfish15 hidden=1024 activation=pairwise features=halfkav2_hm output_buckets=8 dense=[16,32] qa=127"
    )
    overrides = [f"model.{key}" for key in keys.split()]
    assert compose_config([*overrides, "model.eval_scale=600"]).model == compose_config(["model=stockfish15"]).model
    with pytest.raises(ChessevalError, match=r"Stockfish 15\.1 fixes model\.eval_scale at 600"):
        compose_config(overrides)
