"""A run's folder: who may write to it, and what it holds."""

import itertools
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.export.reading import LAST_CHECKPOINT
from chesseval.files import write_bytes

RUNS = Path("runs")


def new_folder(prefix: str = "") -> Path:
    """A folder under `runs/` that did not exist."""
    stamp = f"{prefix}{datetime.now():%Y-%m-%d_%H-%M-%S}"
    for attempt in itertools.count(1):
        path = RUNS / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if not RUNS.is_dir():
                raise
            continue
        return path
    raise AssertionError


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config, self.summary, self.index = path / "config.yaml", path / "summary.json", path / "data-index.json"
        self.last = path / LAST_CHECKPOINT
        self.best = self.last.with_name("best.pt")

    def check_unused(self) -> None:
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise ConfigError(
                f"{self.path} is in use; continue its run with resume={self.path}, or choose another run_dir"
            )

    def write_config(self, config: Config) -> None:
        write_bytes(self.config, yaml.safe_dump(asdict(config) | {"resume": None}, sort_keys=False).encode())

    def read_config(self) -> dict[str, Any]:
        """As plain YAML, so that nothing in a stranger's file is interpolated or run."""
        try:
            values = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise ConfigError(f"{self.path} is no run folder: {self.config.name} cannot be read ({error})") from None
        if not isinstance(values, dict):
            raise ConfigError(f"{self.config} is damaged")
        return values

    def numbered(self, step: int) -> Path:
        return self.last.with_name(f"step-{step:09d}.pt")

    def numbered_checkpoints(self) -> list[Path]:
        return sorted(self.last.parent.glob("step-*.pt"))

    def prune(self, keep: int) -> None:
        """Keep the newest `keep` numbered checkpoints. last.pt and best.pt always stay."""
        for path in self.numbered_checkpoints()[::-1][keep:]:
            path.unlink()
