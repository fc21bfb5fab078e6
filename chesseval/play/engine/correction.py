"""Correction history: how far searches have found the net's score to be off, in positions that are alike in some way.

Today's engines have one, so a net's steady errors cost less in them than they would in a plain search.
"""

from typing import Any

from chesseval.board.bits import mix
from chesseval.board.positions import BISHOP, KING, KNIGHT, MATE_THRESHOLD, PAWN, QUEEN, ROOK
from chesseval.board.state import COLOUR, TURN
from chesseval.play.engine.tree import CORRECTION_SLOTS, LIKENESSES, node_at
from chesseval.runtime.jit import inline, routine

_LIMIT = 1024
_LARGEST_STEP = _LIMIT // 4
_GRAIN = 16  # The entries' sum is so many times the correction.


@inline
def _find_slots(tree: Any, ply: int) -> None:
    """Hash the pawns, the minor pieces, the major pieces, each side's pieces, and the last two moves."""
    node = node_at(tree, ply)
    state, slots = node.state, node.correction_slots
    white, pawns = state[COLOUR], state[PAWN]
    minors, majors = state[KNIGHT] | state[BISHOP] | state[KING], state[ROOK] | state[QUEEN] | state[KING]
    slots[0] = mix(pawns + mix(pawns & white))
    slots[1] = mix(minors + mix(minors & white))
    slots[2] = mix(majors + mix(majors & white))
    slots[3] = mix(white & ~pawns)
    slots[4] = mix(state[COLOUR + 1] & ~pawns)
    slots[5] = mix(node.arrival << 10 | node_at(tree, ply - 1).arrival)
    for i in range(LIKENESSES):
        slots[i] = (slots[i] << 1 | state[TURN] & 1) & CORRECTION_SLOTS - 1


@inline
def corrected(tree: Any, ply: int, value: int) -> int:
    """Return the net's score of a node, with the correction added."""
    _find_slots(tree, ply)
    slots, total = node_at(tree, ply).correction_slots, _GRAIN // 2
    for i in range(LIKENESSES):
        total += tree.corrections[i, slots[i] & CORRECTION_SLOTS - 1]
    return min(max(value + total // _GRAIN, 1 - MATE_THRESHOLD), MATE_THRESHOLD - 1)


@routine
def learn_correction(tree: Any, ply: int, searched: int, depth: int) -> None:
    """Move the node's corrections towards the score that its search has found."""
    node = node_at(tree, ply)
    step = min(max((searched - node.static) * depth // 4, -_LARGEST_STEP), _LARGEST_STEP)
    for i in range(LIKENESSES):
        slot = node.correction_slots[i] & CORRECTION_SLOTS - 1
        tree.corrections[i, slot] += step - int(tree.corrections[i, slot] * abs(step) / _LIMIT)
