"""Opening a net in any of its forms."""

import json
import logging
from pathlib import Path

import safetensors
import torch

from chesseval.config.checks import build
from chesseval.config.model import MAX_WEIGHTS, ModelConfig
from chesseval.config.presets import families
from chesseval.errors import NetError
from chesseval.model.architecture import Architecture
from chesseval.netfile.checkpoint import Checkpoint, check_weights, damage_in
from chesseval.netfile.layout import FileConfig, Layout, fitting_width
from chesseval.netfile.sidecar import architecture_in, checksum, read_sidecar

log = logging.getLogger(__name__)

LAST_CHECKPOINT = Path("checkpoints", "last.pt")
SAFETENSORS_KEY = "chesseval"


def family_of(content: bytes) -> ModelConfig | None:
    """The preset of the engine whose files start like this one."""
    claiming = (preset for preset in families().values() if FileConfig.of(preset["file"]).claims(content))
    return next((build(ModelConfig, preset, "model.") for preset in claiming), None)


def _plain_guess(path: Path, size: int) -> Architecture:
    guess = fitting_width(Architecture.of(ModelConfig()), size)
    advice = "`chesseval import` takes any other architecture"
    if guess is None:
        raise NetError(f"{path} is damaged, or no checkpoint or plain net, and it has no sidecar; {advice}")
    log.warning("%s has no sidecar, and is taken for %s, not mirrored; %s", path, guess, advice)
    return guess


def read_engine_file(path: Path, architecture: Architecture | None = None, trust_code: bool = False) -> Checkpoint:
    """Its architecture is the one given, or its sidecar's, or what the file suggests."""
    with damage_in(path, "net"):
        if path.stat().st_size > 4 * MAX_WEIGHTS:
            raise NetError(f"{path} is too large to be a net")
        content = path.read_bytes()
    provenance: dict[str, object] = {"imported_from": path.name, "imported_sha256": checksum(content)}
    if architecture is None and (found := read_sidecar(path, content, trust_code)):
        architecture, provenance = found
    if family := family_of(content):
        if architecture and architecture.config.file is None:
            raise NetError(f"{path} is a {family.file['engine']} net, or its like; import it without model overrides")
        architecture = architecture or Architecture.of(family)
    net, texts = Layout(architecture or _plain_guess(path, len(content))).decode(path, content)
    with damage_in(path, "net"):
        check_weights(net.architecture, weights := net.weights())
    return Checkpoint(net.architecture, weights, provenance | texts)


def _read_safetensors(path: Path, trust_code: bool) -> Checkpoint:
    with damage_in(path, "net"), safetensors.safe_open(path, "pt") as file:
        described = json.loads(file.metadata()[SAFETENSORS_KEY])
        architecture = architecture_in(path, described, trust_code)
        weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
        names = [*architecture.layers, *(file.keys() if architecture.config.custom_class else ())]
        weights |= {name: file.get_tensor(name).clone() for name in names}
        check_weights(architecture, weights)
        return Checkpoint(architecture, weights, dict(described["provenance"]))


def open_net(path: Path, trust_code: bool = False) -> Checkpoint:
    """A run folder (its last checkpoint), a checkpoint, or an exported net."""
    path = path.expanduser()
    if path.is_dir():
        if not (path / LAST_CHECKPOINT).exists():
            raise NetError(f"{path} is no run folder, or has no checkpoint yet: there is no {LAST_CHECKPOINT}")
        path /= LAST_CHECKPOINT
    with damage_in(path, "net"), path.open("rb") as file:
        head = file.read(10)
    if path.suffix == ".pt" or head.startswith(b"PK\x03\x04"):
        return Checkpoint.load(path, trust_code)
    return (
        _read_safetensors(path, trust_code)
        if path.suffix == ".safetensors"
        else read_engine_file(path, None, trust_code)
    )
