"""What threads need to work together in compiled code, without the GIL: atomic integers, spinning and locks."""

import ctypes
import platform
import weakref
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from chesseval.runtime.pointers import first_element

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ORDER = "seq_cst"
_X86_PAUSE, _ARM_PAUSE = ("llvm.x86.sse2.pause",), ("llvm.aarch64.isb", _I32(15))
_PAUSES = {"x86_64": _X86_PAUSE, "amd64": _X86_PAUSE, "aarch64": _ARM_PAUSE, "arm64": _ARM_PAUSE}


def _call(builder: Any, result: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _element(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    return builder.gep(first_element(context, builder, kind, args[0]), [args[1]])


@intrinsic
def atomic_load(_context: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(_element(context, builder, array, args), _ORDER, 8)

    return types.int64(array, types.int64), emit


def _read_and_change(operation: str) -> Any:
    @intrinsic
    def change(_context: Any, array: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _element(context, builder, array, args), args[2], _ORDER)

        return types.int64(array, types.int64, types.int64), emit

    return change


# Each takes an int64 array, an index and a value, and returns what the element held before.
atomic_add, atomic_swap = _read_and_change("add"), _read_and_change("xchg")


@intrinsic
def compare_and_swap(_context: Any, array: Any, at: Any, old: Any, new: Any) -> Any:
    """Set an element to `new` if it holds `old`, and return whether it did."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(_element(context, builder, array, args), *args[2:], _ORDER), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), emit


@intrinsic
def pause(_context: Any) -> Any:
    """Tell the processor that this thread is spinning, which takes some tens of cycles."""

    def emit(_c: Any, builder: Any, _signature: Any, _args: Any) -> None:
        if instruction := _PAUSES.get(platform.machine().lower()):
            _call(builder, ir.VoidType(), *instruction)

    return types.void(), emit


@intrinsic
def acquire(_context: Any, lock: Any, microseconds: Any) -> Any:
    """Wait for a `Lock`, for ever if `microseconds` is -1. Return whether it was acquired."""

    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> Any:
        status = _call(builder, _I32, "PyThread_acquire_lock_timed", args[0], args[1], _I32(0))
        return builder.icmp_signed("==", status, _I32(1))

    return types.boolean(types.int64, types.int64), emit


@intrinsic
def release(_context: Any, lock: Any) -> Any:
    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> None:
        _call(builder, ir.VoidType(), "PyThread_release_lock", args[0])

    return types.void(types.int64), emit


class Lock:
    """One of the interpreter's own locks, which work on every system and need no GIL. It begins as held."""

    def __init__(self) -> None:
        python = ctypes.pythonapi
        self.address: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", python))()
        python.PyThread_acquire_lock(ctypes.c_void_p(self.address), 0)
        weakref.finalize(self, python.PyThread_free_lock, ctypes.c_void_p(self.address)).atexit = False
