"""C, Rust and Python source that evaluates one exported net, by walking its description.

Only numbers reach the source, and names that `plain_name` has passed; never a net's free text.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import chess
import jinja2
import numpy as np

from chesseval.board.attacks import EMPTY_BOARD_ATTACKS
from chesseval.config.model import ModelConfig
from chesseval.errors import ConfigError
from chesseval.features.halfka import HalfKAv2Hm
from chesseval.features.inputs import FEATURE_SETS, Inputs
from chesseval.features.pawn_pairs import PawnPairs
from chesseval.features.piece_square import PieceSquare
from chesseval.features.threats import Threats
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.netfile.layout import Layout
from chesseval.netfile.lowering import Lowering, widest_lanes
from chesseval.netfile.parts import Values
from chesseval.netfile.reference import step_names
from chesseval.runtime.arrays import round_up
from chesseval.runtime.jit import Array

TEMPLATES = {"c": "net.h.jinja", "rust": "net.rs.jinja", "python": "net.py.jinja"}
_LOADS = {"c": "v_load({}, {} + i)", "rust": "v_load(&{}[..], {} + i)"}
_ESCAPES = {"c": "\\{:o}", "rust": "\\x{:02x}"}
MARK_FACTOR = 0x9E3779B2
LITERAL_BYTES = 2000  # compilers limit the length of a string


class SourceTensor(NamedTuple):
    """A tensor as the source holds it. Float weights are `transposed` to [bucket][input][output], to suit vectors."""

    dtype: str
    size: int
    outputs: int
    columns: int
    transposed: bool

    def steps(self, part: Values) -> list[tuple[int, int]]:
        """Return four nested loops in the file's order: the count of each, and its stride in the source's array."""
        if not self.transposed and part.axes == tuple(sorted(part.axes)):
            return [(1, 0)] * 3 + [(part.length, 1)]
        group, axes = (part.split[3], part.axes) if len(part.axes) == 4 else (1, range(4))
        size = self.outputs * self.columns
        output, column = (1, self.outputs) if self.transposed else (self.columns, 1)
        loops = (part.length // size, size), (self.outputs, output), (self.columns // group, group * column)
        return [(*loops, (group, column))[axis] for axis in axes]

    def content(self, values: Array) -> bytes:
        return (values.reshape(-1, self.outputs, self.columns).swapaxes(1, 2) if self.transposed else values).tobytes()


def require_templates(architecture: Architecture) -> None:
    architecture.require_blocks((Threats, PawnPairs), "no source can be generated")


def _source_tensors(
    architecture: Architecture, stored: Iterable[Values], transposes: bool = True
) -> dict[str, SourceTensor]:
    """Describe the tensors as the source holds them, with the types and the padding of `stored`."""
    parts = {part.layer: part for part in stored}
    denses = {dense.weight: dense for dense in architecture.head.dense}
    found = {}
    for name, layer in architecture.layers.items():
        dense, part = denses.get(name), parts.get(name, layer)
        columns = part.shape[-1] if dense else layer.shape[-1]
        shape = math.prod(layer.shape[:-1]) * columns, dense.width if dense else 1, columns
        transposed = bool(transposes and dense and not dense.integer_weights)
        found[name] = SourceTensor(np.dtype(part.dtype).name, *shape, transposed)
    return found


def _rows(values: Any, width: int, form: str = "{}") -> str:
    numbers = [form.format(int(value)) for value in values]
    return "\n".join(f"    {', '.join(numbers[at : at + width])}," for at in range(0, len(numbers), width))


def _literals(content: bytes, escape: str) -> Iterator[str]:
    """Yield `content` as string literals in which every byte is escaped."""
    table = [escape.format(byte) for byte in range(256)]
    for at in range(0, len(content), LITERAL_BYTES):
        yield "".join(map(table.__getitem__, content[at : at + LITERAL_BYTES]))


def _bitboards(squares: Array) -> Array:
    return np.packbits(squares, axis=-1, bitorder="little").view("<u8").ravel()


def _rays() -> Array:
    """Return bitboards [square][direction]: a bishop's four, then a rook's. The first two of each lead upwards."""
    start, end = np.ogrid[:64, :64]
    direction = 8 * np.sign(end // 8 - start // 8) + np.sign(end % 8 - start % 8)
    lines = _bitboards(direction[:, None] == np.array([7, 9, -7, -9, 1, 8, -1, -8])[:, None])
    return lines & EMPTY_BOARD_ATTACKS[chess.QUEEN - 1].view("u8").repeat(8)


def _weights_mark(net: Quantised) -> int:
    """Return a checksum that tells this net from others of its shape, whatever the weights' order and padding."""
    mark = 0
    for values in net.arrays.values():
        flat = (values.view(np.int32) if values.dtype.kind == "f" else values).ravel()
        for piece in np.array_split(flat, len(flat) // (1 << 20) + 1):
            bits = piece.astype(np.uint32)
            mark += int((bits * (bits * np.uint32(MARK_FACTOR) + np.uint32(1))).sum(dtype=np.uint32))
    return mark % 2**32


def _template(language: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chesseval.netfile"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"rows": _rows, "bitboards": _bitboards, "kind": lambda thing: type(thing).__name__}
    environment.globals |= {"gcd": math.gcd, "round_up": round_up}
    environment.filters["literals"] = lambda content: _literals(content, _ESCAPES[language])
    return environment.get_template(TEMPLATES[language])


def check_prefix(prefix: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]{0,31}", prefix):
        raise ConfigError(
            f"a prefix has up to 32 lowercase letters, digits and _, and starts with a letter; not {prefix!r}"
        )


def _with_prefix(source: str, prefix: str) -> str:
    """Rename all that the C header defines. The user's switch NNUE_PORTABLE serves all headers alike."""
    check_prefix(prefix)
    return re.sub(
        r"\b(nnue_|NNUE_(?!PORTABLE))", lambda found: f"{prefix if found[0].islower() else prefix.upper()}_", source
    )


def _frames(inputs: Inputs) -> Array:
    """Number the king squares, so that the number changes just when a king's move changes any other row."""
    wings = inputs.mirrored * (np.arange(64) >> 2 & 1)
    return np.unique(2 * inputs.features.king_frames() + wings, return_inverse=True)[1]


def _features(config: ModelConfig) -> dict[str, Any]:
    """Say which formula gives the piece-square rows. If neither does, the source holds their table."""
    return {
        "piece_square": PieceSquare.of(config) if config.features is None else None,
        "halfka": isinstance(config.features, str) and FEATURE_SETS[config.features] is HalfKAv2Hm,
    }


def _python_source(net: Quantised, sidecar: dict[str, Any]) -> str:
    layout = Layout(net.architecture)
    architecture = layout.wide
    return _template("python").render(
        config=architecture.config,
        sidecar=sidecar,
        layout=layout,
        layers=_source_tensors(architecture, layout.tensors, transposes=False),
        inputs=architecture.inputs,
        tables=architecture.tables,
        head=architecture.head,
        names=step_names(architecture.head),
        **_features(architecture.config),
    )


def generate_source(
    net: Quantised, sidecar: dict[str, Any], language: str, embed: bool = False, prefix: str = "nnue"
) -> str:
    """`net` and `sidecar` describe the file that the source loads. If it is to `embed` the net, it has no padding."""
    require_templates(net.architecture)
    if language == "python":
        return _python_source(net, sidecar)
    layout = Layout(net.architecture)
    architecture = net.architecture if embed else layout.wide
    config = architecture.config
    held = _source_tensors(architecture, () if embed else layout.tensors)
    blocks = list(zip(architecture.inputs.blocks, architecture.tables[1:], strict=True))
    dtypes = {name: tensor.dtype for name, tensor in held.items()}
    lanes = widest_lanes(config.hidden)
    source = _template(language).render(
        config=config,
        sidecar=sidecar,
        mark=_weights_mark(net),
        mark_factor=MARK_FACTOR,
        twins=[chess.Board(vector["fen"]).mirror().fen() for vector in sidecar["test_vectors"]],
        layout=layout,
        layers=held,
        embedded={name: tensor.content(net.arrays[name]) for name, tensor in held.items()} if embed else None,
        literal_bytes=LITERAL_BYTES,
        inputs=architecture.inputs,
        tables=architecture.tables,
        blocks=blocks,
        threats=next((block.definition for block, _ in blocks if hasattr(block.definition, "attacks")), None),
        rays=_rays(),
        values=Lowering(architecture.head, net.arrays, _LOADS[language]).values(dtypes),
        lanes=0 if config.hidden % lanes else lanes,
        set_bits=[int.from_bytes(bytes(bit for bit in range(8) if mask >> bit & 1), "little") for mask in range(256)],
        psqt=bool(architecture.head.psqt),
        **_features(config),
        frames=_frames(architecture.inputs),
        activations=architecture.head.named["activations"].width,
    )
    return _with_prefix(source, prefix) if language == "c" else source
