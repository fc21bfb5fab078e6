import torch

from chesseval.runtime.arrays import Recycler


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    recycler = Recycler(room=1 << 30)
    first = recycler.take(1000)
    first[:] = 7
    address, kept = first.ctypes.data, torch.from_numpy(first.view("i8")[3:5])[1:]
    del first
    second = recycler.take(1000)
    second[:] = 0
    assert kept.item() == 0x0707070707070707
    del kept
    assert recycler.take(1020).ctypes.data == address and address % 64 == 0
    assert len(recycler.take(5000)) == 5000
