"""Generated source is compiled, runs its test vectors, and follows moves by incremental updates."""

import platform
import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

import chess
import pytest
from numpy._core._multiarray_umath import __cpu_features__

from chesseval import load
from chesseval.board.fen import from_fens
from chesseval.netfile.layout import Layout
from chesseval.storage.streams import zstd
from tests.descriptions import BLOCKS, random_described_net
from tests.netfile.seeded import seeded_net
from tests.support import OwnHalf, random_net

pytestmark = pytest.mark.slow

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
    printf("%d\\n", nnue_self_test(&net) + !nnue_is_exported_net(&net));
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
    println!("{}", net.self_test() + usize::from(!net.is_exported_net()));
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


# Both read a script: `s`, `m` or `e` and 12 bitboards, to set, to make, or to make and print the score; or `u`.
WALKERS = {
    "c": """
#include <inttypes.h>
#include <stdio.h>
#include "net.h"
static struct { size_t before; nnue_net net; nnue_stack stack; } unaligned;
#define net unaligned.net
#define stack unaligned.stack
int main(void) {
    uint64_t pieces[12];
    char what;
    int turn;
#ifdef EMBEDDED
    nnue_load_embedded(&net);
#else
    static unsigned char file[1 << 27];
    const size_t size = fread(file, 1, sizeof file, fopen("net", "rb"));
    if (nnue_load(&net, file, size - 1) || nnue_load(&net, file, size + 1)) return 1;
    if (nnue_load_file(&net, "none") || nnue_load_file(&net, ".") || nnue_load_file(&net, "net.h")) return 1;
    if (!nnue_load_file(&net, "net")) return 1;
#endif
    printf("%s %d\\n", NNUE_VECTORS, nnue_self_test(&net) + !nnue_is_exported_net(&net));
    while (scanf(" %c %d", &what, &turn) == 2) {
        for (int i = 0; i < 12; i++) if (scanf("%" SCNu64, pieces + i) != 1) return 1;
        if (what == 's') nnue_set(&net, &stack, pieces);
        else if (what == 'u') nnue_unmake(&stack);
        else if (!nnue_make(&stack, pieces)) return 1;
        if (what != 'm') printf("%d\\n", nnue_score(&net, &stack, turn));
    }
}
""",
    "rust": """
mod net;
use net::*;
fn main() {
    #[cfg(embedded)]
    let net = Net::embedded();
    #[cfg(not(embedded))]
    let net = {
        let file = std::fs::read("net").unwrap();
        assert!(Net::load(&file[..file.len() - 1]).is_none());
        assert!(Net::load_file("none").is_err() && Net::load_file("net.h").is_err());
        Net::load_file("net").unwrap()
    };
    println!("{} {}", VECTOR_FORM, net.self_test() + usize::from(!net.is_exported_net()));
    let mut stack = Stack::new(&net, &read_fen("k7/8/8/8/8/8/8/K7 w").0);
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let numbers: Vec<u64> = line[2..].split(' ').map(|word| word.parse().unwrap()).collect();
        let pieces = &std::array::from_fn(|i| numbers[i + 1]);
        match &line[..1] {
            "s" => stack = Stack::new(&net, pieces),
            "u" => stack.unmake(),
            _ => stack.make(pieces),
        }
        if &line[..1] != "m" { println!("{}", stack.score(&net, numbers[0] as usize)); }
    }
}
""",
}
STRICT = ["-O1", "-Wall", "-Wextra", "-Werror", "-pedantic", "-ffp-contract=off"]
SAFE = ["-fsanitize=undefined", "-fno-sanitize-recover"]
NATIVE = "NEON" if platform.machine() in ("aarch64", "arm64") else "AVX2" if __cpu_features__["AVX2"] else "portable"
HAS_AVX512 = __cpu_features__.get("AVX512BW") and __cpu_features__.get("AVX512VNNI")
# The language, the vector form, the compiler, and what runs the program.
BUILDS = {
    "c": ("c", NATIVE, ["cc", "-std=c99", *STRICT, *SAFE, *["-mavx2"] * (NATIVE == "AVX2")], []),
    "portable": ("c", "portable", ["cc", "-std=c99", *STRICT, *SAFE, "-DNNUE_PORTABLE"], []),
    "c++": ("c", "portable", ["c++", "-xc++", *STRICT, "-DNNUE_PORTABLE"], []),
    "arm": ("c", "NEON", ["aarch64-linux-gnu-gcc", "-static", *STRICT], ["qemu-aarch64"]),
    "rust": ("rust", NATIVE, ["rustc", "-Dwarnings", *["-Ctarget-feature=+avx2"] * (NATIVE == "AVX2")], []),
    "portable rust": ("rust", "NEON" if NATIVE == "NEON" else "portable", ["rustc", "-Dwarnings"], []),
}
if HAS_AVX512:
    BUILDS |= {
        "avx-512": ("c", "AVX-512", ["cc", "-std=c99", *STRICT, *SAFE, "-mavx512bw"], []),
        "c++ for this processor": ("c", "AVX-512", ["c++", "-xc++", *STRICT, "-O2", "-march=native"], []),
        "rust for this processor": ("rust", "AVX-512", ["rustc", "-Dwarnings", "-Ctarget-cpu=native"], []),
    }
ROOTS = [
    "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1",
    "n1n5/PPPk4/8/2pP4/8/8/4Kppp/5N1N w - c6 0 2",
    chess.STARTING_FEN,
    "8/2p2p2/4k3/8/8/3K4/2P2P2/8 w - - 0 1",  # The kings change their frames often, also between two scores.
]


@cache
def search_script():
    """A walk down and up the tree, with castling, promotions, en passant and null moves; and the scored boards."""
    rng, lines, boards = random.Random(0), [], []
    for fen in ROOTS:
        board, what = chess.Board(fen), "s"
        for _ in range(150):
            masks = (board.pieces_mask(kind, side) for side in chess.COLORS for kind in chess.PIECE_TYPES)
            lines.append(" ".join(map(str, [what, int(not board.turn), *masks])))
            boards += [board.fen()] * (what != "m")
            moves = list(board.legal_moves)
            rare = [move for move in moves if board.is_castling(move) or board.is_en_passant(move) or move.promotion]
            if board.move_stack and (not moves or rng.random() < 0.35):
                what, _ = "u", board.pop()
            else:
                moves = rare if rare and rng.random() < 0.5 else moves + [chess.Move.null()] * (not board.is_check())
                what, _ = rng.choice("eemm" if fen == ROOTS[-1] else "eeem"), board.push(rng.choice(moves))
    return "\n".join(lines) + "\n", from_fens(boards).boards


def check_source(cli, net, builds, embed=False):
    net.save(Path("a.pt"))
    cli("export", "a.pt", "net", "--c", "net.h", "--rust", "net.rs", *["--embed"] * embed)
    script, boards = search_script()
    wanted = list(map(str, load("net").integer_net.scores(boards)))
    if Layout(net.architecture).compressed:
        Path("net").write_bytes(zstd.decompress(Path("net").read_bytes()))
    found = [name for name in builds if all(map(shutil.which, [BUILDS[name][2][0], *BUILDS[name][3]]))]
    for language, form, compiler, runner in map(BUILDS.get, found):
        Path(main := LANGUAGES[language][1]).write_text(WALKERS[language])
        flags = [{"c": "-DEMBEDDED", "rust": "--cfg=embedded"}[language]] * embed
        subprocess.run([*compiler, *flags, main, "-o", "main"], check=True)
        out = subprocess.run([*runner, "./main"], input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
        hidden, (used, *printed) = net.architecture.config.hidden, out.split()
        may_be_avx2 = form == "AVX-512" and (hidden % 64 or language == "rust")  # Rust has AVX-512 from 1.89.
        assert used in (["portable"] if hidden % 16 else [form, "AVX2"] if may_be_avx2 else [form])
        assert printed == ["0", *wanted]
    if found != list(builds):
        pytest.skip(f"no tools for {set(builds) - set(found)}")


@pytest.mark.parametrize("seed", range(10))
def test_the_source_of_any_description_follows_a_search(cli, seed):
    check_source(cli, random_described_net(seed, blocks=BLOCKS[:3], hidden=[None, 32][seed % 2]), ["c", "rust"])


@pytest.mark.parametrize(("name", "hidden"), [("multilayer", 256), ("threats", 48), ("single", 1024)])
def test_every_vector_form_gives_the_same_integers(cli, name, hidden):
    check_source(cli, random_net(name, hidden=hidden), BUILDS)


@pytest.mark.parametrize(("name", "hidden"), [("stockfish15", 640), ("dense_crelu", 48)])
def test_a_layer_that_skips_zeros_gives_the_same_integers(cli, name, hidden):
    net = random_net(
        name, hidden=hidden, **{"dense": [24, 8]} if name == "dense_crelu" else {"features": None, "file": None}
    )
    check_source(cli, net, [name for name in BUILDS if name not in ("c++", "portable rust", "avx-512")])
    assert "nnue_sparse_" in Path("net.h").read_text()


def test_two_nets_with_prefixes_and_copies_of_them_work_in_one_program(cli):
    for prefix, net in {"big": random_net("multilayer", hidden=64), "small_2": random_net("buckets")}.items():
        net.save(Path(f"{prefix}.pt"))
        cli("export", f"{prefix}.pt", f"{prefix}.bin", "--c", f"{prefix}.h", "--prefix", prefix)
    Path("main.c").write_text(f"""
#include "big.h"
#include "small_2.h"
static small_2_net small;
int main(void) {{
    big_net *big = malloc(sizeof *big), *copy = (big_net *)((char *)malloc(sizeof *big + 8) + 8);
    if (!big_load_file(big, "big.bin") || !small_2_load_file(&small, "small_2.bin")) return 1;
    memcpy(copy, big, sizeof *big);
    printf("%d %d %d", big_evaluate_fen(copy, "{START}"), small_2_evaluate_fen(&small, "{START}"), BIG_HIDDEN);
}}""")
    subprocess.run([*BUILDS["c"][2], "main.c", "-o", "main"], check=True)
    wanted = [load(name).integer_net.scores(from_fens([START]).boards)[0] for name in ("big.bin", "small_2.bin")]
    assert list(map(int, subprocess.check_output(["./main"]).split())) == [*wanted, 64]
    for arguments in (["--c", "a.h", "--prefix", "a*/"], ["--c", "a.h", "--prefix", ""], ["--prefix", "a"]):
        assert "prefix" in cli("export", "big.pt", "a.bin", *arguments, status=2).err and not Path("a.bin").exists()


@pytest.mark.parametrize("name", ["sfnnv16", "plentychess", "viridithas", "stormphrax", "halogen", "berserk", "caissa"])
def test_the_source_reads_an_engines_layout(cli, name):
    check_source(cli, seeded_net(name, file_width=32), ["c", "rust"])


@pytest.mark.parametrize("name", ["stockfish16", "obsidian"])
def test_embedded_weights_need_no_file_and_no_padding(cli, name):
    check_source(cli, seeded_net(name, file_width=32), ["c", "rust"], embed=True)
    assert "NNUE_HIDDEN 16\n" in Path("net.h").read_text()


@pytest.mark.parametrize("arguments", ["a.onnx --c net.h", "a.safetensors --rust net.rs", "a.bin --embed"])
def test_source_that_cannot_be_had_is_refused_before_anything_is_written(cli, arguments):
    random_net("simple").save(Path("a.pt"))
    assert "source" in cli("export", "a.pt", *arguments.split(), status=2).err
    assert [path.name for path in Path().iterdir()] == ["a.pt"]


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
fn main() { assert_eq!(net::Net::load(&std::fs::read("other").unwrap()).unwrap().self_test(), 0); }
""",
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_self_test_passes_for_the_next_net_of_the_same_shape(cli, language):
    _, main, _, compiler = LANGUAGES[language]
    shutil.which(compiler[0]) or pytest.skip(f"no compiler for {language}")
    net = random_net("threats")
    net.save(Path("a.pt"))
    net.weights["out_bias"] += 0.1
    net.save(Path("b.pt"))
    cli("export", "a.pt", "net", "--c", "net.h", "--rust", "net.rs")
    cli("export", "b.pt", "other")
    Path(main).write_text(SELF_TESTS[language])
    subprocess.run([*compiler, main, "-o", "main"], check=True)
    assert subprocess.run(["./main"], input=Path("other").read_bytes(), check=False).returncode == 0
