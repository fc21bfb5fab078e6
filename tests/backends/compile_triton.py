"""Compiles the kernels that steps launch, for several cards. That needs no GPU, but the interpreter must be off."""

import sys
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from chesseval.backends.base import Step
from chesseval.backends.cuda import fused
from chesseval.backends.cuda.backend import GraphBackend
from tests.backends.test_backends import mixed_batch, setting
from tests.support import random_net

# Each card's target, and the shared memory that one program may have on it.
CARDS = {
    "sm_75": (GPUTarget("cuda", 75, 32), 64 << 10),
    "sm_89": (GPUTarget("cuda", 89, 32), 99 << 10),
    "sm_90": (GPUTarget("cuda", 90, 32), 227 << 10),
    "sm_120": (GPUTarget("cuda", 120, 32), 99 << 10),
    "gfx1100": (GPUTarget("hip", "gfx1100", 32), 64 << 10),
}
launch = triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    compiled = launch(kernel, *arguments, **options | {"warmup": True})
    assert compiled.kernel.startswith(b"\x7fELF") and compiled.metadata.shared <= room, kernel.__name__
    print(name, kernel.__name__)


triton.JITFunction.run = compile_only
fused.LARGE_WEIGHTS = 0
batch = mixed_batch(step=99)
backends = [GraphBackend(*setting(random_net(name), batch)) for name in ("threats", "stockfish15")]
for number, name in enumerate(sys.argv[1:]):
    target, room = CARDS[name]
    card = SimpleNamespace(
        get_current_device=lambda number=number: number,
        get_current_stream=lambda _device: 0,
        get_current_target=lambda target=target: target,
    )
    triton.runtime.driver.set_active(card)
    for backend in backends:
        backend.step(batch, Step(0.01))
