"""A net file as a list of arrays at offsets. The writer, the reader, the sidecar and generated code all follow it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chesseval.runtime.jit import Array


class Segment(NamedTuple):
    layer: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    bucket: int | None = None  # for a layer that is stored a bucket at a time

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.offset + self.elements * np.dtype(self.dtype).itemsize

    def within(self, content: bytes | bytearray) -> Array:
        """A view of the file's bytes."""
        return np.frombuffer(content, self.dtype, self.elements, self.offset).reshape(self.shape)


def read_segments(content: bytes, segments: Iterable[Segment]) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {}
    by_bucket = set()
    for segment in segments:
        parts.setdefault(segment.layer, []).append(segment.within(content))
        if segment.bucket is not None:
            by_bucket.add(segment.layer)
    return {layer: np.stack(own) if layer in by_bucket else own[0].copy() for layer, own in parts.items()}


def write_segments(content: bytearray, segments: Iterable[Segment], arrays: dict[str, Array]) -> None:
    for segment in segments:
        values = arrays[segment.layer]
        segment.within(content)[...] = values if segment.bucket is None else values[segment.bucket]
