"""From the rows of each slot to the slots of each row, by a counting sort.

A row's slots come in no fixed order, so whatever is summed over them is summed in integers.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from chesseval.backends.cuda.listing import Lists

CHUNK = 64
_SLOTS = 4  # slots that one program takes
_SPREAD = 8  # counters lie this far apart, so that their additions seldom wait for each other


class RowUses(NamedTuple):
    uses: Tensor  # int32 [row], with a stride: how often the batch has it
    ranks: Tensor  # like `Lists.features`: which of its row's uses an entry is


class Inverse(NamedTuple):
    slots: Tensor  # int32: those of row 0, then those of row 1, and so on
    ends: Tensor  # int64 [row]: where its slots end
    unmixed: Tensor  # int8: whether each `CHUNK` of `slots` is all of one row
    used: Tensor  # int32: the rows that have a slot, in no fixed order
    used_count: Tensor


@triton.jit
def slot_tile(counts: tl.tensor, slots: int, SLOTS: tl.constexpr) -> tuple:
    """Return a program's slots and their counts, as columns, and a row of 32 lanes for going through their lists."""
    slot = tl.program_id(0).to(tl.int64) * SLOTS + tl.arange(0, SLOTS)[:, None]
    return slot, tl.load(counts + slot, slot < slots, 0), tl.arange(0, 32)[None, :]


@triton.jit
def _tally(
    features: tl.tensor, counts: tl.tensor, room: int, slots: int, uses: tl.tensor, ranks: tl.tensor,
    SLOTS: tl.constexpr, SPREAD: tl.constexpr,
) -> None:  # fmt: skip
    slot, count, lane = slot_tile(counts, slots, SLOTS)
    done, most = 0, tl.max(count)
    while done < most:
        at = slot * room + done + lane
        row = tl.load(features + at, done + lane < count, -1)
        tl.store(ranks + at, tl.atomic_add(uses + row * SPREAD, 1, row >= 0, sem="relaxed"), row >= 0)
        done += 32


@triton.jit
def _place(
    features: tl.tensor, counts: tl.tensor, room: int, slots: int, ranks: tl.tensor,
    sorted_slots: tl.tensor, ends: tl.tensor, unmixed: tl.tensor, used: tl.tensor, used_count: tl.tensor,
    SLOTS: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    slot, count, lane = slot_tile(counts, slots, SLOTS)
    done, most = 0, tl.max(count)
    while done < most:
        at = slot * room + done + lane
        row = tl.load(features + at, done + lane < count, -1)
        rank = tl.load(ranks + at, row >= 0, 0)
        place = tl.load(ends + row, row >= 0, 1) - 1 - rank
        tl.store(sorted_slots + place, slot + 0 * lane, row >= 0)
        tl.store(unmixed + place // CHUNK, rank >= CHUNK - 1, (row >= 0) & (place % CHUNK == 0))
        first = (row >= 0) & (rank == 0)
        tl.store(used + tl.atomic_add(used_count + 0 * row, 1, first, sem="relaxed"), row, first)
        done += 32


def tally(lists: Lists, size: int) -> RowUses:
    found = RowUses(lists.counts.new_zeros(size, _SPREAD)[:, 0], torch.empty_like(lists.features))
    _tally[(triton.cdiv(lists.slots, _SLOTS),)](*lists, lists.room, lists.slots, *found, _SLOTS, _SPREAD)
    return found


def invert(lists: Lists, tallied: RowUses) -> Inverse:
    slots = torch.empty_like(lists.features).flatten()
    unmixed = slots.new_empty(len(slots) // CHUNK + 1, dtype=torch.int8)
    inverse = Inverse(slots, tallied.uses.cumsum(0), unmixed, slots.new_empty(len(tallied.uses)), slots.new_zeros(1))
    _place[(triton.cdiv(lists.slots, _SLOTS),)](*lists, lists.room, lists.slots, tallied.ranks, *inverse, _SLOTS, CHUNK)
    return inverse
