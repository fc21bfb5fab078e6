"""For a port to another language: a scalar evaluator in plain Python, and test vectors with each step's values.

Both describe the net at its file's width, and call the steps by the same names.
"""

import json
from typing import Any

import numpy as np

from chesseval.board.fen import from_fens
from chesseval.inference.quantised import Quantised
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import Operation
from chesseval.netfile.layout import Layout


def step_names(head: Head) -> dict[Operation, str]:
    return {x: f"{n}_{x.name if isinstance(x, Dense) else x.kind}" for n, x in enumerate(head.operations)}


def vectors_by_step(net: Quantised, sidecar: dict[str, Any]) -> str:
    """Return JSON with each of the sidecar's test vectors on a line. Rows are counted through all input blocks."""
    layout = Layout(net.architecture)
    wide = Quantised(layout.wide, layout.widened(net.arrays, net.arrays))
    fens = [vector["fen"] for vector in sidecar["test_vectors"]]
    sums, rows, buckets = wide.first_layer(from_fens(fens).boards)
    values, head = wide.values(sums, rows, buckets), wide.architecture.head
    vectors = (
        {
            "fen": fen,
            "rows": [np.sort(view[view >= 0]).tolist() for view in rows[number]],
            "bucket": int(buckets[number]),
            **{name: values[step][number].tolist() for step, name in step_names(head).items()},
            "score": int(values[head.output][number, 0]),
        }
        for number, fen in enumerate(fens)
    )
    return "[\n" + ",\n".join(json.dumps(vector, separators=(",", ":")) for vector in vectors) + "\n]\n"
