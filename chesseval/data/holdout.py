"""Choosing the share of the rows to hold out, and warning when the held-out rows flatter the loss."""

import numpy as np

from chesseval.board.groups import grouping_of
from chesseval.board.keys import input_keys, unit_interval
from chesseval.board.positions import Positions
from chesseval.data.corpus import Corpus

FEW_HELD_ROWS = 5000  # below this, chance decides how many games a share of the hashes takes

_CAVEATS = {
    "pawn structure": "the rows are not in game order, so they are held out by pawn structure. Other positions of "
    "their games are still trained on, which flatters the loss",
    "position": "the rows are held out one by one. If they come from games, their neighbours are trained on, which "
    "flatters the loss",
}


def hash_share(corpus: Corpus, share: float) -> float:
    """Return the share of the hashes that holds out about `share` of the rows, or in small data at least half."""
    if not share or not corpus.finds_games or share * corpus.stored_rows >= FEW_HELD_ROWS:
        return share
    hashes = np.sort(unit_interval(input_keys(Positions.concat(list(corpus.unfiltered().read())), by_game=True)))
    if not len(hashes) or hashes[0] == hashes[-1]:
        return min([share, *hashes[:1].tolist()])
    needed = np.nextafter(hashes[int(share * len(hashes) / 2)], np.float32(1))
    return float(min(max(share, needed), hashes[-1]))


def caveat(held_out: Positions) -> str | None:
    """Return the reason why the loss on these rows may be lower than on new games, if there is one."""
    return _CAVEATS.get(grouping_of(held_out))
