import itertools
from pathlib import Path

import chess
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chesseval import Batch, ChessevalError, FeatureTransformer
from chesseval.board.fen import from_fens
from chesseval.features.inputs import BLOCKS
from tests.support import architecture_of, positions_of, random_net, shared

WITH_KINGS = {"pawn": "PNR", "knight": "PNBRQK", "bishop": "PNBRK", "rook": "PNBRK", "queen": "PNBRQK", "king": "PNBR"}
WITHOUT_KINGS = {"pawn": "NR", "knight": "PNBRQ", "bishop": "PNBR", "rook": "PNBR", "queen": "PNBRQ", "king": ""}
BY_SQUARE = ["kind", "side", "square", "target_kind", "target_side"]


def rows_by_colour(inputs, fen):
    """Of the one block: White's view, then Black's."""
    views = [sorted((view[view >= 0] - 768).tolist()) for view in inputs.block_rows(from_fens([fen]).boards)[0]]
    return views if " w " in fen else views[::-1]


def inputs_of(block, mirror=True):
    return architecture_of({"hidden": 1, "mirror": mirror, "inputs": [block]}).inputs


def test_indices_are_those_that_stockfish_confirmed():
    table = pl.read_csv(shared("nets/features.csv"), infer_schema=False).fill_null("")
    blocks = {
        "threats-18": {"name": "threats", "targets": WITH_KINGS},
        "threats-master": "threats",
        "pawn-pairs": "pawn_pairs",
    }
    inputs = {name: inputs_of(block) for name, block in blocks.items()}
    for fen, name, *views in table.rows():
        assert rows_by_colour(inputs[name], fen) == [list(map(int, view.split())) for view in views]
    assert len(table) == 180


@st.composite
def boards(draw):
    """Any placement that a reader accepts, with pawns on any rank and any number of a kind."""
    squares = draw(st.permutations(chess.SQUARES))
    letters = draw(st.sampled_from(["PNBRQpnbrq", "PPPNBRQpppnbrq", "Pp", "QNqn"]))
    board = chess.Board(None)
    for square, letter in zip(
        squares, "Kk" + draw(st.text(letters, min_size=draw(st.integers(0, 30)), max_size=30)), strict=False
    ):
        board.set_piece_at(square, chess.Piece.from_symbol(letter))
    board.turn = draw(st.booleans())
    return board


def views_of(board, mirror):
    for seen in (board, board.mirror()):
        yield (
            seen.transform(chess.flip_horizontal) if mirror and chess.square_file(seen.king(chess.WHITE)) > 3 else seen
        )


def numbered_threats(targets, order):
    """Every possible threat, counted out one by one."""
    found, board = [], chess.Board(None)
    for side, kind, square, target_side, target_kind in itertools.product(*map(range, (2, 6, 64, 2, 6))):
        if "PNBRQK"[target_kind] in targets[chess.PIECE_NAMES[kind + 1]] and (kind or 8 <= square < 56):
            board.set_piece_map({square: chess.Piece(kind + 1, not side)})
            facts = {
                "side": side,
                "kind": kind,
                "square": square,
                "target_side": target_side,
                "target_kind": target_kind,
            }
            found += [([facts[name] for name in order], to, (*facts.values(), to)) for to in board.attacks(square)]
    return {threat: number for number, (_, _, threat) in enumerate(sorted(found))}


@pytest.mark.parametrize(
    ("options", "mirror", "size"),
    [
        ({}, True, 59_808),
        ({"targets": {"pawn": "PNR"}}, False, 60_144),
        ({"targets": WITH_KINGS, "mutual": True, "order": BY_SQUARE}, True, 79_856),
    ],
)
def test_threats_are_python_chesss_attacks(options, mirror, size):
    inputs = inputs_of({"name": "threats", **options}, mirror)
    order = options.get("order", ["side", "kind", "target_side", "target_kind", "square"])
    numbers = numbered_threats(WITHOUT_KINGS | options.get("targets", {}), order)
    assert inputs.blocks[0].size == len(numbers) == size

    def threats(board):
        for square, piece in board.piece_map().items():
            for to in board.attacks(square) & board.occupied:
                target = board.piece_at(to)
                twin = target.piece_type == piece.piece_type and (target != piece or piece.piece_type != chess.PAWN)
                threat = not piece.color, piece.piece_type - 1, square, not target.color, target.piece_type - 1, to
                if threat in numbers and (options.get("mutual") or not twin or square > to):
                    yield numbers[threat]

    @given(boards())
    def agrees(board):
        assert rows_by_colour(inputs, board.fen()) == [sorted(threats(view)) for view in views_of(board, mirror)]

    agrees()


PAIRS = inputs_of("pawn_pairs")


@given(boards())
def test_pawn_pairs_are_the_pawns_on_near_files(board):
    def pairs(view):
        pawns = sorted(48 * (not view.color_at(s)) + s - 8 for s in chess.SquareSet(view.pawns & ~chess.BB_BACKRANKS))
        return [b * (b - 1) // 2 + a for a, b in itertools.combinations(pawns, 2) if abs(a % 8 - b % 8) <= 1]

    assert rows_by_colour(PAIRS, board.fen()) == [sorted(pairs(view)) for view in views_of(board, True)]


def test_the_most_pawn_pairs_fit():
    assert (
        len(rows_by_colour(PAIRS, "k6K/ppppp3/ppppp3/ppppp3/PPPPP3/PPPPP3/PPPPP3/8 w - -")[0]) == PAIRS.blocks[0].most
    )


class Bitboards:
    """A row for each piece on its square. It also scribbles on its input."""

    size, most = 768, 32

    @staticmethod
    def active(pieces, out):
        count = 0
        for row in range(768):
            if pieces[row // 64] >> np.uint64(row % 64) & np.uint64(1):
                out[count] = row
                count += 1
        pieces[:] = 0
        return count


@pytest.mark.parametrize("mirror", [False, True])
def test_a_users_block_sees_the_view_as_white(rows, mirror):
    inputs = architecture_of({"mirror": mirror, "inputs": [Bitboards, Bitboards]}).inputs
    for board in (row.board for row in rows[::37]):
        seen = [
            [384 * (not p.color) + 64 * (p.piece_type - 1) + s for s, p in view.piece_map().items()]
            for view in views_of(board, mirror)
        ]
        assert rows_by_colour(inputs, board.fen()) == [sorted(view + [768 + row for row in view]) for view in seen]


def beyond_out(pieces, out):
    out[2] = 0
    return 1


def beyond_size(pieces, out):
    out[0] = 5
    return 1


def negative(pieces, out):
    out[0] = -1
    return 1


@pytest.mark.parametrize(
    ("active", "message"),
    [
        (beyond_out, "outside an array.*rnbqkbnr/"),
        (beyond_size, "the row 5.*`size` = 5"),
        (negative, "the row -1"),
        (lambda pieces, out: 3, "returned 3.*`most` = 2"),
        (lambda pieces, out: chess.popcount(pieces[0]), "Numba can compile"),
        (lambda pieces, out: None, "must return the number"),
    ],
)
def test_a_blocks_faults_are_named(rows, active, message):
    block = type("Faulty", (), {"size": 5, "most": 2, "active": staticmethod(active)})
    with pytest.raises(ChessevalError, match=f"(?s)Faulty.active.*{message}"):
        FeatureTransformer(4, [block])(Batch.of(positions_of(rows[:3])))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("thraets", "threats, pawn_pairs"),
        ({"name": "threats", "target": {}}, "it takes targets"),
        ({"name": "threats", "targets": {"pawn": "X"}}, "letters from"),
        ({"name": "threats", "type": "int4"}, "int8, int16"),
        ({"name": "pawn_pairs", "factoriser": True}, "no `factor"),
        ({"_target_": "collections.Counter"}, "no input block"),
        ({"_target_": "absent.Block"}, "cannot import absent.Block"),
    ],
)
def test_a_mistaken_block_is_refused(block, message):
    with pytest.raises(ChessevalError, match=message):
        inputs_of(block)


def test_each_block_has_its_own_type_range_and_rates():
    threats = {"name": "threats", "factoriser": True, "lr": 0.1, "weight_decay": 4}
    layers = architecture_of({"inputs": [threats, {"name": "pawn_pairs", "type": "int16", "limit": 2}]}).trained_layers
    assert (layers["threats_weight"].dtype, layers["pawn_pairs_weight"].dtype) == ("i1", "<i2")
    assert layers["threats_weight"].limit + layers["threats_factor"].limit == 127 / 255
    assert (layers["threats_factor"].shape, layers["pawn_pairs_weight"].limit) == ((80, 128), 2)
    assert (layers["threats_weight"].lr, layers["threats_weight"].weight_decay, layers["feature_weight"].lr) == (
        0.1,
        4,
        1,
    )


@pytest.mark.parametrize("kind", BLOCKS.values())
def test_a_built_in_block_lists_the_same_rows_by_the_protocol_that_users_have(kind):
    plain, fast = inputs_of(type("Plain", (kind,), {})), inputs_of(kind)
    assert fast.blocks[0].has_fast_form and not plain.blocks[0].has_fast_form

    @given(boards())
    def agrees(board):
        assert rows_by_colour(plain, board.fen()) == rows_by_colour(fast, board.fen())

    agrees()


@pytest.mark.parametrize("target", [["a.onnx"], ["a.bin", "--c", "a.h"], ["a.bin", "--rust", "a.rs"]])
def test_a_further_built_in_block_is_not_exported_as_another(cli, monkeypatch, target):
    monkeypatch.setattr(Bitboards, "__module__", "chesseval.features.bitboards")
    monkeypatch.setitem(BLOCKS, "bitboards", Bitboards)
    random_net("simple", inputs=["bitboards"]).save(Path("a.pt"))
    assert "the input block bitboards" in cli("export", "a.pt", *target, status=2).err
    assert not Path(target[0]).exists()
