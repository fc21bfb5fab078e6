"""A run's folder: who may write to it, and what it holds."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import yaml

from chesseval.config.checks import check_yaml, value_at
from chesseval.config.migrations import FORMAT_VERSION, upgraded_config
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.netfile.reading import LAST_CHECKPOINT
from chesseval.storage.writing import write_bytes
from chesseval.training.auto_rules import Choice

RUNS = Path("runs")


def new_folder(prefix: str = "") -> Path:
    """Make a folder under `runs/` that did not exist."""
    stamp = f"{prefix}{datetime.now():%Y-%m-%d_%H-%M-%S}"
    RUNS.mkdir(exist_ok=True)
    path, attempt = RUNS / stamp, 1
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        attempt += 1
        path = RUNS / f"{stamp}_{attempt}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.summary = path / "summary.json"
        self.chosen = path / "chosen.json"
        self.index = path / "data-index.json"
        self.history = path / "history.json"
        self.last = path / LAST_CHECKPOINT
        self.best = self.last.with_name("best.pt")
        self.stable = self.last.with_name("stable.pt")

    @classmethod
    def holding(cls, resume: str) -> tuple["RunFolder", Path]:
        """Return the run and the checkpoint that a run folder, or a checkpoint in one, stands for."""
        path = Path(resume).expanduser()
        if path.is_file():
            return cls(path.absolute().parent.parent), path
        return cls(path), cls(path).newest_checkpoint()

    @classmethod
    def forks(cls, resume: str, run_dir: str | None) -> bool:
        """Say whether a run goes on in another folder, as it must from any checkpoint but last.pt."""
        source, checkpoint = cls.holding(resume)
        elsewhere = run_dir is not None and Path(run_dir).expanduser().resolve() != source.path.resolve()
        return elsewhere or (Path(resume).expanduser().is_file() and checkpoint.name != source.last.name)

    def newest_checkpoint(self) -> Path:
        """Find the newest checkpoint that a run can go on from. If there is none, return the missing last.pt."""
        others = [path for path in (*list(self.numbered_checkpoints().values())[-1:], self.stable) if path.exists()]
        return self.last if self.last.exists() or not others else others[0]

    def check_restartable(self) -> None:
        """A run without a checkpoint to go on from may start again, unless that would overwrite a net."""
        for net in (*self.last.parent.glob("*.pt"), *sorted(self.path.glob("net.*"))):
            advice = f"init_from={net} starts a new run from it, in another run_dir"
            problem = f"{self.path} has no checkpoint to go on from, and a restart would overwrite {net}"
            raise ConfigError(f"{problem}; {advice}")

    def check_unused(self) -> None:
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            advice = f"continue its run with resume={self.path}, or choose another run_dir"
            raise ConfigError(f"{self.path} is in use; {advice}")

    def write_config(self, config: Config) -> None:
        values = {"format_version": FORMAT_VERSION} | asdict(config)
        values |= {"run_dir": str(self.path), "resume": None, "trust_code": False}
        write_bytes(self.config, yaml.safe_dump(values, sort_keys=False).encode())

    def read_chosen(self, config: Config) -> dict[str, Choice]:
        """Return the run's earlier choices for `auto`, as far as they hold in `config`. They are only reported."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            stored = {key: Choice(*choice) for key, choice in json.loads(self.chosen.read_bytes()).items()}
            return {key: choice for key, choice in stored.items() if value_at(asdict(config), key) == choice.value}
        return {}

    def read_config(self) -> Config:
        """Read plain YAML, so that nothing in a stranger's file is interpolated or run. Its `trust_code` is ignored."""
        try:
            check_yaml(self.config)
            return Config.from_dict(upgraded_config(yaml.safe_load(self.config.read_bytes())) | {"trust_code": False})
        except OSError as error:
            raise ConfigError(f"{self.path} is no run folder: {self.config.name}: {error.strerror}") from None
        except (ValueError, yaml.YAMLError, TypeError, AttributeError, RecursionError) as error:
            raise ConfigError(f"{self.config} is damaged, or from a newer chesseval: {error}") from None

    def numbered(self, step: int) -> Path:
        return self.last.with_name(f"step-{step:09d}.pt")

    def numbered_checkpoints(self) -> dict[int, Path]:
        """Return the numbered checkpoints by step, oldest first."""
        found = (path for path in self.last.parent.glob("step-*.pt") if path.stem[5:].isdigit())
        return dict(sorted((int(path.stem[5:]), path) for path in found))

    def set_aside_after(self, step: int) -> None:
        """Rename the later checkpoints, since the run is about to take their steps again in another way."""
        for number, path in self.numbered_checkpoints().items():
            if number > step:
                path.replace(path.with_name(f"decayed-{number:09d}.pt"))

    def prune(self, count: int, every: int | None) -> None:
        """Delete numbered checkpoints, except those at multiples of `every`, and `count` from all over the run."""
        found = self.numbered_checkpoints()
        steps = [step for step in found if not every or step % every or step == max(found)]
        while len(steps) > count:  # The one goes whose neighbours are the nearest to each other; the newest goes last.
            gaps = [after - before for before, after in zip([0, *steps], steps[1:], strict=False)] or [0]
            step = steps.pop(gaps.index(min(gaps)))
            if not every or step % every:
                with suppress(PermissionError):  # Windows cannot delete an open file; the next call tries again.
                    found[step].unlink()
