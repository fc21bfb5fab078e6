"""Opening a net in any of its forms."""

import json
import logging
from pathlib import Path

import safetensors
import torch

from chesseval.config.model import MAX_WEIGHTS, ModelConfig
from chesseval.errors import NetError
from chesseval.export import bullet_file, stockfish_file
from chesseval.export.sidecar import architecture_in, checksum, read_sidecar
from chesseval.model.architecture import Architecture
from chesseval.model.checkpoint import Checkpoint, check_weights, damage_in

log = logging.getLogger(__name__)

LAST_CHECKPOINT = Path("checkpoints", "last.pt")
SAFETENSORS_KEY = "chesseval"


def _plain_guess(path: Path, size: int) -> Architecture:
    guess = bullet_file.fitting_width(Architecture.of(ModelConfig()), size)
    advice = "`chesseval import` takes any other architecture"
    if guess is None:
        raise NetError(f"{path} is damaged, or no checkpoint or plain net, and it has no sidecar; {advice}")
    log.warning("%s has no sidecar, and is taken for %s, not mirrored; %s", path, guess, advice)
    return guess


def read_engine_file(path: Path, architecture: Architecture | None = None) -> Checkpoint:
    """A bullet or Stockfish net. Its architecture is the one given, or its sidecar's, or what the file suggests."""
    with damage_in(path, "net"):
        if path.stat().st_size > 4 * MAX_WEIGHTS:
            raise NetError(f"{path} is too large to be a net")
        content = path.read_bytes()
    provenance: dict[str, object] = {"imported_from": path.name, "imported_sha256": checksum(content)}
    if architecture is None and (found := read_sidecar(path, content)):
        architecture, provenance = found
    if stockfish_file.is_stockfish(content) or (architecture and architecture.config.stockfish):
        if architecture and not architecture.config.stockfish:
            raise NetError(f"{path} is a Stockfish net; import it without model overrides")
        net, description = stockfish_file.decode(path, content, architecture or stockfish_file.full_width())
        provenance["stockfish_description"] = description.decode("latin-1")
    else:
        net = bullet_file.decode(path, content, architecture or _plain_guess(path, len(content)))
    with damage_in(path, "net"):
        check_weights(net.architecture, weights := net.weights())
    return Checkpoint(net.architecture, weights, provenance)


def _read_safetensors(path: Path) -> Checkpoint:
    with damage_in(path, "net"), safetensors.safe_open(path, "pt") as file:
        described = json.loads(file.metadata()[SAFETENSORS_KEY])
        architecture = architecture_in(path, described)
        weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
        weights |= {name: file.get_tensor(name).clone() for name in architecture.layers}
        check_weights(architecture, weights)
        return Checkpoint(architecture, weights, dict(described["provenance"]))


def open_net(path: Path) -> Checkpoint:
    """A run folder (its last checkpoint), a checkpoint, or an exported net."""
    path = path.expanduser()
    if path.is_dir():
        if not (path / LAST_CHECKPOINT).exists():
            raise NetError(f"{path} is no run folder, or has no checkpoint yet: there is no {LAST_CHECKPOINT}")
        path /= LAST_CHECKPOINT
    with damage_in(path, "net"), path.open("rb") as file:
        head = file.read(10)
    if path.suffix == ".pt" or head.startswith(b"PK\x03\x04"):
        return Checkpoint.load(path)
    return _read_safetensors(path) if path.suffix == ".safetensors" else read_engine_file(path)
