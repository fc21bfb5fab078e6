"""A kernel bound to its arguments, so that compiled code on any thread can call it by an address alone."""

import zlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from chesseval.runtime.jit import Array, quick_kernel
from chesseval.runtime.pointers import first_element

_I64 = ir.IntType(64)
_CALLER = ir.FunctionType(ir.VoidType(), [_I64] * 3)  # takes the job's address, the task's number and the thread's
_JOB_WORDS = 512
_addresses: dict[tuple[object, int], int] = {}  # by kernel, and by the checksum of its argument's type


@intrinsic
def _store(_context: Any, job: Any, work: Any) -> Any:
    """Fill a job: a function that unpacks it, a word for the kernel's address, and `work` as compiled code holds it."""
    arguments = work, types.int64, types.int64

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        record = ir.LiteralStructType([_I64, _I64, args[1].type])
        assert context.get_abi_sizeof(record) <= 8 * _JOB_WORDS
        caller = ir.Function(builder.module, _CALLER, builder.module.get_unique_name("call_job"))
        caller.linkage = "internal"
        inner = ir.IRBuilder(caller.append_basic_block())
        stored = inner.load(inner.inttoptr(caller.args[0], record.as_pointer()))
        kind = context.call_conv.get_function_type(types.none, arguments)
        function = inner.inttoptr(inner.extract_value(stored, 1), kind.as_pointer())
        values = inner.extract_value(stored, 2), *caller.args[1:]
        context.call_conv.call_function(inner, function, types.none, arguments, values)
        inner.ret_void()

        filled = builder.insert_value(builder.insert_value(record(None), args[1], 2), builder.ptrtoint(caller, _I64), 0)
        builder.store(filled, builder.bitcast(first_element(context, builder, job, args[0]), record.as_pointer()))
        return _I64(zlib.crc32(str(work).encode()))

    return types.int64(job, work), emit


@quick_kernel
def _bind(job: Array, work: Any) -> int:
    return _store(job, work)


@intrinsic
def call_job(_context: Any, address: Any, number: Any, thread: Any) -> Any:
    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.call(builder.load(builder.inttoptr(args[0], _CALLER.as_pointer().as_pointer())), args)

    return types.void(types.int64, types.int64, types.int64), emit


class Job:
    """`count` tasks, each a call of the kernel `function(work, number, thread)`, which returns nothing."""

    def __init__(self, function: Callable[[Any, int, int], None], work: Any, count: int = 1) -> None:
        self.count, self._work, self._words = count, work, np.empty(_JOB_WORDS, np.int64)
        key = function, _bind(self._words, work)
        if key not in _addresses:
            arguments, compiled = (numba.typeof(work), types.int64, types.int64), function
            compiled.compile(arguments)  # type: ignore[attr-defined]
            found = compiled.overloads[arguments]  # type: ignore[attr-defined]
            _addresses[key] = found.library.get_pointer_to_function(found.fndesc.llvm_func_name)
        self._words[1] = _addresses[key]
        self.address: int = self._words.ctypes.data
