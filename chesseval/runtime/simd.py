"""Vectors of fixed length for Numba, as LLVM vector types.

LLVM maps them to whatever vector unit the machine has, and keeps them in registers across a loop, which it does not
do for a loop over an array. Loads and stores take a pointer or a C-contiguous array, whatever its shape, and an
offset in elements from its start. Nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from chesseval.runtime.jit import FEATURES
from chesseval.runtime.pointers import first_element

REGISTER_FLOATS = 512 if "+avx512f" in FEATURES else 128  # in all vector registers together; AVX2 and NEON are alike
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    one = builder.insert_element(blank, context.cast(builder, value, kind, wanted.element), _I32(0))
    return _shuffle(builder, one, blank, [0] * wanted.lanes)


def _address(context: Any, builder: Any, kind: Any, args: Any, pointee: Any) -> Any:
    start = first_element(context, builder, kind, args[0])
    return builder.bitcast(builder.gep(start, [args[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [arg.type for arg in args]), name)
    return builder.call(function, args, **options)


def _elementwise(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Define `function` on two vectors, or on a vector and a number."""

    @type_callable(function)
    def _typer(_context: Any) -> Any:
        return lambda a, b: next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.return_type
        a, b = (_as_vector(context, builder, *pair, kind) for pair in zip(args, signature.args, strict=True))
        return emit(builder, a, b, kind.element in types.real_domain)

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(lower)


def _compare(builder: Any, how: str, a: Any, b: Any, is_float: bool) -> Any:
    return builder.fcmp_ordered(how, a, b) if is_float else builder.icmp_signed(how, a, b)


def at_least(vector: Any, low: Any) -> Any:
    """Clamp a vector from below, keeping NaN. Only compiled code can call this."""
    raise NotImplementedError


def at_most(vector: Any, high: Any) -> Any:
    """Clamp a vector from above, keeping NaN. Only compiled code can call this."""
    raise NotImplementedError


_FUSE = ("contract",)
for _plus in (operator.add, operator.iadd):
    _elementwise(_plus, lambda ll, a, b, is_float: ll.fadd(a, b, flags=_FUSE) if is_float else ll.add(a, b))
_elementwise(operator.sub, lambda ll, a, b, is_float: ll.fsub(a, b, flags=_FUSE) if is_float else ll.sub(a, b))
_elementwise(operator.mul, lambda ll, a, b, is_float: ll.fmul(a, b, flags=_FUSE) if is_float else ll.mul(a, b))
_elementwise(operator.truediv, lambda ll, a, b, is_float: ll.fdiv(a, b))
_elementwise(operator.and_, lambda ll, a, b, is_float: ll.and_(a, b))
_elementwise(operator.xor, lambda ll, a, b, is_float: ll.xor(a, b))
_elementwise(operator.rshift, lambda ll, a, b, is_float: ll.lshr(a, b))  # as if the lanes were unsigned
_elementwise(at_least, lambda ll, a, b, is_float: ll.select(_compare(ll, ">", b, a, is_float), b, a))
_elementwise(at_most, lambda ll, a, b, is_float: ll.select(_compare(ll, "<", b, a, is_float), b, a))


@intrinsic(prefer_literal=True)
def load(_context: Any, array: Any, at: Any, lanes: Any) -> Any:
    kind = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, context.get_value_type(kind)), align=1)

    return kind(array, types.int64, lanes), emit


@intrinsic
def store(_context: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, args[2].type), align=1)

    return (types.void(array, types.int64, vector), emit) if vector.element == array.dtype else None


@intrinsic
def item(_context: Any, array: Any, at: Any) -> Any:
    """Load an integer element as int64, without the test for a negative index that `array[at]` makes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, args, context.get_value_type(array.dtype)))
        return context.cast(builder, value, array.dtype, types.int64)

    return types.int64(array, types.int64), emit


@intrinsic
def word_at(_context: Any, array: Any, at: Any) -> Any:
    """Load the eight bytes that start at an element, as an int64."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, ir.IntType(64)), align=1)

    return types.int64(array, types.int64), emit


@intrinsic
def element(_context: Any, array: Any, at: Any) -> Any:
    """Load an element in the array's own type, without the test for a negative index that `array[at]` makes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, context.get_value_type(array.dtype)))

    return array.dtype(array, types.int64), emit


@intrinsic
def prefetch(_context: Any, array: Any, at: Any) -> Any:
    """Prefetch into the nearest cache. On Zen 5, a load still stalls after a hint for a farther one."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), emit


@intrinsic(prefer_literal=True)
def zeros(_context: Any, lanes: Any) -> Any:
    kind = Vector(types.float32, lanes.literal_value)
    return kind(lanes), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


def _unary(element: Any, emit: Callable[..., Any]) -> Any:
    def define(_context: Any, vector: Any) -> Any:
        kind = Vector(element, vector.lanes)
        return kind(vector), lambda context, builder, _s, args: emit(builder, args[0], context.get_value_type(kind))

    return intrinsic(define)


def _math(name: str) -> Any:
    return _unary(types.float32, lambda ll, x, kind: _call(ll, f"llvm.{name}.v{kind.count}f32", kind, x))


sqrt = _math("sqrt")
rint = _math("rint")
as_float32 = _unary(types.float32, lambda ll, x, kind: ll.sitofp(x, kind))
as_int64 = _unary(types.int64, lambda ll, x, kind: ll.sext(x, kind))
widened = _unary(types.int16, lambda ll, x, kind: ll.sext(x, kind))  # from int8
as_int32 = _unary(types.int32, lambda ll, x, kind: ll.sext(x, kind))
bits_of, from_bits = (_unary(to, lambda ll, x, kind: ll.bitcast(x, kind)) for to in (types.int32, types.float32))
narrowed = _unary(types.int8, lambda ll, x, kind: ll.trunc(x, kind))
floor, trunc = (
    _unary(types.float64, lambda ll, x, kind, name=name: _call(ll, f"llvm.{name}.v{kind.count}f64", kind, x))
    for name in ("floor", "trunc")
)
nearest_float32 = _unary(  # The lanes stay float64.
    types.float64, lambda ll, x, kind: ll.fpext(ll.fptrunc(x, ir.VectorType(ir.FloatType(), kind.count)), kind)
)


@intrinsic
def total(_context: Any, vector: Any) -> Any:
    """Sum the lanes of a vector. Their number must be a power of two."""

    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value, lanes = args[0], vector.lanes
        add = builder.fadd if vector.element in types.real_domain else builder.add
        while lanes := lanes // 2:
            value = add(*(_shuffle(builder, value, value, range(at, at + lanes)) for at in (0, lanes)))
        return builder.extract_element(value, _I32(0))

    return vector.element(vector), emit


@intrinsic
def largest(_context: Any, vector: Any) -> Any:
    """Return the largest lane of a vector of signed integers."""

    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.smax.v{vector.lanes}i{vector.element.bitwidth}"
        return _call(builder, name, args[0].type.element, args[0])

    return vector.element(vector), emit


@intrinsic
def lanes_equal(_context: Any, vector: Any, value: Any) -> Any:
    """Return a bit for each of an integer vector's 64 lanes, set where the lane equals `value`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wanted = _as_vector(context, builder, args[1], value, vector)
        return builder.bitcast(builder.icmp_unsigned("==", args[0], wanted), ir.IntType(64))

    return types.int64(vector, value), emit


@intrinsic
def where_between(_context: Any, vector: Any, low: Any, high: Any, chosen: Any) -> Any:
    """Return the lanes of `chosen` where `vector` lies strictly between two numbers, and 0 for the others."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bottom, top = (_as_vector(context, builder, args[i], kind, vector) for i, kind in ((1, low), (2, high)))
        is_float = vector.element in types.real_domain
        above, below = _compare(builder, ">", args[0], bottom, is_float), _compare(builder, "<", args[0], top, is_float)
        return builder.select(builder.and_(above, below), args[3], ir.Constant(args[3].type, None))

    return chosen(vector, low, high, chosen), emit


# Halves: floats in 16 bits each, as bfloat16 or as integers. In each 32 lanes, a word holds lanes i and i + 16.
_WORDS, _FLOATS = ir.VectorType(_I32, 16), ir.VectorType(ir.FloatType(), 16)
_SIXTEEN, _HALF, _TOP, _BOTTOM = (ir.Constant(_WORDS, [value] * 16) for value in (16, 0x8000, -0x10000, 0xFFFF))
_ROUNDER = ir.Constant(_FLOATS, [1.5 * 2**23] * 16)  # adding this leaves the nearest integer in a float's low bits


def _cut(builder: Any, vector: Any, lanes: int) -> list[Any]:
    return [_shuffle(builder, vector, vector, range(at, at + lanes)) for at in range(0, vector.type.count, lanes)]


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@intrinsic(prefer_literal=True)
def load_apart(_context: Any, array: Any, at: Any, stride: Any, count: Any) -> Any:
    """Load `count` runs of 64 lanes that start `stride` elements apart, as one vector. `count` is a power of two."""
    run, kind = Vector(array.dtype, 64), Vector(array.dtype, 64 * count.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        starts = (builder.add(args[1], builder.mul(args[2], args[2].type(n))) for n in range(count.literal_value))
        places = (_address(context, builder, array, (args[0], start), context.get_value_type(run)) for start in starts)
        return _joined(builder, [builder.load(place, align=1) for place in places])

    return kind(array, types.int64, types.int64, count), emit


@intrinsic
def nibbles(_context: Any, word: Any) -> Any:
    """Return the 16 nibbles of an int64 as int32 lanes, from the lowest."""

    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], ir.VectorType(_I32, 2))
        spread = _shuffle(builder, halves, halves, [0] * 8 + [1] * 8)
        return builder.and_(builder.lshr(spread, _WORDS([4 * (lane % 8) for lane in range(16)])), _WORDS([15] * 16))

    return Vector(types.int32, 16)(types.int64), emit


def _as_halves(integer: bool) -> Any:
    def words(builder: Any, floats: Any) -> Any:
        parts = _cut(builder, floats, 16)
        if integer:
            low, high = (builder.bitcast(builder.fadd(part, _ROUNDER, flags=_FUSE), _WORDS) for part in parts)
            return builder.or_(builder.and_(low, _BOTTOM), builder.shl(high, _SIXTEEN))
        low, high = (builder.add(builder.bitcast(part, _WORDS), _HALF) for part in parts)
        return builder.or_(builder.lshr(low, _SIXTEEN), builder.and_(high, _TOP))

    def emit(builder: Any, floats: Any, kind: Any) -> Any:
        return builder.bitcast(_joined(builder, [words(builder, part) for part in _cut(builder, floats, 32)]), kind)

    return _unary(types.int16, emit)


def _from_halves(floats: Callable[[Any, Any], list[Any]]) -> Any:
    def emit(builder: Any, halves: Any, _kind: Any) -> Any:
        words = (builder.bitcast(part, _WORDS) for part in _cut(builder, halves, 32))
        return _joined(builder, [vector for part in words for vector in floats(builder, part)])

    return _unary(types.float32, emit)


as_bfloat16, as_int16 = _as_halves(integer=False), _as_halves(integer=True)
from_bfloat16 = _from_halves(lambda ll, x: [ll.bitcast(y, _FLOATS) for y in (ll.shl(x, _SIXTEEN), ll.and_(x, _TOP))])
from_int16 = _from_halves(lambda ll, x: [ll.sitofp(ll.ashr(y, _SIXTEEN), _FLOATS) for y in (ll.shl(x, _SIXTEEN), x)])
# `from_nonnegative_int16` unpacks halves that hold integers, none of which is negative.
from_nonnegative_int16 = _from_halves(
    lambda ll, x: [ll.sitofp(y, _FLOATS) for y in (ll.and_(x, _BOTTOM), ll.lshr(x, _SIXTEEN))]
)


@intrinsic
def stream(_context: Any, array: Any, at: Any, vector: Any) -> Any:
    """Store a whole cache line, past the caches. A `fence` must follow."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        stored = builder.store(args[2], _address(context, builder, array, args, args[2].type), align=64)
        stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(array, types.int64, vector), emit


@intrinsic
def fence(_context: Any) -> Any:
    def emit(_c: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


@intrinsic
def pair_products(_context: Any, a: Any, b: Any) -> Any:
    """Multiply two int16 vectors and add neighbouring products as int32. Most machines do it in one instruction."""

    def emit(_c: Any, builder: Any, _signature: Any, args: Any) -> Any:
        products = builder.mul(*(builder.sext(arg, ir.VectorType(_I32, a.lanes)) for arg in args))
        return builder.add(*(_shuffle(builder, products, products, range(first, a.lanes, 2)) for first in (0, 1)))

    return Vector(types.int32, a.lanes // 2)(a, b), emit
