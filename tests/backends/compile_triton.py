"""Compiles the kernels that steps launch, for several cards. That needs no GPU, but the interpreter must be off."""

import sys
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from chesseval.backends.base import Step
from chesseval.backends.cuda.backend import GraphBackend
from tests.backends.test_backends import mixed_batch, setting
from tests.support import random_net

launch = triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    assert launch(kernel, *arguments, **options | {"warmup": True}).asm["cubin"].startswith(b"\x7fELF")
    print(capability, kernel.__name__)


triton.JITFunction.run = compile_only
for capability in map(int, sys.argv[1:]):
    card = SimpleNamespace(
        get_current_device=lambda capability=capability: capability,
        get_current_stream=lambda _device: 0,
        get_current_target=lambda capability=capability: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(card)
    for name in ("threats", "stockfish15"):
        batch = mixed_batch(step=9)
        GraphBackend(*setting(random_net(name), batch)).step(batch, Step(0.01))
