"""C and Rust source that evaluates one exported net. Only numbers from the net reach the source, never its text."""

from typing import Any

import jinja2
import numpy as np

from chesseval.errors import NetError
from chesseval.export.quantised import PRODUCT_SHIFT, Quantised
from chesseval.features.piece_square import PieceSquare
from chesseval.features.registry import is_custom

TEMPLATES = {"c": "net.h.jinja", "rust": "net.rs.jinja"}


def _rows(values: Any, width: int) -> str:
    numbers = [str(int(value)) for value in values]
    return "\n".join(f"    {', '.join(numbers[at : at + width])}," for at in range(0, len(numbers), width))


def generate_source(net: Quantised, sidecar: dict[str, Any], language: str) -> str:
    """`net` and `sidecar` describe the file that the source will load."""
    if not sidecar["layout"]:
        raise NetError("source is generated for .bin and .nnue files, not for float weights")
    architecture, config = net.architecture, net.architecture.config
    segments = [entry | {"count": int(np.prod(entry["shape"]))} for entry in sidecar["layout"]]
    layers: dict[str, dict[str, Any]] = {}
    for entry in segments:
        layer = layers.setdefault(
            entry["layer"], {"dtype": entry["dtype"], "count": 0, "columns": (1, *entry["shape"])[-1]}
        )
        entry["start"], entry["bytes"] = layer["count"], entry["count"] * np.dtype(entry["dtype"]).itemsize
        layer["count"] += entry["count"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chesseval.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["rows"] = _rows
    plain = config.features is None
    return environment.get_template(TEMPLATES[language]).render(
        config=config,
        sidecar=sidecar,
        segments=segments,
        layers=layers,
        hidden=layers["feature_bias"]["count"],
        king_buckets=PieceSquare(config.mirror, config.king_buckets).buckets if plain else None,
        table=architecture.features.index.ravel() if is_custom(config) else None,
        frames=architecture.features.king_frames(),
        l1_unit=repr(float(np.float32(net.l1_unit))),
        shift=PRODUCT_SHIFT,
    )
