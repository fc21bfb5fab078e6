"""Export: prove the bounds, write the file, read it back, and write the sidecar."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

from chesseval import __version__
from chesseval.board.fen import from_fens
from chesseval.errors import NetError
from chesseval.inference.bounds import prove_bounds
from chesseval.inference.quantised import Quantised
from chesseval.inference.scorer import Scorer
from chesseval.inference.vectors import vector_fens
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import folded
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.declaration import FileConfig
from chesseval.netfile.layout import Layout
from chesseval.netfile.onnx_graph import BLOCK_GRAPHS, onnx_file
from chesseval.netfile.reading import SAFETENSORS_KEY, open_net
from chesseval.netfile.sidecar import checksum, describe_net, sidecar_path
from chesseval.storage.writing import Staging, write_bytes, write_json

FLOAT_ENDINGS = (".safetensors", ".onnx")
_RESERVED = {".bin": "bullet's layout", ".nnue": "the file of an engine's preset, such as model=stockfish18"}
_COMPRESSED = (".zst", ".gz", ".xz", ".bz2", ".zip")
_TAKEN = {
    "checkpoints": (".pt",),
    "source code, which --c, --rust and --python write": (
        ".h",
        ".hpp",
        ".hh",
        ".c",
        ".cc",
        ".cpp",
        ".cxx",
        ".rs",
        ".py",
        ".zig",
    ),
    "data and settings": (
        *(".csv", ".tsv", ".txt", ".epd", ".fen", ".pgn", ".book", ".plain", ".parquet", ".binpack", ".bf", ".vf"),
        *(".viri", ".json", ".jsonl", ".yaml", ".yml"),
    ),
}


def default_name(architecture: Architecture) -> str:
    """Return the name of an exported net. This also checks the layout."""
    return "net" + Layout(architecture).config.ending


def _check_ending(path: Path, architecture: Architecture) -> None:
    own, ending = FileConfig.of(architecture.config.file).ending, path.suffix.lower()
    if ending in _COMPRESSED and ending != own:
        raise NetError(f"{path}: this net is not compressed; export to {own}")
    ending = Path(path.stem).suffix.lower() if ending in _COMPRESSED else ending
    for use, endings in _TAKEN.items():
        if ending in endings and ending != own:
            raise NetError(f"{path}: {ending} is for {use}; export to {own}, .safetensors or .onnx")
    if {own, path.suffix} == _RESERVED.keys():
        raise NetError(f"{path}: {path.suffix} stands for {_RESERVED[path.suffix]}; export to {own}, and rename that")


def _at_scales(architecture: Architecture, scales: dict[str, Any]) -> Architecture:
    config = replace(architecture.config, **scales)
    if config != architecture.config and config.head.ops:
        raise NetError("model.head.ops hold shifts and scales of their own, so this net cannot change its scales")
    return Architecture.with_inputs(config, architecture.inputs)


def _float_file(source: Checkpoint, architecture: Architecture) -> bytes:
    metadata = json.dumps(describe_net(architecture) | {"provenance": source.provenance})
    others = {name: x.clone() for name, x in source.weights.items() if name not in architecture.trained_layers}
    tensors = folded(architecture, source.weights) | others
    return safetensors.torch.save({name: x.contiguous() for name, x in tensors.items()}, {SAFETENSORS_KEY: metadata})


def _integer_facts(source: Checkpoint, net: Quantised) -> dict[str, Any]:
    boards = from_fens(vector_fens()).boards
    difference = np.abs(net.cp(boards) - Scorer(source.architecture, source.weights).score_boards(boards))
    scores = zip(vector_fens(), net.scores(boards).tolist(), strict=True)
    return {
        "float_difference_cp": {"mean": float(difference.mean()), "max": float(difference.max())},
        "test_vectors_are_for": "side to move" if net.architecture.config.perspectives else "White",
        "test_vectors": [{"fen": fen, "score": score} for fen, score in scores],
    }


def _export_onnx(source: Checkpoint, architecture: Architecture, path: Path) -> dict[str, Any]:
    architecture.require_blocks(BLOCK_GRAPHS, "no ONNX can be written")
    write_bytes(path, content := onnx_file(architecture, source.weights))
    return {"format": "onnx", "summary": str(architecture), "bytes": len(content), "sha256": checksum(content)}


def export(source: Checkpoint, path: Path, allow_overflow: bool = False, **scales: int) -> dict[str, Any]:
    """Write the net in its engine's layout, or its floats to a .safetensors or .onnx. Return the sidecar's content.

    `scales` may set `qa` and `qb`. Nothing is written for a net that could overflow. ONNX has no sidecar.
    """
    with Staging() as staging:
        return stage_export(staging, source, path, allow_overflow, **scales)


def stage_export(
    staging: Staging, source: Checkpoint, target: Path, allow_overflow: bool, **scales: int
) -> dict[str, Any]:
    """Export the net into `staging`, so that it is written together with whatever else is staged."""
    architecture = _at_scales(source.architecture, scales)
    floats = target.suffix == ".safetensors"
    config = architecture.config
    _check_ending(target, architecture)
    # The sidecar comes first: after a kill between the two, its checksum refuses the old net.
    sidecar_file, path = staging.path_for(sidecar_path(target)), staging.path_for(target)
    if path.suffix.lower() == ".onnx":
        return _export_onnx(source, architecture, path)
    net = None if floats and not architecture.built_in_head else Quantised.of(architecture, source.weights)
    bounds = prove_bounds(net, allow_overflow or floats) if net else []
    if net and not floats:
        draft = Layout(architecture).draft(net, source.provenance)
        segments, content = draft.segments, draft.content()
        del draft
    else:
        segments, content = [], _float_file(source, architecture)
    sidecar = describe_net(architecture) | {
        "written_by": f"chesseval {__version__}",
        "format": "safetensors" if floats else config.family,
        "summary": str(architecture),
        "scales": {"qa": config.qa, "qb": config.qb, "eval_scale": config.eval_scale},
        "bytes": len(content),
        "sha256": checksum(content),
        "layout": [segment | {"scale": architecture.layers[segment["layer"]].scale or 1} for segment in segments],
        "bounds": bounds,
        "provenance": source.provenance,
        **(_integer_facts(source, net) if net else {}),
    }
    write_bytes(path, content)
    write_json(sidecar_file, sidecar)

    stored = open_net(path, trust_code=True)  # The new file names only the classes that the source names.
    again = Quantised.of(stored.architecture, stored.weights).arrays if net else {}
    if net and any(not np.array_equal(again[layer], values) for layer, values in net.arrays.items()):
        raise NetError(f"{target} did not read back as it was written, and has been left as it was")
    return sidecar
