"""A training run as one step of a longer command, which may have been stopped in it."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.training.inherit import inherited
from chesseval.training.run import train
from chesseval.training.run_folder import RunFolder


class Stopped(Exception):
    """The user has pressed Ctrl-C."""


def finished_run(config: Config, path: Path) -> dict[str, Any]:
    """Train in this folder, or go on with the run that it holds. Returns the summary."""
    folder = RunFolder(path)
    if folder.summary.exists() and (summary := json.loads(folder.summary.read_bytes()))["ending"] != "interrupted":
        return summary
    if folder.config.exists():
        config = inherited(asdict(Config(resume=str(path), trust_code=config.trust_code)), [])
    summary = train(replace(config, run_dir=str(path)))
    if not summary or summary["ending"] == "interrupted":
        raise Stopped
    return summary


def net_of_run(path: Path) -> Path:
    summary = json.loads(RunFolder(path).summary.read_bytes())
    if not summary["net"]:
        raise ConfigError(f"{path} has no file for an engine: {summary.get('export_error', 'it has a class')}")
    return path / summary["net"]
