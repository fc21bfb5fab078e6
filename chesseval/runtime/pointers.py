"""Pointers in compiled code.

Numba passes an array as seven words, so a recursive function that takes many is slow. A record is passed as one, and
can hold the addresses of arrays that its Python owner keeps alive. Nothing here is bounds-checked.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic


def _viewer(kind: Any, size: int) -> Any:
    @intrinsic
    def view(_context: Any, address: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            start = builder.inttoptr(args[0], context.get_value_type(types.CPointer(types.int8)))
            found = builder.gep(start, [builder.mul(args[1], args[1].type(size))])
            return builder.bitcast(found, context.get_value_type(kind))

        return kind(types.int64, types.int64), emit

    return view


def record_viewer(dtype: np.dtype[Any]) -> Any:
    """Return a compiled function from the address of an array of records, and an index, to that record."""
    return _viewer(numba.from_dtype(dtype), dtype.itemsize)


# Each takes an array's address and an index, and returns a pointer to that element.
int8s, int16s, int32s, int64s, float64s = (
    _viewer(types.CPointer(kind), kind.bitwidth // 8)
    for kind in (types.int8, types.int16, types.int32, types.int64, types.float64)
)


def first_element(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit the address of the first element of an array or a pointer. This is for intrinsics that take either."""
    return value if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, value).data
