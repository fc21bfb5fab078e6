"""The float net as an ONNX graph, from boards to centipawns for White.

Its inputs are `board`, int64 [N, 64], with the piece on each square from a1 (PNBRQKpnbrqk = 0 to 11, or -1), and
`white_to_move`, bool [N]. Its output is `cp`, float32 [N]. Weights are rounded as the float net rounds them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import chess
import numpy as np

from chesseval import __version__
from chesseval.board.positions import KING
from chesseval.errors import ConfigError
from chesseval.features.pawn_pairs import PawnPairs
from chesseval.features.threats import Threats
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.first_layer import folded
from chesseval.model.operations import Arrange, Clip, Operation, Product, Rescale, Sum
from chesseval.model.tensors import BIAS, Weights, as_used
from chesseval.runtime.jit import Array

OPSET, IR_VERSION = 18, 8
_SQUARES = np.arange(64)


class _Graph:
    """`graph.Add(a, 1)` adds a node and returns its output's name. Inputs are names, or values for constants."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise ConfigError("writing ONNX needs the onnx package: pip install 'chesseval[onnx]'") from None
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        values = np.asarray(value)
        values = values.astype("f4") if values.dtype.kind == "f" else values
        name = f"c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(values, name))
        return name

    def __getattr__(self, kind: str) -> Any:
        def node(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
            given = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(self.onnx.helper.make_node(kind, given, names, **attributes))
            return names[0] if outputs == 1 else names

        return node

    def cast(self, x: str, dtype: str) -> str:
        return self.Cast(x, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, x: str, which: Array) -> str:
        return self.Gather(x, np.asarray(which, np.int64), axis=1)


def _views(g: _Graph, views: int) -> str:
    """Return [slot][64]: each board as the side to move and the other side see it, or as it is for a single view."""
    if views == 1:
        return "board"
    swapped = g.Gather(np.array([*range(6, 12), *range(6), -1]), g.columns("board", _SQUARES ^ 56))
    white = g.Unsqueeze("white_to_move", [1])
    return g.Reshape(g.Concat(g.Where(white, "board", swapped), g.Where(white, swapped, "board"), axis=1), [-1, 64])


def _threats(g: _Graph, threats: Threats, board: str) -> str:
    """Each pair of squares that some piece could join is a threat if nothing stands between them."""
    start, end = np.nonzero(threats.attacks.any(axis=0))
    between = [chess.SquareSet.between(*pair).tolist() for pair in zip(start.tolist(), end.tolist(), strict=True)]
    blockers = g.MatMul(g.cast(g.GreaterOrEqual(board, 0), "f4"), np.array(between, "f4").T)
    table = np.pad(threats.rows[:, start, end].transpose(1, 0, 2), [(0, 0), (1, 0), (1, 0)], constant_values=-1)
    cell = g.Add(g.Add(g.Mul(g.columns(board, start), 13), g.columns(board, end)), 169 * np.arange(len(start)) + 14)
    return g.Where(g.Less(blockers, 0.5), g.Gather(table.ravel().astype(np.int64), cell), -1)


def _pawn_pairs(g: _Graph, _pairs: PawnPairs, board: str) -> str:
    high, low = np.tril_indices(96, -1)
    row = np.flatnonzero(np.abs(high % 8 - low % 8) <= 1)
    both = (g.Equal(g.columns(board, 8 + pawn[row] % 48), pawn[row] // 48 * 6) for pawn in (high, low))
    return g.Where(g.And(*both), row, -1)


BLOCK_GRAPHS: dict[type, Callable[..., str]] = {Threats: _threats, PawnPairs: _pawn_pairs}


def _listed(g: _Graph, architecture: Architecture) -> list[str]:
    """Return each table's active rows, [slot][n], padded with -1."""
    board = _views(g, architecture.config.views)
    king = g.ArgMax(g.cast(g.Equal(board, KING), "i4"), axis=1)
    table = np.pad(architecture.features.index, [(0, 0), (1, 0), (0, 0)], constant_values=-1).astype(np.int64)
    listed = [g.Gather(table.ravel(), g.Add(g.Add(g.Mul(king, 13 * 64), g.Mul(board, 64)), 64 + _SQUARES))]
    if architecture.inputs.mirrored:
        board = g.Where(g.Greater(g.Mod(king, 8), 3), g.columns(board, _SQUARES ^ 7), board)
    for block in architecture.inputs.blocks:
        rows = BLOCK_GRAPHS[type(block.definition)](g, block.definition, board)
        listed.append(g.TopK(rows, [block.most], outputs=2)[0])
    return listed


def _sum_rows(g: _Graph, tables: list[Array], listed: list[str]) -> str:
    """A table gets a last row of zeros, which is where -1 points."""
    padded = (np.pad(table, [(0, 1), (0, 0)]) for table in tables)
    return g.Sum(*(g.ReduceSum(g.Gather(x, rows), [1], keepdims=0) for x, rows in zip(padded, listed, strict=True)))


def _operation(g: _Graph, x: Operation, inputs: tuple[str, ...], tensors: Mapping[str, Array], bucket: str) -> str:
    match x:
        case Dense():
            weight, bias = tensors[x.weight].reshape(-1, x.inputs[0].width), tensors[x.bias].ravel()
            own = g.Add(g.Mul(bucket, x.width), np.arange(x.width))
            return g.GatherElements(g.Gemm(inputs[0], weight, bias, transB=1), own, axis=1)
        case Clip():
            return g.Clip(g.Add(inputs[0], x.offset), x.low, x.high)
        case Product():
            return g.Mul(*inputs)
        case Sum():
            return g.Add(*inputs)
        case Rescale():
            return inputs[0] if x.factor == 1 else g.Mul(inputs[0], x.factor)
    assert isinstance(x, Arrange)
    return g.Concat(*(g.Slice(inputs[run.input], [run.start], [run.start + run.length], [1]) for run in x.runs), axis=1)


def _score(g: _Graph, architecture: Architecture, weights: Weights) -> str:
    config, head, layers = architecture.config, architecture.head, architecture.layers
    tensors = {
        name: ((x * config.qa).round() if name in architecture.first_layers else as_used(x, layers[name])).numpy()
        for name, x in folded(architecture, weights).items()
    }
    listed = _listed(g, architecture)
    pieces = g.ReduceSum(g.cast(g.GreaterOrEqual("board", 0), "i8"), [1])
    bucket = g.Gather(architecture.bucket_by_pieces.astype(np.int64), pieces)
    sums = g.Add(_sum_rows(g, [tensors[table.weight] for table in architecture.tables], listed), tensors[BIAS])
    accumulators = g.Reshape(g.Div(sums, float(config.qa)), [-1, head.accumulators.width])
    given: dict[Operation, str] = {head.accumulators: accumulators}
    if head.psqt:
        by_view = _sum_rows(g, [tensors[table.psqt] for table in architecture.tables], listed)
        signs = np.kron([[0.5], [-0.5]] if config.views == 2 else [[1.0]], np.eye(config.output_buckets))
        given[head.psqt] = g.GatherElements(g.MatMul(g.Reshape(by_view, [-1, len(signs)]), signs), bucket, axis=1)
    out = head.walk(given, lambda x, *inputs: _operation(g, x, inputs, tensors, bucket))[head.output]
    cp = g.Mul(g.Squeeze(out, [1]), float(config.cp_per_output))
    return g.Where("white_to_move", cp, g.Neg(cp)) if config.perspectives else cp


def onnx_file(architecture: Architecture, weights: Weights) -> bytes:
    g = _Graph()
    helper, types = g.onnx.helper, g.onnx.TensorProto
    g.nodes.append(helper.make_node("Identity", [_score(g, architecture, weights)], ["cp"]))
    inputs = [("board", types.INT64, ["N", 64]), ("white_to_move", types.BOOL, ["N"])]
    ends = ([helper.make_tensor_value_info(*x) for x in side] for side in (inputs, [("cp", types.FLOAT, ["N"])]))
    graph = helper.make_graph(g.nodes, str(architecture), *ends, g.constants, doc_string=__doc__)
    facts = {"producer_name": "chesseval", "producer_version": __version__, "ir_version": IR_VERSION}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], **facts).SerializeToString()
