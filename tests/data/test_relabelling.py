"""Teachers, tables, and the filters that look at labels or thin the rows."""

from collections import Counter
from pathlib import Path

import chess
import chess.syzygy
import numpy as np
import pytest

from chesseval import PositionVectorIterableDataset, load
from chesseval.board.fen import from_fens
from chesseval.board.fen_writer import to_fens
from chesseval.board.playouts import play_random_moves
from chesseval.config.data import Filter
from chesseval.data.relabelling import Relabelling
from chesseval.data.selection import Selection
from chesseval.formats.writers import encode
from tests.support import positions_of, read, write


def sigmoid(cp):
    return 1 / (1 + np.exp(-np.asarray(cp, float) / 400))


def kept(positions, epoch=0, **rules):
    return positions[Selection(Filter(**rules)).kept(positions, [0], [len(positions)], epoch)[0]]


@pytest.mark.parametrize("weight", [1, 0.25])
def test_convert_stores_a_teachers_scores_and_keeps_the_results(cli, csv, rows, trained, weight):
    cli("convert", csv, "--out", "taught.parquet", "--teacher", trained, "--teacher-weight", weight)
    found, taught = read("taught.parquet"), load(trained).evaluate([row.fen for row in rows])
    wanted = weight * sigmoid(taught) + (1 - weight) * sigmoid([row.cp for row in rows])
    assert sigmoid(found.cp) == pytest.approx(wanted, abs=5e-4) and found.result.tolist() == [
        row.result for row in rows
    ]


def test_training_with_a_teacher_is_training_on_its_scores_and_needs_no_others(train, rows, trained):
    fens = [row.fen for row in rows]
    write(Path("bare.csv"), "\n".join(fens))
    write(
        Path("stored.csv"),
        "".join(f"{fen},{cp:.3f}\n" for fen, cp in zip(fens, load(trained).evaluate(fens), strict=True)),
    )
    settings = "data.mirror=0", "train.steps=30", "data.pawn_units=100"
    taught = train("taught", "data.train=bare.csv", f"data.teacher={trained}", *settings)
    assert taught["val"]["loss"] == pytest.approx(
        train("stored", "data.train=stored.csv", *settings)["val"]["loss"], rel=0.01
    )


def test_a_source_can_do_without_the_teacher(train, csv, trained):
    spared = train("spared", f"data.train={{path:{csv},teacher_weight:0}}", f"data.teacher={trained}")
    assert spared["val"] == train("plain")["val"]


def test_straying_plays_legal_moves_and_drops_the_labels(rows):
    positions = positions_of(rows)
    play_random_moves(positions, 1, np.random.default_rng(0))
    moved = np.isnan(positions.cp)
    assert 0.4 < moved.mean() < 0.6 and (np.isnan(positions.result) == moved).all()
    for row, fen, has_moved in zip(rows, to_fens(positions), moved, strict=True):
        children = [row.board.copy() for _ in row.board.legal_moves]
        for child, move in zip(children, row.board.legal_moves, strict=True):
            child.push(move)
        assert fen in ([child.fen() for child in children if not child.is_check()] if has_moved else [row.fen])


def test_a_run_on_strayed_rows_resumes_to_the_same_net(train, cli, trained):
    train("run", f"data.teacher={trained}", "data.teacher_plies=3", "train.steps=30", "train.checkpoint_every=13")
    cli("train", "resume=run/checkpoints/step-000000013.pt", "run_dir=again")
    assert Path("run/net.bin").read_bytes() == Path("again/net.bin").read_bytes()
    assert "needs a data.teacher" in train("bare", "data.teacher_plies=3", status=2)


@pytest.fixture
def tables(monkeypatch):
    """No real table is shipped. These know that a rook wins, that a knight does not, and nothing else."""

    def probe(_self, board):
        if board.piece_count() == 3 and board.rooks | board.knights:
            return (2 if board.rooks & board.occupied_co[board.turn] else -2) * bool(board.rooks)

    monkeypatch.setattr(chess.syzygy.Tablebase, "get_wdl", probe)
    return write(Path("tables", "KRvK.rtbw"), b"").parent


def test_tables_relabel_endings(cli, tables):
    lines = ["8/8/8/4k3/8/8/8/r3K3 w - - 0 1,50,1", "8/8/8/4k3/8/8/8/R3K3 b - - 0 1,1500,0.5"]
    lines += ["8/8/8/4k3/8/8/8/N3K3 w - - 0 1,300,1", "8/8/8/4k3/8/8/P7/4K3 w - - 0 1,77,1"]
    cli("convert", write(Path("a.csv"), "\n".join(lines)), "--out", "b.csv", "--syzygy", tables)
    assert (read("b.csv").cp.tolist(), read("b.csv").result.tolist()) == ([-1000, 1500, 0, 77], [0, 1, 0.5, 1])
    assert "no folder of Syzygy" in cli("convert", "a.csv", "--out", "c.csv", "--syzygy", ".", status=2).err


@pytest.mark.parametrize("limit", [("--nodes", 300), ("--movetime", 0.01)])
def test_tables_end_a_game(cli, tables, trained, limit):
    book = write(Path("book.epd"), "8/8/8/4k3/8/8/3q4/R3K3 w - -\n")
    cli("match", trained, trained, "--games", 2, *limit, "--book", book, "--syzygy", tables, "--pgn", "a.pgn")
    assert Path("a.pgn").read_text().count('[Termination "tablebase"]') == 2 and read("a.pgn").result.tolist() == [1, 1]


def test_the_limits_on_a_score_and_on_its_disagreement(rows):
    positions = positions_of(rows)
    assert kept(positions, max_abs_cp=300).cp.tolist() == [row.cp for row in rows if abs(row.cp) <= 300]
    wanted = [row.cp for row in rows if abs(sigmoid(row.cp) - row.result) <= 0.4]
    assert kept(positions, max_disagreement=0.4).cp.tolist() == wanted


def test_a_row_is_kept_as_often_as_its_result_is_likely():
    positions = from_fens([chess.STARTING_FEN] * 30_000)
    positions.cp[:], positions.result[:] = 100, np.arange(30_000) % 3 / 2
    win, loss = (1 / (1 + np.exp((270 - units) / 380)) for units in (208, -208))
    first, second = (kept(positions, epoch, skip_disagreeing=1) for epoch in (0, 1))
    assert np.bincount((2 * first.result).astype(int)) / 10_000 == pytest.approx([loss, 1 - win - loss, win], abs=0.015)
    assert len(first) == len(second) and first.result.tolist() != second.result.tolist()


@pytest.mark.parametrize(("shares", "wanted"), [(None, [1000, 2000, 2000]), ([0, 1], [312, 1563, 3125])])
def test_balancing_cuts_the_commonest_numbers_of_pieces(shares, wanted):
    fens = {3: "4k3/8/8/8/8/8/P7/4K3 w", 15: "4k3/ppppp3/8/8/8/8/PPPPPPPP/4K3 w"}
    fens[30] = "rnbqkbnr/1ppppppp/8/8/8/8/1PPPPPPP/RNBQKBNR w"
    positions = from_fens(
        [f"{fen} - - 0 1" for fen, count in zip(fens.values(), (1000, 3000, 6000), strict=True) for _ in range(count)]
    )
    found = Counter(kept(positions, balance_pieces=0.5, piece_shares=shares).pieces.tolist())
    assert [found[pieces] for pieces in fens] == pytest.approx(wanted, abs=60) and found.total() == 5000


def test_a_source_has_its_own_filter_and_a_rule_that_cannot_apply_says_so(csv, rows, caplog):
    bullet = write(Path("a.bf"), encode(positions_of(rows), ".bf"))
    copy = write(Path("b.csv"), csv.read_text())
    sources = [csv, {"path": copy, "filter": {"max_pieces": 30}}, {"path": copy, "filter": "none"}, bullet]
    (batch,) = PositionVectorIterableDataset(sources, 10_000, filter={"min_ply": 40})
    late = [row for row in rows if row.board.ply() >= 40]
    fewer = sum(row.board.piece_count() <= 30 for row in late)
    assert batch.source.bincount().tolist() == [len(late), fewer, len(rows), len(rows)]
    assert "a.bf has no move numbers, so min_ply cannot apply" in caplog.text and "csv has no" not in caplog.text


def test_whole_games_of_datagens_csv_are_held_out(cli, trained):
    settings = "--engine", trained, "--nodes", 30, "--positions", 3000, "--filter", "none"
    cli("datagen", *settings, "--seed", 0, "--out", "csv")
    cli("datagen", *settings, "--seed", 0, "--out", "viri", "--to", "viri")
    held = [
        sorted(
            fen
            for batch in PositionVectorIterableDataset(folder, 999, holdout=0.3, held_out=True)
            for fen in batch.fens()
        )
        for folder in ("csv", "viri")
    ]
    assert held[0] == held[1] and 100 < len(held[0]) < 2000


def test_moved_rows_come_again_without_the_teacher_once_enough_are_taught(rows):
    calls = []

    def teacher(boards):
        calls.append(len(boards))
        return (boards[:, 0] % 1000).astype("f4")

    relabelling, epochs = Relabelling(teacher, plies=3, variants=2), [positions_of(rows) for _ in range(4)]
    for epoch, positions in enumerate(epochs):
        relabelling.apply(positions, None, 0, epoch, 0, repeats=True)
    assert len(calls) == 2 and to_fens(epochs[0]) == to_fens(epochs[2]) != to_fens(epochs[1])
    assert all((positions.cp == positions.boards[:, 0] % 1000).all() for positions in epochs)


@pytest.mark.parametrize(
    "fen",
    [
        "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1",
        "r3k2r/p2p3p/8/8/1pP3b1/8/P4P1P/R3K2R b KQkq c3 0 1",
        "n1n5/PPP5/6k1/2pP4/8/8/K4ppp/5N1N w - c6 0 2",
    ],
)
def test_each_quiet_legal_move_is_played_about_as_often_and_a_promotion_counts_once(fen):
    board, chances = chess.Board(fen), {}
    for move in board.legal_moves:
        if not board.gives_check(move):
            board.push(move)
            chances[board.fen()] = 0.25 if move.promotion else 1
            board.pop()
    positions = from_fens([fen])[np.zeros(60_000, int)]
    play_random_moves(positions, 1, np.random.default_rng(0))
    counts = Counter(to_fens(positions[np.isnan(positions.cp) & (positions.black_to_move == board.turn)]))
    assert counts.keys() == chances.keys()
    unit = counts.total() / sum(chances.values())
    assert all(abs(counts[fen] - unit * chance) < 5 * (unit * chance) ** 0.5 for fen, chance in chances.items())
