"""Adding up the gradients of large tables over the ranks, in only the rows that some rank has used."""

import torch

from chesseval.backends.base import Ranks
from chesseval.model.tensors import Weights

PART_WEIGHTS = 1 << 22  # One part travels while the next is packed, and the one before is put back.


def add_up_rows(world: Ranks, grads: Weights, uses: Weights) -> None:
    """Afterwards, `uses` holds those of all ranks. The host waits here for the number of rows."""
    everyones = torch.cat(list(uses.values()))
    world.add_up(everyones)
    by_table = dict(zip(uses, everyones.split([len(own) for own in uses.values()]), strict=True))
    rows_by_table = {name: counts.nonzero()[:, 0] for name, counts in by_table.items()}
    travelling = []
    for name, own in uses.items():
        for rows in rows_by_table[name].split(max(PART_WEIGHTS // grads[name].shape[1], 1)):
            part = grads[name][rows].masked_fill_(own[rows, None] == 0, 0)
            travelling.append((grads[name], rows, part, world.start_adding_up(part)))
        own.copy_(by_table[name])
    for grad, rows, part, wait in travelling:
        wait()
        grad[rows] = part
