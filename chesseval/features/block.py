"""An input block beside the piece-square one: any rule from a view's bitboards to a list of rows.

A block's class has `size`, `most` and `active(pieces, out)`, as docs/extending.md describes. Kernels call `active`
through its address, so they are compiled once for all blocks. A class may add any of these:

- A fast form, which takes pointers and is not checked: an int32 array `table`, and the two functions below. One cached
  function serves all options, through the table. In both, `pieces[24]` and `pieces[25]` are what White's and Black's
  view XOR their squares with, and a row of -1 stands for none.
  - `listed(pieces, table, out)` takes 12 bitboards, White's first. For each feature it writes White's row and Black's
    row, and it returns the number of features. `out` has room for three times `most` entries, and `listing.SLACK`.
  - `changed(pieces, table, out)` serves the built-in engine. It takes the 12 bitboards before and the 12 after. For
    each change it writes 0 if removed or 1 if added, and the two rows. It returns their number, at most twice `most`.
- `distinct = True`, if no row is ever listed twice for one view. That tightens the proof against overflow.
- `between(pieces)`, which names the two squares behind each row, for `eval --explain`.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from chesseval.board.bits import lowest, popcount, without_lowest
from chesseval.config.checks import integer
from chesseval.config.model import BlockConfig
from chesseval.errors import ConfigError
from chesseval.features.table import MAX_FEATURES, check_factor, factor_table
from chesseval.runtime.jit import Array, callback, inline
from chesseval.runtime.pointers import first_element

MAX_ACTIVE = 4096
RAISED = -(1 << 62)  # returned in place of a count when a user's function raises an error
_SIGNATURE = types.int64(types.CPointer(types.int64), types.CPointer(types.int32), types.CPointer(types.int32))


@dataclass(frozen=True, eq=False)
class InputBlock:
    name: str
    size: int
    most: int  # rows that one view can have active, in any position with up to 32 pieces
    config: BlockConfig
    factor: Array | None  # int32 [size]: the row that each shares with others during training
    definition: Any  # the instance of the block's class

    @classmethod
    def of(cls, name: str, definition: Any, config: BlockConfig, factoriser: bool | None) -> "InputBlock":
        """What `config` and `factoriser` leave open is taken from the definition's attributes."""
        kind = type(definition).__name__
        if not callable(getattr(definition, "active", None)):
            raise ConfigError(f"{kind} is no input block: it needs `size`, `most` and `active(pieces, out)`")
        size = integer(f"{kind}.size", getattr(definition, "size", None), 1, MAX_FEATURES)
        most = integer(f"{kind}.most", getattr(definition, "most", None), 1, MAX_ACTIVE)
        left_open = (field.name for field in fields(config) if getattr(config, field.name) is None)
        config = replace(config, **{key: getattr(definition, key, None) for key in left_open})
        factorised = getattr(definition, "factoriser", True) if factoriser is None else factoriser
        factor = factor_table(definition) if factorised else None
        if factoriser and factor is None:
            raise ConfigError(f"{kind} has no `factor(index)`, so it cannot have a factoriser")
        check_factor(factor, size)
        return cls(name, size, most, config, factor, definition)

    @property
    def has_fast_form(self) -> bool:
        """A subclass may have changed `active`, so an inherited `listed` does not count."""
        return {"listed", "changed"} <= vars(type(self.definition)).keys()

    def changes_address(self) -> int:
        return callback(self.definition.changed, _SIGNATURE).address

    def has_rows_of(self, other: "InputBlock") -> bool:
        """Return whether the two blocks are known to list the same rows, or are at least of one class and size."""
        alike = type(self.definition) is type(other.definition) and self.size == other.size
        return alike and (not self.has_fast_form or np.array_equal(self.definition.table, other.definition.table))

    def addresses(self) -> tuple[int, int]:
        """Return the addresses of the function that `call_block` calls and of that function's table."""
        if self.has_fast_form:
            return callback(self.definition.listed, _SIGNATURE).address, self.definition.table.ctypes.data
        try:
            return _guarded(self.definition.active, self.most).address, 0
        except (NumbaError, TypeError) as error:
            advice = "it must be a static method that Numba can compile"
            raise ConfigError(f"{type(self.definition).__name__}.active: {advice}:\n{error}") from None


@cache
def _guarded(active: Callable[..., int], most: int) -> Any:
    """Compile a user's function with bounds checks. It runs on a copy of the bitboards, made in `pieces[12:]`."""
    checked = numba.njit(boundscheck=True)(getattr(active, "py_func", active))
    checked.compile((types.uint64[::1], types.int32[::1]))
    if not isinstance(checked.nopython_signatures[0].return_type, types.Integer):
        raise TypeError("it must return the number of rows, as an integer")

    def listed(pieces: Any, _table: Any, out: Any) -> int:
        for i in range(12):
            pieces[12 + i] = pieces[i]
        try:
            return np.int64(checked(numba.carray(pieces, 24)[12:].view(np.uint64), numba.carray(out, most)))  # type: ignore[return-value]
        except Exception:
            return RAISED

    return numba.cfunc(_SIGNATURE)(listed)


@inline
def append_bits(bits: int, base: int, factor: int, out: Any, count: int) -> int:
    """Append `base` plus `factor` times each set bit's number to `out`. Four are written at once, to spare branches."""
    end = count + popcount(bits)
    while True:
        for i in range(4):
            out[count + i], bits = base + factor * lowest(bits), without_lowest(bits)
        count += 4
        if count >= end:
            return end


@inline
def changed_squares(pieces: Any) -> int:
    """Return the squares that hold something else after than before, given the `pieces` of `changed`."""
    squares = 0
    for piece in range(12):
        squares |= pieces[piece] ^ pieces[12 + piece]
    return squares


@intrinsic
def call_block(_context: Any, function: Any, table: Any, pieces: Any, rows: Any, at: Any) -> Any:
    """List a block's rows into `rows` from `at`, given its `addresses`. Return their count, unchecked."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bitboards = context.make_array(pieces)(context, builder, args[2]).data
        out = first_element(context, builder, rows, args[3])
        kind = ir.FunctionType(ir.IntType(64), [bitboards.type, out.type, out.type])
        operands = bitboards, builder.inttoptr(args[1], out.type), builder.gep(out, [args[4]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), operands)

    return types.int64(types.int64, types.int64, pieces, rows, types.int64), emit
