"""Compiles each Triton kernel to a cubin, which needs no GPU, but a process in which the interpreter is off."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from chesseval.backends.cuda import kernels, listing

TYPES = {
    **dict.fromkeys(["boards", "piece_of_code", "buckets"], "*i64"),
    **dict.fromkeys(["table", "features", "counts"], "*i32"),
    **dict.fromkeys(["bias", "sums"], "*i16"),
    **dict.fromkeys(["mailbox", "rays"], "*i8"),
    **dict.fromkeys(["weight", "out", "slopes", "grad", "mean", "square", "factors"], "*fp32"),
    **dict.fromkeys(["rows", "top", "room", "first", "size"], "i32"),
    **dict.fromkeys(["beta1", "beta2", "limit"], "fp32"),
    "deltas": "*bf16",
}
CONSTANTS = {"VIEWS": 2, "WIDTH": 512, "OUTPUTS": 256, "ACTIVATION": 3, "BUCKETS": 2, "ROWS": 16, "BLOCK": 128}
CONSTANTS |= {"ROOM": 507, "MIRRORED": 1, "BOARDS": 16, "LAZY": True}
KERNELS = [listing.expand, listing.threats, listing.pawn_pairs]
KERNELS += [kernels.accumulate, kernels.scatter, kernels.output, kernels.output_backward, kernels.adamw]

for capability in (80, 90):
    for kernel in KERNELS:
        types = TYPES | ({"weight": "*i16"} if kernel is kernels.accumulate else {})
        constants = {name: CONSTANTS[name] for name in kernel.arg_names if name.isupper()}
        source = ASTSource(kernel, {name: types.get(name, "constexpr") for name in kernel.arg_names}, constants)
        cubin = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
        assert cubin.startswith(b"\x7fELF")
        print(kernel.__name__, capability, len(cubin))
