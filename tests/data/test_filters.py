from collections import Counter

import numpy as np
import pytest

from chesseval.board.notation import from_chess
from chesseval.config.data import FILTERS, Filter
from chesseval.data.corpus import Selection
from chesseval.data.filters import kept_rows
from tests.support import game_rows, positions_of


@pytest.mark.parametrize("chess960", [False, True])
@pytest.mark.parametrize(
    ("rules", "reason", "breaks"),
    [
        (Filter(drop_in_check=True), "in_check", lambda row: row.board.is_check()),
        (
            Filter(drop_tactical=True),
            "tactical",
            lambda row: row.board.is_capture(row.move) or bool(row.move.promotion),
        ),
        (Filter(min_ply=16, max_ply=70), "ply_range", lambda row: not 16 <= row.board.ply() <= 70),
        (Filter(min_cp=-200, max_cp=300), "cp_range", lambda row: not -200 <= row.cp <= 300),
        (Filter(min_pieces=20, max_pieces=30), "pieces_range", lambda row: not 20 <= len(row.board.piece_map()) <= 30),
    ],
)
def test_filters_agree_with_python_chess_and_count(rules, reason, breaks, chess960):
    rows, dropped = game_rows(12, chess960), Counter()
    positions = positions_of(rows)
    positions.move[:] = [from_chess(row.board, row.move) for row in rows]
    wanted = [not breaks(row) for row in rows]
    assert kept_rows(positions, rules, dropped).tolist() == wanted
    assert dropped == {reason: wanted.count(False)} and 0 < dropped[reason] < len(rows)


def test_the_quiet_filter_drops_mates_and_markers(rows):
    positions, dropped = positions_of([rows[0]] * 5), Counter()
    positions.cp[0], positions.marker[1:3] = -31_990, [1, 2]
    assert kept_rows(positions, FILTERS["quiet"], dropped).tolist() == [False, False, False, True, True]
    assert +dropped == {"mate": 1, "no_score": 1, "placeholder": 1}


@pytest.mark.parametrize("by_game", [False, True])
def test_no_game_or_position_is_on_both_sides_of_the_hold_out(rows, by_game):
    positions = positions_of(rows * 2)
    positions.game[:] = [(row.game + 1) * by_game for row in rows * 2]
    held, kept = (
        positions[Selection(**side).kept(positions, [0], [len(positions)], 0)[0]]
        for side in ({"high": 0.4}, {"low": 0.4})
    )
    assert len(held) and len(kept) and len(held) + len(kept) == len(positions)
    a, b = (part.game if by_game else part.boards[:, :3].sum(axis=1) for part in (held, kept))
    assert not np.isin(a, b).any()
