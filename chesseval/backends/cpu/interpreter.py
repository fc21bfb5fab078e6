"""Runs a `program` forwards and backwards on a group of positions that have one output bucket.

Lanes beyond a value's width hold finite numbers that nothing reads: `multiply` stops at the width, and the
optimiser holds the padding of a matrix at 0.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import HEAD_LANES
from chesseval.backends.cpu.matmul import Matrix, multiply, multiply_transposed
from chesseval.backends.cpu.program import CLIP, COPY, DENSE, PRODUCT, SUM
from chesseval.runtime.jit import Array, flag, inline, kernel, routine
from chesseval.runtime.simd import at_least, at_most, element, load, store, where_between

N = HEAD_LANES


class Group(NamedTuple):
    values: Array  # the head's values, and in the second half their gradients
    rows: int
    bucket: int


@inline
def _add(array: Array, at: int, vector: Any) -> None:
    store(array, at, load(array, at, N) + vector)


@inline
def _weights_at(op: Any, bucket: int) -> int:
    return op.weight + bucket * (op.width + 3 & -4) * op.a_stride


@kernel
def transpose_weights(work: tuple[Array, Array], bucket: int, _thread: int) -> None:
    """Renew each dense layer's second copy, [bucket][input][output], which the forward pass reads."""
    program, head = work
    for op in program:
        if op.kind != DENSE:
            continue
        source, target = _weights_at(op, bucket), op.transposed + bucket * op.a_width * op.stride
        for i in range(op.a_width):
            for j in range(op.width):
                head[np.uint64(target + i * op.stride + j)] = element(head, source + j * op.a_stride + i)


@inline
def move_row(places: Array, values: Array, source: int, target: int) -> None:
    """Copy one row of a group over another, in all values. `places` has the start and the stride of each."""
    for place in places:
        start, stride = place[0], place[1]
        for j in range(start, start + stride, N):
            store(values, j + target * stride, load(values, j + source * stride, N))


@routine
def run_forward(program: Array, head: Array, group: Group) -> None:
    """Compute the program's values. Those of INPUT and PSQT must be in place already."""
    values, rows, bucket = group
    for op in program:
        kind, out, stride, a, b = op.kind, op.out, op.stride, op.a, op.b
        if kind == DENSE:
            for row in range(rows + 3 & -4):
                for j in range(0, stride, N):
                    store(values, out + row * stride + j, load(head, op.bias + bucket * stride + j, N))
            weights = Matrix(head, op.transposed + bucket * op.a_width * stride, stride)
            result, x = Matrix(values, out, stride), Matrix(values, a, op.a_stride)
            multiply(result, x, weights, rows, op.a_width, op.width, flag(True))
        elif kind == COPY:
            for row in range(rows):
                source, target = a + row * op.a_stride, out + row * stride
                for j in range(op.width):
                    values[np.uint64(target + j)] = element(values, source + j)
        elif kind == CLIP:
            factor, offset, low, high = op.factor, op.offset, op.low, op.high
            for i in range(0, rows * stride, N):
                store(values, out + i, at_most(at_least(load(values, a + i, N) * factor + offset, low), high))
        elif kind in (PRODUCT, SUM):
            for i in range(0, rows * stride, N):
                first, second = load(values, a + i, N), load(values, b + i, N)
                store(values, out + i, first * second if kind == PRODUCT else first + second)


@inline
def _dense_backward(op: Any, head: Array, grads: Array, group: Group) -> None:
    values, rows, bucket = group
    at = _weights_at(op, bucket)
    d_out_at, d_in_at = len(values) // 2 + op.out, len(values) // 2 + op.a
    for row in range(rows):
        for j in range(0, op.stride, N):
            _add(grads, op.bias + bucket * op.stride + j, load(values, d_out_at + row * op.stride + j, N))
    d_out, x = Matrix(values, d_out_at, op.stride), Matrix(values, op.a, op.a_stride)
    weights = Matrix(head, at, op.a_stride)
    multiply_transposed(Matrix(grads, at, op.a_stride), d_out, x, op.width, rows, op.a_width, flag(True))
    multiply(Matrix(values, d_in_at, op.a_stride), d_out, weights, rows, op.width, op.a_width, not op.sole_reader)


@routine
def run_backward(program: Array, head: Array, grads: Array, group: Group) -> None:
    """Carry the gradient of OUTPUT, with all others at 0, back to INPUT and PSQT. Add the weights' to `grads`."""
    values, rows, half = group.values, group.rows, len(group.values) // 2
    for number in range(len(program) - 1, -1, -1):
        op = program[number]
        kind, out, stride, a, b = op.kind, op.out, op.stride, op.a, op.b
        if kind == DENSE:
            _dense_backward(op, head, grads, group)
        elif kind == COPY:
            for row in range(rows):
                source, target = half + out + row * stride, half + a + row * op.a_stride
                for j in range(op.width):
                    values[np.uint64(target + j)] += element(values, source + j)
        elif kind == CLIP:
            factor, low, high = op.factor, op.low, op.high
            for i in range(0, rows * stride, N):
                d_out = load(values, half + out + i, N) * factor
                _add(values, half + a + i, where_between(load(values, out + i, N), low, high, d_out))
        elif kind in (PRODUCT, SUM):
            for i in range(0, rows * stride, N):
                d_out = load(values, half + out + i, N)
                _add(values, half + a + i, d_out * load(values, b + i, N) if kind == PRODUCT else d_out)
                _add(values, half + b + i, d_out * load(values, a + i, N) if kind == PRODUCT else d_out)
