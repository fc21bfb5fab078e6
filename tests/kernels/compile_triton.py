"""Compiles each Triton kernel to a cubin, which needs no GPU, but a process in which the interpreter is off."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from chesseval.kernels import gpu

TYPES = {
    **dict.fromkeys(["boards", "piece_of_code", "counts", "buckets"], "*i64"),
    **dict.fromkeys(["table", "features"], "*i32"),
    **dict.fromkeys(["bias", "sums"], "*i16"),
    **dict.fromkeys(["weight", "out", "slopes", "grad"], "*fp32"),
    **dict.fromkeys(["rows", "top"], "i32"),
    "deltas": "*bf16",
}
CONSTANTS = {"VIEWS": 2, "WIDTH": 512, "OUTPUTS": 256, "ACTIVATION": 2, "BUCKETS": 2, "ROWS": 16, "BLOCK": 128}

for capability in (80, 90):
    for kernel in (gpu.expand, gpu.accumulate, gpu.scatter, gpu.output, gpu.output_backward):
        types = TYPES | ({"weight": "*i16"} if kernel is gpu.accumulate else {})
        constants = {
            name: 16 if (name, kernel) == ("BLOCK", gpu.expand) else CONSTANTS[name]
            for name in kernel.arg_names
            if name.isupper()
        }
        source = ASTSource(kernel, {name: types.get(name, "constexpr") for name in kernel.arg_names}, constants)
        cubin = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
        assert cubin.startswith(b"\x7fELF")
        print(kernel.__name__, capability, len(cubin))
