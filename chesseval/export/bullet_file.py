"""bullet's net file: the layers end to end, with no header, padded to a multiple of 64 bytes."""

from dataclasses import replace
from pathlib import Path

from chesseval.config.model import MAX_HIDDEN
from chesseval.errors import ConfigError, NetError
from chesseval.export.quantised import Quantised
from chesseval.export.segments import Segment, read_segments, write_segments
from chesseval.model.architecture import Architecture


def segments(architecture: Architecture) -> list[Segment]:
    found: list[Segment] = []
    for name, layer in architecture.layers.items():
        found.append(Segment(name, found[-1].end if found else 0, layer.dtype, layer.shape))
    return found


def _padded(size: int) -> int:
    return size + -size % 64


def _fits(architecture: Architecture, size: int) -> bool:
    bare = segments(architecture)[-1].end
    return size in (bare, _padded(bare))


def encode(net: Quantised) -> bytes:
    layout = segments(net.architecture)
    content = bytearray(_padded(layout[-1].end))
    write_segments(content, layout, net.arrays)
    return bytes(content)


def fitting_width(architecture: Architecture, size: int, **changes: int) -> Architecture | None:
    """The same architecture, with `changes`, at the width that gives a file of this size."""

    def at(hidden: int) -> Architecture:
        return Architecture(replace(architecture.config, hidden=hidden, **changes), architecture.features)  # type: ignore[arg-type]

    two, four = (segments(at(hidden))[-1].end for hidden in (2, 4))
    hidden = 2 + 2 * (size - two) // (four - two)
    try:
        return at(hidden) if 0 < hidden <= MAX_HIDDEN and _fits(at(hidden), size) else None
    except ConfigError:
        return None


def _suggestions(architecture: Architecture, size: int) -> list[str]:
    own = architecture.config.output_buckets
    found = []
    for buckets in dict.fromkeys([own, 1, 2, 4, 8, 16]):
        if other := fitting_width(architecture, size, output_buckets=buckets):
            found.append(f"model.hidden={other.config.hidden}" + f" model.output_buckets={buckets}" * (buckets != own))
    return found


def decode(path: Path, content: bytes, architecture: Architecture) -> Quantised:
    if not _fits(architecture, len(content)):
        suggested = " or ".join(_suggestions(architecture, len(content)))
        advice = f"{suggested} would fit" if suggested else "no width fits these inputs; check model.king_buckets"
        needed = _padded(segments(architecture)[-1].end)
        raise NetError(f"{path} has {len(content):,} bytes, but {architecture} has {needed:,}; {advice}")
    return Quantised(architecture, read_segments(content, segments(architecture)))
