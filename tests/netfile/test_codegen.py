"""Generated source is compiled, runs its test vectors, and follows a king's walk by incremental updates."""

import shutil
import subprocess
from pathlib import Path

import chess
import pytest

from chesseval import load
from tests.descriptions import BLOCKS, random_described_net
from tests.support import OwnHalf, random_net

START = "6k1/5p2/8/8/2n5/8/1R6/4K3 w - - 0 1"
WALK = [chess.E1, chess.F1, chess.F2, chess.E3, chess.D3, chess.D4]
OTHERS = [
    (int(not piece.color), piece.piece_type - 1, square)
    for square, piece in chess.Board(START).piece_map().items()
    if square != WALK[0]
]

C = """
#include <stdio.h>
#include "net.h"
static nnue_net net;
static unsigned char file[NNUE_FILE_BYTES];
int main(void) {
    const int walk[] = {WALK}, others[][3] = {OTHERS};
    nnue_accumulator acc[NNUE_VIEWS];
    if (!nnue_load(&net, file, fread(file, 1, sizeof file, stdin))) return 1;
    printf("%d\\n", nnue_self_test(&net));
    for (int step = 0; step < 6; step++) {
        for (int view = 0; view < NNUE_VIEWS; view++) {
            const int king = view ? 62 : walk[step];
            if (step == 0 || (view == 0 && nnue_needs_refresh(view, walk[step - 1], king))) {
                nnue_reset(&net, &acc[view]);
                for (int i = 0; i < 4; i++)
                    nnue_add(&net, &acc[view], view, king, others[i][0], others[i][1], others[i][2]);
            } else nnue_remove(&net, &acc[view], view, view ? king : walk[step - 1], 0, 5, walk[step - 1]);
            nnue_add(&net, &acc[view], view, king, 0, 5, walk[step]);
        }
        printf("%d\\n", nnue_evaluate(&net, acc, 0, 5));
    }
}
"""
RUST = """
mod net;
use net::*;
fn main() {
    let (walk, others) = ([WALK], [OTHERS]);
    let net = Net::load(&std::fs::read("net").unwrap()).unwrap();
    let mut acc = [Accumulator::new(&net); VIEWS];
    println!("{}", net.self_test());
    for step in 0..6 {
        for view in 0..VIEWS {
            let king = if view == 1 { 62 } else { walk[step] };
            if step == 0 || (view == 0 && needs_refresh(view, walk[step - 1], king)) {
                acc[view] = Accumulator::new(&net);
                for (colour, kind, square) in others { acc[view].add(&net, view, king, colour, kind, square); }
            } else {
                acc[view].remove(&net, view, if view == 1 { king } else { walk[step - 1] }, 0, 5, walk[step - 1]);
            }
            acc[view].add(&net, view, king, 0, 5, walk[step]);
        }
        println!("{}", net.evaluate(&acc, 0, 5));
    }
}
"""
LANGUAGES = {
    "c": ("net.h", "main.c", C, ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic"]),
    "rust": ("net.rs", "main.rs", RUST, ["rustc", "-D", "warnings"]),
}


@pytest.mark.parametrize("name", ["single", "buckets", "multilayer", "stockfish15", "custom"])
def test_generated_source_gives_our_integers(cli, name):
    languages = {language: parts for language, parts in LANGUAGES.items() if shutil.which(parts[3][0])}
    net = random_net("pairwise", OwnHalf(), features={"_target_": "*/ boom"}) if name == "custom" else random_net(name)
    net.provenance["data"] = ["*/ boom"]
    net.save(Path("a.pt"))
    cli("export", "a.pt", "net", "--c", "net.h", "--rust", "net.rs")
    boards, exported = [chess.Board(START) for _ in WALK], load("net")
    for board, square in zip(boards, WALK, strict=True):
        board.set_piece_at(square, board.remove_piece_at(WALK[0]))
    wanted = [round(cp / exported.integer_net.cp_per_unit) for cp in exported.evaluate(boards, quantised=True)]

    for language, (generated, main, source, compiler) in languages.items():
        assert "boom" not in Path(generated).read_text()
        others = str(OTHERS)[1:-1].translate(str.maketrans("()", "{}" if language == "c" else "()"))
        Path(main).write_text(source.replace("WALK", str(WALK)[1:-1]).replace("OTHERS", others))
        subprocess.run([*compiler, main, "-o", "main"], check=True)
        out = subprocess.run(["./main"], input=Path("net").read_bytes(), capture_output=True, check=True).stdout
        assert list(map(int, out.split())) == [0, *wanted]
    if len(languages) < len(LANGUAGES):
        pytest.skip(f"no compiler for {LANGUAGES.keys() - languages.keys()}")


SELF_TESTS = {
    "c": """
#include <stdio.h>
#include "net.h"
static nnue_net net;
static unsigned char file[NNUE_FILE_BYTES];
int main(void) { return !nnue_load(&net, file, fread(file, 1, sizeof file, stdin)) || nnue_self_test(&net); }
""",
    "rust": """
mod net;
fn main() { assert_eq!(net::Net::load(&std::fs::read("net").unwrap()).unwrap().self_test(), 0); }
""",
}
FOLLOWS = """
#include "net.h"
static nnue_net net;
int main(void) {
    static const uint64_t games[][12] = {GAMES};
    nnue_accumulator followed, fresh;
    for (size_t i = 0; i < sizeof net.threats_weight; i++) net.threats_weight[i] = (int8_t)(i * i % 251);
    for (size_t i = 0; i < sizeof net.pawn_pairs_weight; i++) net.pawn_pairs_weight[i] = (int8_t)(i * i % 241);
    nnue_reset(&net, &followed);
    for (size_t ply = 0; ply < sizeof games / sizeof *games; ply++) {
        nnue_follow_blocks(&net, &followed, 1, ply ? games[ply - 1] : NULL, games[ply]);
        nnue_reset(&net, &fresh);
        nnue_follow_blocks(&net, &fresh, 1, NULL, games[ply]);
        if (memcmp(&fresh, &followed, sizeof fresh) || !(fresh.sums[0] | fresh.sums[1])) return 1;
    }
}
"""


def compile_and_run(language, source):
    _, main, _, compiler = LANGUAGES[language]
    if not shutil.which(compiler[0]):
        pytest.skip(f"no compiler for {language}")
    Path(main).write_text(source)
    subprocess.run([*compiler, main, "-o", "main"], check=True)
    subprocess.run(["./main"], input=Path("net").read_bytes(), check=True)


@pytest.mark.parametrize("seed", range(10))
def test_the_source_of_any_description_passes_its_self_test(cli, seed):
    random_described_net(seed, blocks=BLOCKS[:3]).save(Path("a.pt"))
    cli("export", "a.pt", "net", "--c", "net.h", "--rust", "net.rs")
    for language, source in SELF_TESTS.items():
        compile_and_run(language, source)


def test_generated_c_follows_threats_from_move_to_move(cli, rows):
    random_net("threats").save(Path("a.pt"))
    cli("export", "a.pt", "net", "--c", "net.h")
    masks = (
        [row.board.pieces_mask(kind, side) for side in chess.COLORS for kind in chess.PIECE_TYPES] for row in rows[:100]
    )
    compile_and_run("c", FOLLOWS.replace("GAMES", ",".join("{" + "u,".join(map(str, each)) + "u}" for each in masks)))


def test_a_block_in_python_has_no_source_and_nothing_is_written(cli):
    random_net("simple", inputs=BLOCKS[3:]).save(Path("a.pt"))
    assert "files is Python code" in cli("export", "a.pt", "net", "--c", "net.h", "--trust-code", status=2).err
    assert not Path("net").exists()


def test_no_text_of_a_net_reaches_the_source_or_the_picture(cli, tmp_path):
    net, hostile = random_net("simple", features={"_target_": "*/ #error <script>"}, custom=OwnHalf()), "<script>"
    net.provenance = {"data": ["*/ #error <script>"], "chesseval": "\n#error <script>"}
    net.save(tmp_path / "#error.pt")
    cli("export", "#error.pt", "#error.bin", "--c", "net.h", "--rust", "net.rs")
    cli("eval", "#error.bin", START, "--svg", "board.svg")
    for text in (Path(name).read_text() for name in ("net.h", "net.rs", "board.svg")):
        assert hostile not in text and "#error" not in text
    cli("eval", "#error.bin", START + hostile, "--svg", "board.svg", status=2)
