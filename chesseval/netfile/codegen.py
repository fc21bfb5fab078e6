"""C and Rust source that evaluates one exported net, by walking its description.

Only numbers reach the source, and names that `plain_name` has passed; never a net's free text.
"""

from typing import Any, NamedTuple

import jinja2
import numpy as np

from chesseval.errors import NetError
from chesseval.features.halfka import HalfKAv2Hm
from chesseval.features.inputs import FEATURE_SETS
from chesseval.features.piece_square import PieceSquare
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import EXACT_IN_DOUBLE, Interval, Operation
from chesseval.model.tensors import INT32_MAX
from chesseval.netfile.layout import Layout

TEMPLATES = {"c": "net.h.jinja", "rust": "net.rs.jinja"}


class Value(NamedTuple):
    """An operation's result, as a local array."""

    operation: Operation
    name: str
    inputs: list[str]
    dtype: str


def _values(head: Head) -> list[Value]:
    """An integer gets 32 bits if it fits them whatever the weights, so that the source serves a retrained net too."""
    anything = Interval(-EXACT_IN_DOUBLE, EXACT_IN_DOUBLE)
    given: dict[Operation, Interval] = {head.accumulators: Interval(-(2**15), 2**15)}
    given |= {head.psqt: anything} if head.psqt else {}

    def bound(operation: Operation, *inputs: Interval) -> Interval:
        unknown = isinstance(operation, Dense) or not operation.whole
        return (
            anything
            if unknown
            else Interval(*np.clip(np.array(operation.bounds({}, *inputs), "f8"), *anything).tolist())
        )

    bounds, names = head.walk(given, bound), {operation: f"v{i}" for i, operation in enumerate(head.operations)}
    return [
        Value(
            x,
            names[x],
            [names[y] for y in x.inputs],
            "float32" if not x.whole else "int32" if bounds[x].reach <= INT32_MAX else "int64",
        )
        for x in head.operations
    ]


def _rows(values: Any, width: int) -> str:
    numbers = [str(int(value)) for value in values]
    return "\n".join(f"    {', '.join(numbers[at : at + width])}," for at in range(0, len(numbers), width))


def check_generable(architecture: Architecture) -> None:
    architecture.require_description()
    for block in architecture.inputs.blocks:
        if not block.built_in:
            raise NetError(f"the input block {block.name} is Python code, so no source can be generated for this net")


def generate_source(net: Quantised, sidecar: dict[str, Any], language: str) -> str:
    """`net` and `sidecar` describe the file that the source will load."""
    if not sidecar["layout"]:
        raise NetError("source is generated for .bin and .nnue files, not for float weights")
    check_generable(net.architecture)
    architecture = Layout(net.architecture).wide
    config = architecture.config
    segments = [entry | {"count": int(np.prod(entry["shape"]))} for entry in sidecar["layout"]]
    layers: dict[str, dict[str, Any]] = {}
    for entry in segments:
        layer = layers.setdefault(
            entry["layer"], {"dtype": entry["dtype"], "count": 0, "columns": (1, *entry["shape"])[-1]}
        )
        entry["start"], entry["bytes"] = layer["count"], entry["count"] * np.dtype(entry["dtype"]).itemsize
        layer["count"] += entry["count"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chesseval.netfile"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["rows"] = _rows
    environment.filters["hex"] = lambda bits: hex(sum(1 << int(square) for square in np.flatnonzero(bits)))
    return environment.get_template(TEMPLATES[language]).render(
        config=config,
        sidecar=sidecar,
        segments=segments,
        layers=layers,
        inputs=architecture.inputs,
        tables=architecture.tables,
        blocks=[(block, type(block.definition).__name__) for block in architecture.inputs.blocks],
        values=_values(architecture.head),
        psqt=bool(architecture.head.psqt),
        king_buckets=PieceSquare(config.mirror, config.king_buckets).buckets if config.features is None else None,
        halfka=isinstance(config.features, str) and FEATURE_SETS[config.features] is HalfKAv2Hm,
        frames=architecture.features.king_frames(),
        activations=architecture.head.named["activations"].width,
    )
