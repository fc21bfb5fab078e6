"""LEB128: seven bits to a byte, lowest first. Bit 7 says that another follows, and bit 6 of the last is the sign.

Floats are stored as their bits, without a sign.
"""

import numpy as np

from chesseval.runtime.jit import Array, kernel

TRUNCATED, TOO_LARGE = -1, -2


@kernel
def _encode(values: Array, signed: int, out: Array) -> int:
    at = 0
    for i in range(len(values)):
        value = np.int64(values[i])
        while not -64 * signed <= value < 128 - 64 * signed:
            out[at] = value & 127 | 128
            value >>= 7
            at += 1
        out[at] = value & 127
        at += 1
    return at


@kernel
def _decode(content: Array, signed: int, values: Array) -> int:
    at = 0
    for i in range(len(values)):
        value, shift, byte = 0, 0, 128
        while byte >= 128:
            if at == len(content) or shift > 28:
                return TRUNCATED if at == len(content) else TOO_LARGE
            byte = int(np.int64(content[at]))
            at += 1
            value |= (byte & 127) << shift
            shift += 7
        value -= (byte >> 6 & signed) << shift
        values[i] = value
        if values[i] != value:
            return TOO_LARGE
    return at


def _integers(values: Array) -> tuple[Array, int]:
    return (values.view(np.uint32), 0) if values.dtype.kind == "f" else (values, 1)


def encode(values: Array) -> bytes:
    out = np.empty(values.size * (values.itemsize + 1), np.uint8)
    return out[: _encode(*_integers(values.ravel()), out)].tobytes()


def decode(content: memoryview, values: Array) -> int:
    """Fill the flat array `values`. Return how many bytes that took, or `TRUNCATED` or `TOO_LARGE`."""
    integers, signed = _integers(values)
    return _decode(np.frombuffer(content, np.uint8), signed, integers)
