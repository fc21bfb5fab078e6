"""The checkpoint file: tensors and plain values only, so that opening one runs none of its author's code.

The piece-square table is stored as numbers, and so a net with a user's `model.features` opens without that class.
"""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import torch

from chesseval.config.checks import build, check_size
from chesseval.config.model import ModelConfig
from chesseval.config.targets import require_trust
from chesseval.errors import ConfigError, NetError
from chesseval.features.table import FeatureTable
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import Weights
from chesseval.netfile.migrations import upgraded, upgraded_provenance
from chesseval.storage.writing import atomic, give_second_name

FORMAT_VERSION = 3


@dataclass
class _Sink:
    """Keeps a file's error from torch, which would report a full disk as an error of its own."""

    file: BinaryIO
    error: OSError | None = None

    def write(self, data: bytes) -> None:
        try:
            self.file.write(b"" if self.error else data)
        except OSError as error:
            self.error = self.error or error

    def flush(self) -> None:
        pass


@dataclass
class Checkpoint:
    architecture: Architecture
    weights: Weights  # those to evaluate and export: the average, if the run kept one
    provenance: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] | None = None  # what resuming needs; not in a run's best.pt

    def save(self, path: Path, *copies: Path) -> None:
        features = self.architecture.features
        content = {
            "format_version": FORMAT_VERSION,
            "model": self.architecture.config.stored(),
            "features": {
                "index": torch.from_numpy(features.index),
                "size": features.size,
                "factor": None if features.factor is None else torch.from_numpy(features.factor),
            },
            "weights": dict(self.weights),
            "provenance": self.provenance,
            "training": self.training,
        }
        with atomic(Path(path)) as file:
            torch.save(content, sink := _Sink(file))  # type: ignore[arg-type]
            if sink.error:
                raise sink.error
        for each in copies:
            give_second_name(Path(path), Path(each))

    @classmethod
    def load(cls, path: Path, trust_code: bool = False) -> "Checkpoint":
        with damage_in(path, "checkpoint"):
            _check_archive(path)
            content = torch.load(path, map_location="cpu", weights_only=True)
            check_size(content)
            check_version(path, content["format_version"], FORMAT_VERSION)
            index, size, factor = (content["features"][key] for key in ("index", "size", "factor"))
            factor = None if factor is None else factor.int().numpy()
            features = FeatureTable(index.int().contiguous().numpy(), size, factor)
            architecture = stored_architecture(path, content["model"], features, trust_code)
            check_weights(architecture, content["weights"])
            provenance = json.loads(json.dumps(dict(content["provenance"])))  # A sidecar must be able to hold it.
            training = upgraded(content["format_version"], content["training"])
            return cls(architecture, content["weights"], upgraded_provenance(provenance), training)


def stored_architecture(
    path: Path, model: dict[str, Any], features: FeatureTable | None, trust_code: bool
) -> Architecture:
    """Build the architecture that a file describes. Every reader of a stored description must go through here."""
    require_trust(path, model | {"features": None} if features else model, trust_code)
    config = build(ModelConfig, model, "model.")
    try:
        return Architecture.of(config, features)
    except ConfigError as error:
        raise NetError(f"{path}: {error}") from None


@contextmanager
def damage_in(path: Path, kind: str) -> Iterator[None]:
    """Report whatever a damaged or hostile file makes its reader raise."""
    try:
        yield
    except NetError:
        raise
    except pickle.UnpicklingError:
        raise NetError(f"{path}: holds more than tensors and plain values, so it is not opened") from None
    except OSError as error:
        raise NetError(f"{path}: {error.strerror or error}") from None
    except Exception as error:
        raise NetError(f"{path}: damaged, or not a chesseval {kind} ({type(error).__name__}: {error})") from None


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise NetError(f"{path}: format version {found} is newer than this chesseval's {newest}; upgrade chesseval")


def check_weights(architecture: Architecture, weights: Weights) -> None:
    for name, layer in architecture.trained_layers.items():
        if weights[name].shape != layer.shape or weights[name].dtype != torch.float32:
            raise ValueError(f"{name} is not float32 {list(layer.shape)}")
    if broken := first_not_finite(architecture, weights):
        raise ValueError(f"{broken} is not finite")


def first_not_finite(architecture: Architecture, weights: Weights) -> str | None:
    """Name the first tensor with a NaN or an infinity. A user's class may hold infinities on purpose, as in a mask."""
    for name, values in weights.items():
        ends = torch.stack(values.aminmax()) if values.is_floating_point() and values.numel() else torch.zeros(1)
        if ends.isnan().any() or (name in architecture.trained_layers and ends.isinf().any()):
            return name
    return None


def _check_archive(path: Path) -> None:
    """Check the zip archive, since torch ignores its checksums and would unpack a zip bomb."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
            raise ValueError("it unpacks to more than its size")
        if archive.testzip():
            raise ValueError("a checksum is wrong")
