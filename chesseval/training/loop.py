"""The training loop."""

import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any

import torch
from tqdm import tqdm

from chesseval.backends.base import Step
from chesseval.config.run import Config
from chesseval.data.stream import Place
from chesseval.errors import TrainingError
from chesseval.model.tensors import Weights
from chesseval.optim.average import AVERAGE_EVERY, averaged
from chesseval.optim.schedule import is_settling, lr_factor
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.signals import stop_requests
from chesseval.training.start import Run, start

log = logging.getLogger(__name__)


def train(config: Config) -> dict[str, Any] | None:
    """Run to the end, or until Ctrl-C or SIGTERM. Returns the summary on rank 0."""
    with ExitStack() as cleanup:
        cleanup.enter_context(torch.random.fork_rng(devices=[]))  # steps seed it, and the caller may be using it
        run = start(config, cleanup)
        world, loop = run.world, _Loop(run, cleanup.enter_context(stop_requests()))
        try:
            ending = loop.run()
            if not run.reporter:
                return None
            if ending == "interrupted":
                log.warning("interrupted at step %s; continue with resume=%s", run.progress.step, config.run_dir)
            facts = {"backend": run.backend.name, "device": world.device.type, "threads": world.threads}
            facts |= {"ranks": world.size, "ending": ending, "run_dir": config.run_dir}
            return run.reporter.finish(loop.weights(), facts | {"time_shares": loop.time_shares()})
        except OSError as error:
            advice = f"the last checkpoint is kept; continue with resume={config.run_dir}"
            raise TrainingError(f"{error.filename or config.run_dir}: {error.strerror or error}; {advice}") from None


class _Loop:
    def __init__(self, run: Run, stop: threading.Event) -> None:
        self._run, self._stop, self._world = run, stop, run.world
        self._logged = run.progress.positions, time.monotonic()
        self._tick, self._seconds = time.perf_counter(), defaultdict[str, float](float)

    def run(self) -> str:
        """Returns how the run ended: finished, stopped early or interrupted."""
        run, config, progress = self._run, self._run.config, self._run.progress
        if ending := self._ending():
            self._validate(last=True, counts=False)
            self._save(numbered=False)
            return ending

        hidden = not (self._world.leads and config.train.progress_bar)
        bar = progress_bar("step", hidden=hidden, total=run.steps, initial=progress.step)
        with closing(iter(run.dataset)) as batches, bar:
            self._clock("reporting")
            for batch in batches:
                self._clock("loading")
                step = self._next_step()
                run.backend.step(batch, step)
                self._clock("step")
                self._count_step(step)
                bar.update()
                ending = self._report(step, bar)
                self._clock("reporting")
                if ending:
                    break
        return str(ending)

    def _next_step(self) -> Step:
        config, number, steps = self._run.config, self._run.progress.step, self._run.steps
        return Step(
            lr=config.optim.lr * lr_factor(config.schedule, number, steps, self._run.progress.record.drops),
            result_weight=config.loss.result_weight_at(number / max(steps - 1, 1)),
            settling=is_settling(config.schedule, number, steps),
            number=number,
        )

    def _count_step(self, step: Step) -> None:
        config, progress = self._run.config, self._run.progress
        progress.step += 1
        progress.positions += config.train.batch_size
        progress.mover_bonus = None  # of an earlier end
        if config.optim.average and progress.step % AVERAGE_EVERY == 0:
            weights, layers = self._run.backend.weights(), self._run.architecture.trained_layers
            settled = {name: weights[name] for name, layer in layers.items() if step.settling and layer.rounded}
            progress.average = averaged(progress.average, weights, config.optim.average, progress.step) | settled

    def _report(self, step: Step, bar: tqdm) -> str | None:
        """Log, validate and save, as each falls due. Returns how the run ends, if it does."""
        last = self._run.progress.step == self._run.steps
        due = self._run.config.train.due(self._run.progress.step, last)
        # Ranks must agree to stop, and ask each other only when they talk anyway.
        interrupted = ("log" in due or self._world.size == 1) and self._world.anyone(self._stop.is_set())
        if interrupted or due:
            self._log(bar, step)
        if "val" in due:
            self._validate(last, counts=True)
        ending = self._ending() or ("interrupted" if interrupted else None)
        if ending or "checkpoint" in due:
            self._save(numbered="checkpoint" in due)
        return ending

    def _ending(self) -> str | None:
        patience, progress = self._run.config.train.early_stopping, self._run.progress
        if progress.step >= self._run.steps:
            return "finished"
        return "stopped early" if patience is not None and progress.record.since_best >= patience else None

    def _place(self) -> Place:
        return Place(*self._run.dataset.state_dict()["place"])

    def weights(self) -> Weights:
        """Those to validate and export."""
        return self._run.progress.average or self._run.backend.weights()

    def _clock(self, phase: str) -> None:
        """Charge the time since the last call to a phase."""
        before, self._tick = self._tick, time.perf_counter()
        self._seconds[phase] += self._tick - before
        self._run.progress.seconds += self._tick - before

    def time_shares(self) -> dict[str, float]:
        """`loading` is the wait for a batch. The loader's threads also slow the other phases, by sharing cores."""
        parts = self._run.backend.seconds
        seconds = {**self._seconds, "step": self._seconds["step"] * (not parts), **parts}
        return {phase: spent / sum(seconds.values()) for phase, spent in seconds.items() if spent}

    def _log(self, bar: tqdm, step: Step) -> None:
        run, progress, now = self._run, self._run.progress, time.monotonic()
        totals = run.backend.take_totals()
        if not math.isfinite(totals.loss):
            raise TrainingError(f"the loss is not finite at step {progress.step}; the last checkpoint is kept")
        (positions, then), self._logged = self._logged, (progress.positions, now)
        speed = (progress.positions - positions) / max(now - then, 1e-9)
        if run.reporter:
            values = totals.means() | {
                "lr": step.lr,
                "positions_per_second": speed,
                "result_weight": step.result_weight,
            }
            run.reporter.dashboard.scalars(progress.step, values | {"epoch": self._place().epoch}, "train/")
            best = f", best val {progress.record.best:.6f}" if math.isfinite(progress.record.best) else ""
            bar.set_postfix_str(f"{speed:,.0f} pos/s, loss {values['loss'] or 0:.6f}{best}", refresh=False)

    def _validate(self, last: bool, counts: bool) -> None:
        run, progress = self._run, self._run.progress

        def validate() -> Any:
            assert run.reporter
            run.reporter.validate(self.weights(), run.backend.custom_loss, last, counts)
            return progress.record

        progress.record = self._world.from_leader(validate)

    def _save(self, numbered: bool) -> None:
        run = self._run
        run.progress.places = self._world.gather(self._place())
        reporter = run.reporter
        self._world.from_leader(lambda: reporter.save(run.backend.state(), numbered, self._stop) if reporter else None)
