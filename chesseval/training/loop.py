"""The training loop."""

import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any

from tqdm import tqdm

from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.errors import TrainingError
from chesseval.features.table import FeatureSet
from chesseval.progress_bar import progress_bar
from chesseval.signals import stop_requests
from chesseval.training.progress import AVERAGE_EVERY
from chesseval.training.schedule import lr_factor
from chesseval.training.start import Run, start
from chesseval.training.world import World

log = logging.getLogger(__name__)


def train(config: Config, features: FeatureSet | None = None) -> dict[str, Any] | None:
    """Run to the end, or until Ctrl-C or SIGTERM. Returns the summary on rank 0.

    `features` is a custom feature set, for a config whose `model.features` describes one.
    """
    world = World.from_environment()
    with ExitStack() as cleanup:
        run = start(config, features, world, cleanup)
        with stop_requests() as stop:
            loop = _Loop(run, stop)
            ending = loop.run()
            if not run.reporter:
                return None
            facts = {"backend": run.backend.name, "device": run.setup.device.type, "threads": run.setup.threads}
            facts |= {
                "ranks": world.size,
                "ending": ending,
                "run_dir": config.run_dir,
                "time_shares": loop.time_shares(),
            }
            if ending == "interrupted":
                log.warning("interrupted at step %s; continue with resume=%s", run.progress.step, config.run_dir)
            return run.reporter.finish(run.progress.average or run.backend.weights(), facts)


class _Loop:
    def __init__(self, run: Run, stop: threading.Event) -> None:
        self._run, self._stop, self._world = run, stop, run.setup.world
        self._place = run.progress.places[self._world.rank]
        self._logged = run.progress.positions, time.monotonic()
        self._tick, self._seconds = time.perf_counter(), defaultdict[str, float](float)

    def run(self) -> str:
        """Returns how the run ended: finished, stopped early or interrupted."""
        run, config, progress, every = self._run, self._run.config, self._run.progress, self._run.config.train
        ending = "finished" if progress.step >= run.steps else "stopped early" if self._out_of_patience() else None
        if ending:
            self._validate(last=True, counts=False)
            self._save(numbered=False)
            return ending

        hidden = not (self._world.leads and every.progress_bar)
        bar = progress_bar("step", hidden=hidden, total=run.steps, initial=progress.step)
        with closing(run.stream.endless(self._place)) as batches, bar:
            while not ending:
                self._clock("reporting")
                rows, self._place = next(batches)
                self._clock("loading")
                lr = config.optim.lr * lr_factor(config.schedule, progress.step, run.steps, progress.record.drops)
                result_weight = config.loss.result_weight_at(progress.step / max(run.steps - 1, 1))
                run.backend.step(Batch.of(rows), lr, result_weight)
                self._clock("step")
                progress.step += 1
                progress.positions += every.batch_size
                if config.optim.average and progress.step % AVERAGE_EVERY == 0:
                    progress.add_to_average(run.backend.weights(), config.optim.average)
                bar.update()

                last = progress.step == run.steps
                due = {
                    key: last or progress.step % getattr(every, f"{key}_every") == 0
                    for key in ("log", "val", "checkpoint")
                }
                # Ranks must agree to stop, and ask each other only when they talk anyway.
                if (due["log"] or self._world.size == 1) and self._world.anyone(self._stop.is_set()):
                    ending = "interrupted"
                if ending or any(due.values()):
                    self._log(bar, lr, result_weight)
                if due["val"]:
                    self._validate(last, counts=True)
                ending = "finished" if last else "stopped early" if self._out_of_patience() else ending
                if ending or due["checkpoint"]:
                    self._save(numbered=due["checkpoint"])
        self._clock("reporting")
        return ending

    def _clock(self, phase: str) -> None:
        """Charge the time since the last call to a phase."""
        before, self._tick = self._tick, time.perf_counter()
        self._seconds[phase] += self._tick - before
        self._run.progress.seconds += self._tick - before

    def time_shares(self) -> dict[str, float]:
        """`loading` is the wait for a batch. The loader's threads also slow the other phases, by sharing cores."""
        parts = self._run.backend.seconds
        seconds = {**self._seconds, "step": self._seconds["step"] * (not parts), **parts}
        return {phase: own / sum(seconds.values()) for phase, own in seconds.items() if own}

    def _out_of_patience(self) -> bool:
        patience = self._run.config.train.early_stopping
        return patience is not None and self._run.progress.record.since_best >= patience

    def _log(self, bar: tqdm, lr: float, result_weight: float) -> None:
        run, progress, now = self._run, self._run.progress, time.monotonic()
        totals = run.backend.take_totals()
        if not math.isfinite(totals.loss):
            raise TrainingError(f"the loss is not finite at step {progress.step}; the last checkpoint is kept")
        (positions, then), self._logged = self._logged, (progress.positions, now)
        speed = (progress.positions - positions) / max(now - then, 1e-9)
        if run.reporter:
            values = totals.means() | {"lr": lr, "positions_per_second": speed, "result_weight": result_weight}
            run.reporter.dashboard.scalars(progress.step, values | {"epoch": self._place.epoch}, "train/")
            best = f", best val {progress.record.best:.6f}" if math.isfinite(progress.record.best) else ""
            bar.set_postfix_str(f"{speed:,.0f} pos/s, loss {values['loss'] or 0:.6f}{best}", refresh=False)

    def _validate(self, last: bool, counts: bool) -> None:
        run, progress = self._run, self._run.progress

        def validate() -> Any:
            assert run.reporter
            run.reporter.validate(progress.average or run.backend.weights(), last, counts)
            return progress.record

        progress.record = self._world.from_leader(validate)

    def _save(self, numbered: bool) -> None:
        run = self._run
        run.progress.places = self._world.gather(self._place)
        self._world.from_leader(
            lambda: run.reporter.save(run.backend.state(), numbered, self._stop.is_set) if run.reporter else None
        )
