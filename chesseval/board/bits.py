"""Bit operations for compiled code.

Bitboards are signed 64-bit integers throughout, because Numba turns a mix of signed and unsigned into floats.
Shift them right with `shr`. Numba also lets LLVM assume that signed arithmetic never overflows, so whatever may
wrap goes through `plus`, `times` and `without_lowest`: `bits & (bits - 1)` is undefined when only h8 is set.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from chesseval.runtime.jit import FEATURES, PROCESSOR, inline

# Whether `deposit` and `extract` may be used. Before Zen 3, AMD has them only as slow microcode.
FAST_BMI2 = "+bmi2" in FEATURES and not PROCESSOR.startswith(("znver1", "znver2", "bdver"))


def _on_int64(emit: Any, arity: int = 1) -> Any:
    def unary(_context: Any, value: Any) -> Any:
        return types.int64(types.int64), lambda _c, builder, _s, args: emit(builder, *args)

    def binary(_context: Any, value: Any, other: Any) -> Any:
        return types.int64(types.int64, types.int64), lambda _c, builder, _s, args: emit(builder, *args)

    return intrinsic(unary if arity == 1 else binary)


_ZERO_IS_DEFINED = ir.Constant(ir.IntType(1), 0)

popcount = _on_int64(lambda builder, x: builder.ctpop(x))
lowest = _on_int64(lambda builder, x: builder.cttz(x, _ZERO_IS_DEFINED))  # 64 for no bit
highest = _on_int64(lambda builder, x: builder.sub(x.type(63), builder.ctlz(x, _ZERO_IS_DEFINED)))  # -1 for no bit
_reverse = _on_int64(lambda builder, x: builder.bitreverse(x))
swap_bytes = _on_int64(lambda builder, x: builder.bswap(x))
shr = _on_int64(lambda builder, x, n: builder.lshr(x, builder.and_(n, x.type(63))), arity=2)
plus = _on_int64(lambda builder, x, y: builder.add(x, y), arity=2)
times = _on_int64(lambda builder, x, y: builder.mul(x, y), arity=2)
without_lowest = _on_int64(lambda builder, x: builder.and_(x, builder.sub(x, x.type(1))))


def _bmi(name: str) -> Any:
    def emit(builder: Any, bits: Any, mask: Any) -> Any:
        kind = ir.FunctionType(bits.type, [bits.type, bits.type])
        instruction = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.bmi.{name}.64")
        return builder.call(instruction, [bits, mask])

    return _on_int64(emit, arity=2)


deposit = _bmi("pdep")  # the low bits, spread over the set bits of a mask
extract = _bmi("pext")  # the bits under a mask, gathered into the low bits


def signed(value: int) -> int:
    """Return the signed 64-bit integer with the same bits."""
    return value - (value >> 63 << 64)


FILE_A, FILE_H = 0x0101010101010101, signed(0x8080808080808080)
_MIX_A, _MIX_B = signed(0xBF58476D1CE4E5B9), signed(0x94D049BB133111EB)


@inline
def mix(value: int) -> int:
    """Scramble 64 bits, with the constants of SplitMix64."""
    value = times(value ^ shr(value, 30), _MIX_A)
    value = times(value ^ shr(value, 27), _MIX_B)
    return value ^ shr(value, 31)


@inline
def swap_wings(bits: int) -> int:
    """Return the mirror image of a bitboard, left to right."""
    return swap_bytes(_reverse(bits))


@inline
def nth_bit(bits: int, n: int) -> int:
    """Return the index of the set bit that has `n` others below it, or 64 for none, without branches."""
    if FAST_BMI2:
        return lowest(deposit((n < 64) << (n & 63), bits))
    found = 0
    for width in (32, 16, 8, 4, 2, 1):
        found += width * (popcount(bits & ~(-1 << found + width)) <= n)
    return found + (popcount(bits) <= n)
