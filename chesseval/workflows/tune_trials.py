"""Training `tune`'s candidates, each in a run folder of its own, and guessing how long that will take."""

from pathlib import Path
from typing import Any, NamedTuple

from chesseval.config.checks import AUTO
from chesseval.config.model import ModelConfig
from chesseval.config.run import Config
from chesseval.runtime.progress_bar import quiet
from chesseval.training.auto_rules import PUBLISHED_BATCH, Workload, batch_size
from chesseval.workflows.runs import finished_run, net_of_run
from chesseval.workflows.tune_space import Keys, with_keys
from chesseval.workflows.tune_state import TuneState

LEAST_POSITIONS = 20_000
CHECKPOINT_STEPS = 50_000
BATCH_A_THREAD, LEAST_STEPS = 4096, 1200
_LENGTH_KEYS = ("train.positions", "train.steps", "train.epochs", "train.batch_size")
WORK_OF_A_PLY = 70
TEACHING_SHARE = 0.5  # of the work of training the teacher on a position


class Trial(NamedTuple):
    name: str
    keys: Keys  # what it changes in the user's config, apart from its start, length, batch and seed
    run_keys: Keys  # those
    net: str  # the engine's file, from the folder of `tune`
    loss: float | None
    positions: int
    seconds: float  # of its steps
    overhead: float  # the other seconds


def work_of(model: ModelConfig) -> float:
    """Return the rough cost of training on one position, to compare shapes before they have been timed."""
    return 300 + model.hidden * (1 + 0.6 * bool(model.dense) + 0.3 * bool(model.king_buckets) + 9 * bool(model.inputs))


class Trials:
    def __init__(self, config: Config, state: TuneState, own_length: int | None, threads: int) -> None:
        """No trial is longer than `own_length`, the positions of a length that the user has given."""
        self._config, self._state, self._own_length = config, state, own_length
        self._threads = threads
        self._done: list[Trial] = []
        self._teachers: dict[str, float] = {}  # the work of each, by its folder

    def folder(self, name: str) -> Path:
        return self._state.folder / "trials" / name

    def config(self, keys: Keys) -> Config:
        return with_keys(self._config, keys)

    def as_teacher(self, trial: Trial) -> str:
        self._teachers[path := str(self.folder(trial.name))] = work_of(self.config(trial.keys).model)
        return path

    def _work(self, keys: Keys, positions: float) -> float:
        config = self.config(keys)
        taught = min(positions, config.data.taught_rows or positions)
        each = work_of(config.model) + WORK_OF_A_PLY * config.data.teacher_plies
        return positions * each + taught * TEACHING_SHARE * self._teachers.get(config.data.teacher or "", 0)

    def affordable(self, seconds: float, candidates: list[Keys]) -> int:
        """Return the positions for each candidate, if all are to take so long. A like trial sets the pace."""
        alike = {key: value for key, value in candidates[0].items() if key.startswith(("model.", "data.teacher"))}
        timed = max(self._done, key=lambda x: (x.keys.items() >= alike.items(), -self._work(x.keys, 1), x.seconds))
        seconds = max(seconds - len(candidates) * timed.overhead, seconds / 2)
        budget = seconds * self._work(timed.keys, timed.positions) / max(timed.seconds, 1e-3)
        positions = float(timed.positions)
        for _ in range(4):  # The work is nearly proportional to the positions.
            work = sum(self._work(keys, positions) for keys in candidates)
            positions = max(positions * budget / work, LEAST_POSITIONS)
        return int(float(f"{positions:.2g}"))

    def _length(self, positions: int) -> Keys:
        if self._own_length is not None and self._own_length <= positions:
            return {}
        keys = {"train.positions": positions, "train.steps": None, "train.epochs": None}
        batch = min(BATCH_A_THREAD * self._threads, positions // LEAST_STEPS, PUBLISHED_BATCH)
        if self._config.train.batch_size == AUTO and batch > batch_size(Workload(1, 1, True), positions).value:
            return keys | {"train.batch_size": batch}  # It is time that counts here, and small batches idle threads.
        return keys

    def train(self, name: str, keys: Keys, positions: int, start: Trial | None, reseeded: int = 0) -> Trial:
        """Only numbers are taken from the stored state, so that a stranger's folder can name no class or program."""
        length = self._state.once(f"run length/{name}", lambda: self._length(positions))  # It depends on the clock.
        run_keys = {key: length[key] and int(length[key]) for key in _LENGTH_KEYS if key in length}
        run_keys |= {"seed": (self._config.seed + reseeded) % 2**63}
        run_keys |= {"init_from": str(self.folder(start.name)), "init_head": True} if start else {}
        found = self._state.once(f"trials/{name}", lambda: self._train(name, keys | run_keys))
        net = str(net_of_run(self.folder(name)).relative_to(self._state.folder))
        self._done.append(Trial(name, keys, run_keys, net, **found))
        return self._done[-1]

    def _train(self, name: str, keys: Keys) -> dict[str, Any]:
        config, started = self.config(keys), self._state.seconds
        lean = {"train.dashboard": False, "train.keep_checkpoints": 0, "train.checkpoint_every": CHECKPOINT_STEPS}
        if not config.is_steered:
            lean["train.val_every"] = CHECKPOINT_STEPS
        with quiet():
            summary = finished_run(with_keys(config, lean), self.folder(name))
        overhead = max(self._state.seconds - started - summary["seconds"], 0)
        counts = {key: summary[key] for key in ("positions", "seconds")}
        return {"loss": summary["val"]["loss"], "overhead": overhead, **counts}
