"""Opening a net in any of its forms."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import torch

from chesseval.config.checks import build
from chesseval.config.model import MAX_WEIGHTS, NO_FAMILY, ModelConfig
from chesseval.config.presets import families
from chesseval.errors import NetError
from chesseval.model.architecture import Architecture
from chesseval.model.ranges import with_range_of
from chesseval.netfile import sidecar
from chesseval.netfile.checkpoint import Checkpoint, check_weights, damage_in
from chesseval.netfile.declaration import FileConfig
from chesseval.netfile.guessing import clear_winner, fits_clearly_better, usual_variants
from chesseval.netfile.layout import Layout, file_sizes, fitting_width
from chesseval.netfile.marlinflow import MarlinflowNet, is_json
from chesseval.netfile.raw import is_raw, read_raw
from chesseval.netfile.stated import Stated, over_sidecar

log = logging.getLogger(__name__)

LAST_CHECKPOINT = Path("checkpoints", "last.pt")
IMPORTED = "imported_from"  # in the provenance of a net from elsewhere
SAFETENSORS_KEY = "chesseval"


def family_of(content: bytes) -> ModelConfig | None:
    """Return the preset of the engine whose files start most like this one."""
    reading_key = {name: FileConfig.of(preset["file"]).reading_key(content) for name, preset in families().items()}
    best = max(reading_key, key=reading_key.__getitem__)
    return build(ModelConfig, families()[best], "model.") if reading_key[best] else None


def _refuse_another_engines(path: Path, content: bytes, given: ModelConfig) -> None:
    family = family_of(content)
    if family and given.file is None and not sidecar.sidecar_path(path).exists():
        raise NetError(f"{path} is a {family.file['engine']} net, or its like; import it without model overrides")
    by_header = family.family if family and FileConfig.of(family.file).reading_key(content) == 2 else None
    for sign, name in (("header", by_header), ("sidecar", sidecar.family_in_sidecar(path))):
        if given.family != NO_FAMILY and name in families() and name != given.family:
            raise NetError(f"{path} is a net for model={name}, as its {sign} shows, and not for model={given.family}")


def _decoded(path: Path, content: bytes, architecture: Architecture, provenance: dict[str, Any]) -> Checkpoint:
    if architecture.config.file is None and is_raw(path, content):
        weights, texts = read_raw(path, content, architecture), dict[str, str]()
    else:
        net, texts = Layout(architecture).decode(path, content)
        with damage_in(path, "net"):
            check_weights(architecture, weights := net.weights())
    architecture = with_range_of(architecture, weights) if IMPORTED in provenance else architecture
    return Checkpoint(architecture, weights, provenance | texts)


def _candidates(path: Path, content: bytes, stated: Stated) -> list[Architecture]:
    """Return the usual architectures that fit the file's size and all that the user has stated."""
    given = Architecture.of(stated.config)
    if stated.is_preset or stated.config.file:
        return [given]
    raw = is_raw(path, content)
    found = []
    for variant in usual_variants(given, stated.keys):
        if "hidden" not in stated.keys:
            found.append(fitting_width(variant, len(content), raw))
        elif len(content) in file_sizes(variant, raw):
            found.append(variant)
    if not (any(found) or stated.keys or raw):
        advice = "`chesseval import` takes any other architecture, or an engine's, such as model=reckless"
        raise NetError(f"{path} is damaged, or no checkpoint or plain net, and it has no sidecar; {advice}")
    return list(filter(None, found)) or [given]  # Reading it as given says which sizes would fit.


def _from_marlinflow(path: Path, content: bytes, stated: Stated, provenance: dict[str, Any]) -> Checkpoint:
    """marlinflow has CReLU, but its users often change that. So scores that clearly show SCReLU prevail."""
    with damage_in(path, "net"):
        net = MarlinflowNet(path, content)
    config = net.config(stated.config)
    if "hidden" in stated.keys and config.hidden != stated.config.hidden:
        raise NetError(f"{path} has a width of {config.hidden}, not {stated.config.hidden}; leave model.hidden out")

    def read(architecture: Architecture) -> Checkpoint:
        with damage_in(path, "net"):
            check_weights(architecture, weights := net.weights(path, architecture))
        return Checkpoint(with_range_of(architecture, weights), weights, provenance)

    if "activation" in stated.keys or stated.is_preset:
        return read(Architecture.of(config))
    usual, other = (read(Architecture.of(replace(config, activation=name))) for name in ("crelu", "screlu"))
    chosen = other if fits_clearly_better(other, usual) else usual
    advice = "`chesseval import` takes model.activation, and model.eval_scale for its --scale"
    log.warning("%s is a net of marlinflow, and is taken for %s; %s", path, chosen.architecture, advice)
    return chosen


def read_engine_file(path: Path, stated: Stated | None = None, trust_code: bool = False) -> Checkpoint:
    """The architecture is the sidecar's or the header's, or else what is `stated` and what the scores show."""
    with damage_in(path, "net"):
        if path.stat().st_size > 4 * MAX_WEIGHTS:
            raise NetError(f"{path} is too large to be a net")
        content = path.read_bytes()
    provenance: dict[str, object] = {IMPORTED: path.name, "imported_sha256": sidecar.checksum(content)}
    if path.suffix == ".onnx" and content[2:13] == b"\x12\tchesseval":
        raise NetError(f"{path} is ONNX, which is only written; open the run or the checkpoint that it came from")
    if is_json(content) and not sidecar.sidecar_path(path).exists():
        return _from_marlinflow(path, content, stated or Stated(ModelConfig()), provenance)
    if re.fullmatch(rb"[\t\r\n -~]+", content[:4096]):
        raise NetError(f"{path} is text, and the only net in text that opens is marlinflow's JSON")
    if stated and not is_raw(path, content):
        _refuse_another_engines(path, content, stated.config)
    if found := sidecar.read_sidecar(path, content, trust_code):
        architecture, provenance = found
        return _decoded(path, content, over_sidecar(path, architecture, stated) if stated else architecture, provenance)
    if not stated and not is_raw(path, content) and (family := family_of(content)):
        stated = Stated(family)
    candidates = _candidates(path, content, stated or Stated(ModelConfig()))
    return clear_winner(path, candidates, lambda architecture: _decoded(path, content, architecture, provenance))


def _read_safetensors(path: Path, trust_code: bool) -> Checkpoint:
    with damage_in(path, "net"), safetensors.safe_open(path, "pt") as file:
        sidecar.checked_sidecar(path, path.read_bytes())
        described = json.loads(file.metadata()[SAFETENSORS_KEY])
        architecture = sidecar.architecture_in(path, described, trust_code)
        weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
        names = [*architecture.layers, *file.keys()]
        weights |= {name: file.get_tensor(name).clone() for name in names}
        check_weights(architecture, weights)
        return Checkpoint(architecture, weights, dict(described["provenance"]))


def _is_checkpoint(path: Path) -> bool:
    with damage_in(path, "net"), path.open("rb") as file:
        return path.suffix == ".pt" or file.read(4) == b"PK\x03\x04"


def is_engine_file(path: Path) -> bool:
    return not (path.is_dir() or _is_checkpoint(path) or path.suffix == ".safetensors")


def open_net(path: Path, trust_code: bool = False) -> Checkpoint:
    """Open a run folder (its last checkpoint), a checkpoint, or an exported net."""
    path = path.expanduser()
    if path.is_dir():
        if not (path / LAST_CHECKPOINT).exists():
            raise NetError(f"{path} is no run folder, or has no checkpoint yet: there is no {LAST_CHECKPOINT}")
        path /= LAST_CHECKPOINT
    if is_engine_file(path):
        return read_engine_file(path, None, trust_code)
    return Checkpoint.load(path, trust_code) if _is_checkpoint(path) else _read_safetensors(path, trust_code)
