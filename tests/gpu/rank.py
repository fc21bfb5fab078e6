"""One rank of a command, under the stand-in, with every table taken for a large one. It prints what happened."""

import json
import os
import sys

import torch.distributed as dist

from chesseval.backends.cuda import adamw, fused, sums
from chesseval.cli.main import main
from tests.gpu import stand_in

os.chdir(sys.argv[1])
fused.LARGE_WEIGHTS, sizes, all_reduce = 0, [], dist.all_reduce
adamw._TILE, sums._ROUND = 1 << 14, sums._ROUND._replace(rows=32)  # as in conftest.py


def counted(tensor, **options):
    sizes.append(tensor.numel() * tensor.is_floating_point())
    return all_reduce(tensor, **options)


dist.all_reduce = counted
with stand_in.two_cards() as machine:
    status = main(sys.argv[2:])
facts = {"contexts": sorted(machine.contexts), "replays": machine.replays}
print(json.dumps(facts | {"zeroed": machine.largest_zeroing, "exchanged": max(sizes)}))
sys.exit(status)
