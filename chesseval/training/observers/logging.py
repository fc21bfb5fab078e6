"""The training losses, the speed and the progress bar."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta

from chesseval.backends.base import Backend
from chesseval.errors import TrainingError
from chesseval.model.loss import Totals
from chesseval.runtime.progress_bar import progress_bar
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.output import RunOutput

log = logging.getLogger(__name__)

REPORTS = 4


class Logging(Observer):
    def __init__(self, output: RunOutput) -> None:
        super().__init__(output)
        self._stages = len(output.config.stages)
        self._unwritten: deque[tuple[int, Callable[[], Totals], dict[str, float]]] = deque()

    def begin_stage(self, moment: Moment, backend: Backend) -> None:
        stage, state, train = moment.stage, moment.state, moment.stage.config.train
        name = f"stage {state.stage + 1} of {self._stages}: " if self._stages else ""
        last_step = state.stage_starts[-1] + stage.steps
        text = f"{name}steps {state.step:,} to {last_step:,}, of {train.batch_size:,} positions each"
        log.info("data: %s", stage.data)
        log.info("%s; %s backend on %s", text, backend.name, stage.world.device)
        if self._stages and not state.stage_step:
            self.output.monitor.events.text(state.step, "stages", text)
        bar = progress_bar("step", hidden=not train.progress_bar, total=stage.total_steps(state), initial=state.step)
        self._bar = self.output.cleanup.enter_context(bar)
        self._last_positions, self._last_time = state.positions, time.perf_counter()
        self._reported_step = state.step

    @staticmethod
    def due(moment: Moment) -> bool:
        return moment.every(moment.stage.config.train.log_every)

    def between_steps(self, moment: Moment, backend: Backend) -> None:
        """Losses are written late, since asking for the newest would leave the backend idle. A GPU runs far ahead."""
        self._bar.update(moment.state.step - self._bar.n)
        stage = moment.stage
        self.flush(moment, lag=stage.config.train.log_every if stage.world.device.type == "cuda" else 1)

    def capture(self, snapshot: Snapshot, backend: Backend) -> None:
        stage, state, now = snapshot.stage, snapshot.state, time.perf_counter()
        assert snapshot.taken
        values = {
            "lr": snapshot.taken.lr,
            "positions_per_second": (state.positions - self._last_positions) / max(now - self._last_time, 1e-9),
            "result_weight": stage.result_weight(state.stage_step - 1),
            "epoch": stage.loader.position.epoch,
        }
        if self._stages > 1:
            values["stage"] = state.stage + 1
        self._unwritten.append((state.step, backend.take_totals(), values))
        self._last_positions, self._last_time = state.positions, now

    def flush(self, moment: Moment, lag: int = 0) -> None:
        while self._unwritten and self._unwritten[0][0] <= moment.state.step - lag:
            step, arrived, values = self._unwritten.popleft()
            totals = arrived()
            if not math.isfinite(totals.loss):
                raise TrainingError(f"the loss is not finite at step {step}; the last checkpoint is kept")
            self.output.monitor.scalars(step, totals.means() | values, "train/")
            text = f"{values['positions_per_second']:,.0f} pos/s, loss {totals.means()['loss'] or 0:.6f}"
            if math.isfinite(moment.state.record.best):
                text += f", best val {moment.state.record.best:.6f}"
            self._bar.set_postfix_str(text, refresh=False)
            self._report(moment, step, totals.means()["loss"] or 0)

    def _report(self, moment: Moment, step: int, loss: float) -> None:
        """Leave a line after each quarter of the run, since the bar goes away."""
        state, total = moment.state, moment.stage.total_steps(moment.state)
        is_due = step * REPORTS // total > self._reported_step * REPORTS // total
        self._reported_step = step
        if is_due and moment.stage.config.train.progress_bar:
            spent = timedelta(seconds=round(state.seconds))
            log.info("step %s of %s, after %s: training loss %.6f", f"{step:,}", f"{total:,}", spent, loss)

    def end_stage(self) -> None:
        self._bar.close()
