"""The JSON file beside an exported net: what the net is, and positions to test an engine with."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from chesseval.errors import NetError
from chesseval.features.inputs import has_custom_features
from chesseval.features.table import FeatureTable
from chesseval.model.architecture import Architecture
from chesseval.netfile.checkpoint import check_version, damage_in, stored_architecture
from chesseval.netfile.migrations import upgraded_provenance

FORMAT_VERSION = 2


def sidecar_path(net: Path) -> Path:
    return net.with_name(net.name + ".json")


def describe_net(architecture: Architecture) -> dict[str, Any]:
    """Return enough to open the net again. A custom feature set is written out as its table."""
    described = {"format_version": FORMAT_VERSION, "architecture": architecture.config.stored()}
    if has_custom_features(architecture.config):
        features = architecture.features
        described["feature_table"] = {"size": features.size, "index": " ".join(map(str, features.index.ravel()))}
    return described


def family_in_sidecar(net: Path) -> str | None:
    """Return the engine's preset that the net's sidecar names. Nothing in the sidecar is run."""
    if not (path := sidecar_path(net)).exists():
        return None
    with damage_in(path, "sidecar"):
        return str(json.loads(path.read_bytes())["architecture"]["family"])


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def architecture_in(path: Path, described: dict[str, Any], trust_code: bool) -> Architecture:
    check_version(path, described["format_version"], FORMAT_VERSION)
    features = None
    if not isinstance(described["architecture"].get("features"), str | None):
        table = described["feature_table"]
        features = FeatureTable(np.array(table["index"].split(), np.int32).reshape(64, 12, 64), table["size"])
    return stored_architecture(path, described["architecture"], features, trust_code)


def checked_sidecar(net: Path, content: bytes) -> dict[str, Any] | None:
    """Return the net's sidecar, if it has one, after checking its version and its checksum."""
    if not (path := sidecar_path(net)).exists():
        return None
    with damage_in(path, "sidecar"):
        described = dict(json.loads(path.read_bytes()))
        check_version(path, described["format_version"], FORMAT_VERSION)
        if described["sha256"] != checksum(content):
            raise NetError(f"{net} does not have the checksum in {path.name}: it is damaged, or another net")
        return described


def read_sidecar(net: Path, content: bytes, trust_code: bool) -> tuple[Architecture, dict[str, Any]] | None:
    """Return the net's architecture and provenance, if it has a sidecar."""
    if not (described := checked_sidecar(net, content)):
        return None
    with damage_in(sidecar_path(net), "sidecar"):
        architecture = architecture_in(sidecar_path(net), described, trust_code)
        return architecture, upgraded_provenance(dict(described["provenance"]))
