"""Stockfish 15.1's .nnue file. Its width is fixed, so a narrower net is padded with units that are all zeros."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from chesseval.config.model import STOCKFISH, STOCKFISH_BUCKETS, STOCKFISH_HIDDEN, ModelConfig
from chesseval.errors import NetError
from chesseval.export.quantised import Quantised
from chesseval.export.segments import Segment, read_segments, write_segments
from chesseval.model.architecture import Architecture
from chesseval.runtime.jit import Array

VERSION = 0x7AF32F20
_NET_HASH, _TRANSFORMER_HASH, _STACK_HASH = 0x1C102EF2, 0x7F2344B8, 0x63336A4A
_HEADER = struct.Struct("<III")
_STACK = ("l1_bias", "l1_weight", "l2_bias", "l2_weight", "out_bias", "out_weight")
_L2_COLUMNS = 32  # of which 30 are used


def is_stockfish(content: bytes) -> bool:
    """Of any version: these have the first word of 12 to 18, or of later development builds."""
    return int.from_bytes(content[:4], "little") in (VERSION, 0x7AF32F16, 0x6A448AFA)


def full_width() -> Architecture:
    return Architecture.of(ModelConfig(hidden=STOCKFISH_HIDDEN, **STOCKFISH))


def segments(architecture: Architecture, description_bytes: int) -> list[Segment]:
    layers = Architecture(replace(architecture.config, hidden=STOCKFISH_HIDDEN), architecture.features).layers
    found = [Segment("hash", _HEADER.size + description_bytes, "<u4", (), 0)]
    for name in ("feature_bias", "feature_weight", "psqt"):
        found.append(Segment(name, found[-1].end, layers[name].dtype, layers[name].shape))
    for bucket in range(STOCKFISH_BUCKETS):
        found.append(Segment("hash", found[-1].end, "<u4", (), 1 + bucket))
        for name in _STACK:
            shape = (layers[name].shape[1], _L2_COLUMNS) if name == "l2_weight" else layers[name].shape[1:]
            found.append(Segment(name, found[-1].end, layers[name].dtype, shape, bucket))
    return found


_HASHES = np.array([_TRANSFORMER_HASH] + [_STACK_HASH] * STOCKFISH_BUCKETS)


def _used_columns(architecture: Architecture) -> dict[str, Array]:
    """Unit j is paired with unit j + 512, so each half is padded on its own."""
    halves = np.arange(STOCKFISH_HIDDEN).reshape(2, -1)[:, : architecture.config.hidden // 2].ravel()
    used = np.arange(architecture.layers["l2_weight"].shape[-1])
    return {"feature_weight": halves, "feature_bias": halves, "l1_weight": halves, "l2_weight": used}


def encode(net: Quantised, description: bytes) -> bytes:
    layout, arrays = segments(net.architecture, len(description)), net.arrays | {"hash": _HASHES}
    for name, used in _used_columns(net.architecture).items():
        width = _L2_COLUMNS if name == "l2_weight" else STOCKFISH_HIDDEN
        if len(used) < width:
            arrays[name] = np.zeros((*arrays[name].shape[:-1], width), arrays[name].dtype)
            arrays[name][..., used] = net.arrays[name]
    content = bytearray(layout[-1].end)
    content[: layout[0].offset] = _HEADER.pack(VERSION, _NET_HASH, len(description)) + description
    write_segments(content, layout, arrays)
    return bytes(content)


def decode(path: Path, content: bytes, architecture: Architecture) -> tuple[Quantised, bytes]:
    """The net, at the width of `architecture`, and the file's description."""
    version, net_hash, length = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size))
    if (version, net_hash) != (VERSION, _NET_HASH):
        raise NetError(f"{path} is not a Stockfish 15.1 net; other versions have other architectures")
    layout = segments(architecture, length)
    if len(content) != layout[-1].end:
        raise NetError(f"{path} has {len(content):,} bytes, but a Stockfish 15.1 net has {layout[-1].end:,}")
    arrays = read_segments(content, layout)
    if (arrays.pop("hash") != _HASHES).any():
        raise NetError(f"{path} is damaged: a layer's hash is wrong")
    for name, used in _used_columns(architecture).items():
        whole = arrays[name]
        arrays[name] = whole.take(used, axis=-1) if len(used) < whole.shape[-1] else whole
        if name != "l2_weight" and np.count_nonzero(arrays[name]) != np.count_nonzero(whole):
            raise NetError(
                f"{path} is wider than {architecture.config.hidden}; model.hidden={STOCKFISH_HIDDEN} would fit"
            )
    return Quantised(architecture, arrays), content[_HEADER.size : _HEADER.size + length]
