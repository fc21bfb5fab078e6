"""Runs a `program` forwards and backwards on a group of positions that have one output bucket.

Lanes beyond a value's width hold finite numbers that nothing reads: `multiply` stops at the width, and the
optimiser holds the padding of a matrix at 0.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import HEAD_LANES
from chesseval.backends.cpu.matmul import Matrix, multiply, multiply_turned
from chesseval.backends.cpu.program import CLIP, COPY, DENSE, PRODUCT, SUM
from chesseval.runtime.jit import Array, flag, inline, kernel, routine
from chesseval.runtime.simd import at_least, at_most, element, load, store, where_between

N = HEAD_LANES


class Group(NamedTuple):
    values: Array  # the second half holds their gradients
    rows: int
    bucket: int


@inline
def _add(array: Array, at: int, vector: Any) -> None:
    store(array, at, load(array, at, N) + vector)


@inline
def _weights_at(step: Any, bucket: int) -> int:
    return step.weight + bucket * (step.width + 3 & -4) * step.a_stride


@kernel
def transpose_weights(program: Array, head: Array, buckets: int) -> None:
    """Renew each dense layer's second copy, [bucket][input][output], which the forward pass reads."""
    for step in program:
        for bucket in range(buckets * (step.kind == DENSE)):
            source, target = _weights_at(step, bucket), step.transposed + bucket * step.a_width * step.stride
            for i in range(step.a_width):
                for j in range(step.width):
                    head[np.uint64(target + i * step.stride + j)] = element(head, source + j * step.a_stride + i)


@routine
def run_forward(program: Array, head: Array, group: Group) -> None:
    """The values of INPUT and PSQT must be in place."""
    values, rows, bucket = group
    for step in program:
        kind, out, stride, a, b = step.kind, step.out, step.stride, step.a, step.b
        if kind == DENSE:
            for row in range(rows + 3 & -4):
                for j in range(0, stride, N):
                    store(values, out + row * stride + j, load(head, step.bias + bucket * stride + j, N))
            weights = Matrix(head, step.transposed + bucket * step.a_width * stride, stride)
            result, x = Matrix(values, out, stride), Matrix(values, a, step.a_stride)
            multiply(result, x, weights, rows, step.a_width, step.width, flag(True))
        elif kind == COPY:
            for row in range(rows):
                source, target = a + row * step.a_stride, out + row * stride
                for j in range(step.width):
                    values[np.uint64(target + j)] = element(values, source + j)
        elif kind == CLIP:
            factor, offset, low, high = step.factor, step.offset, step.low, step.high
            for i in range(0, rows * stride, N):
                store(values, out + i, at_most(at_least(load(values, a + i, N) * factor + offset, low), high))
        elif kind in (PRODUCT, SUM):
            for i in range(0, rows * stride, N):
                first, second = load(values, a + i, N), load(values, b + i, N)
                store(values, out + i, first * second if kind == PRODUCT else first + second)


@inline
def _dense_backward(step: Any, head: Array, grads: Array, group: Group) -> None:
    (values, rows, bucket), at = group, _weights_at(step, group.bucket)
    above, below = len(values) // 2 + step.out, len(values) // 2 + step.a
    for row in range(rows):
        for j in range(0, step.stride, N):
            _add(grads, step.bias + bucket * step.stride + j, load(values, above + row * step.stride + j, N))
    slopes, x = Matrix(values, above, step.stride), Matrix(values, step.a, step.a_stride)
    weights = Matrix(head, at, step.a_stride)
    multiply_turned(Matrix(grads, at, step.a_stride), slopes, x, step.width, rows, step.a_width, flag(True))
    multiply(Matrix(values, below, step.a_stride), slopes, weights, rows, step.width, step.a_width, not step.alone)


@routine
def run_backward(program: Array, head: Array, grads: Array, group: Group) -> None:
    """From the gradient of OUTPUT, with all others at 0, to those of INPUT and PSQT. Adds to `grads`."""
    values, rows, half = group.values, group.rows, len(group.values) // 2
    for number in range(len(program) - 1, -1, -1):
        step = program[number]
        kind, out, stride, a, b = step.kind, step.out, step.stride, step.a, step.b
        if kind == DENSE:
            _dense_backward(step, head, grads, group)
        elif kind == COPY:
            for row in range(rows):
                source, target = half + out + row * stride, half + a + row * step.a_stride
                for j in range(step.width):
                    values[np.uint64(target + j)] += element(values, source + j)
        elif kind == CLIP:
            factor, low, high = step.factor, step.low, step.high
            for i in range(0, rows * stride, N):
                slope = load(values, half + out + i, N) * factor
                _add(values, half + a + i, where_between(load(values, out + i, N), low, high, slope))
        elif kind in (PRODUCT, SUM):
            for i in range(0, rows * stride, N):
                slope = load(values, half + out + i, N)
                _add(values, half + a + i, slope * load(values, b + i, N) if kind == PRODUCT else slope)
                _add(values, half + b + i, slope * load(values, a + i, N) if kind == PRODUCT else slope)
