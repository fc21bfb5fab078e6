"""The training loop."""

import logging
import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tqdm import tqdm

from chesseval.backends.base import State, Step
from chesseval.config.optim import ScheduleConfig
from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.data.stream import Place
from chesseval.errors import TrainingError
from chesseval.model.loss import ResultWeights, Totals
from chesseval.model.tensors import Weights
from chesseval.optim.average import AVERAGE_EVERY, averaged
from chesseval.optim.schedule import Record, decay_start, is_settling, lr_factor
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.signals import stop_requests
from chesseval.training.background import Background
from chesseval.training.centring import has_travelled
from chesseval.training.dashboard.monitor import is_point
from chesseval.training.reporter import Moment
from chesseval.training.start import Run, Stages

log = logging.getLogger(__name__)

LEAST_SETTLING_STEPS, MOST_SETTLING_STEPS = 100, 2000
_SETTLING = ScheduleConfig("linear", warmup=0.1)


@contextmanager
def _device_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        keys = "train.batch_size, data.device_share, data.shuffle_rows or model.hidden"
        cause = ". ".join(str(error).split(". ")[1:3])
        raise TrainingError(f"the GPU is out of memory ({cause}); lower {keys}. Any checkpoint is kept") from None


def train(config: Config) -> dict[str, Any] | None:
    """Run to the end, or until Ctrl-C or SIGTERM. Returns the summary on rank 0."""
    with _device_memory(), ExitStack() as cleanup:
        cleanup.enter_context(torch.random.fork_rng(devices=[]))  # steps seed it, and the caller may be using it
        stages = Stages(config, cleanup)
        run, world, stop = stages.first(), stages.world, cleanup.enter_context(stop_requests())
        background, seconds = cleanup.enter_context(closing(Background(world.device))), Counter[str]()
        try:
            while True:
                loop = _Loop(run, stop, background)
                ending = loop.run()
                if ending == "stopped early" and run.final and not run.progress.settling_steps:
                    ending = loop.settle_from_best()
                seconds.update(loop.seconds())
                if run.final or ending == "interrupted":
                    break
                state = run.backend.state()
                del run, loop  # their memory is needed
                run = stages.next(state)
                del state
            if not run.reporter:
                return None
            if ending == "interrupted":
                log.warning("interrupted at step %s; continue with resume=%s", run.progress.step, config.run_dir)
            facts = {"backend": run.backend.name, "device": world.device.type, "threads": world.threads}
            facts |= {"ranks": world.size, "ending": ending, "run_dir": config.run_dir}
            facts["time_shares"] = {phase: spent / seconds.total() for phase, spent in seconds.items() if spent}
            return run.reporter.finish(run.progress, loop.weights(), facts)
        except OSError as error:
            advice = f"the last checkpoint is kept; continue with resume={config.run_dir}"
            raise TrainingError(f"{error.filename or config.run_dir}: {error.strerror or error}; {advice}") from None


class _Loop:
    """One stage."""

    def __init__(self, run: Run, stop: threading.Event, background: Background) -> None:
        self._run, self._stop, self._world, self._background = run, stop, run.world, background
        self._unwritten: deque[tuple[int, Callable[[], Totals], dict[str, float]]] = deque()
        # The steps wait for a validation that steers them, for a match, and for users' classes, which they share.
        config = run.config
        steered = config.train.early_stopping or config.schedule.kind == "plateau"
        self._in_step = bool(steered or config.elo.opponent or config.model.custom_class or config.loss._target_)
        self._result_weights = ResultWeights(run.dataset.sources, run.world.device)
        self._logged = run.progress.positions, time.perf_counter()
        self._tick, self._seconds = time.perf_counter(), defaultdict[str, float](float)

    def run(self) -> str:
        """Returns how the run ended: finished, stopped early or interrupted."""
        run, config, progress = self._run, self._run.config, self._run.progress
        if ending := self._ending():
            self._hand_over(None, wait=True, validate=True, save=True, counts=False)
            return ending

        hidden = not (self._world.leads and config.train.progress_bar)
        bar = progress_bar("step", hidden=hidden, total=run.total, initial=progress.step)
        with closing(iter(run.dataset)) as batches, bar:
            self._clock("reporting")
            for batch in batches:
                self._clock("loading")
                step, before = self._next_step(batch), self._weights_to_compare()
                self._clock("reporting")
                run.backend.step(batch, step)
                self._clock("step")
                self._count_step(step)
                bar.update()
                ending = self._report(step, bar, before)
                self._clock("reporting")
                if ending:
                    break
        return str(ending)

    def settle_from_best(self) -> str:
        """After an early stop, take a few more steps from the best weights, with a falling rate and a settling head."""
        run, config, progress, world = self._run, self._run.config, self._run.progress, self._world
        best = world.from_leader(lambda: run.reporter and run.reporter.best_weights())
        if not best or not has_travelled(config, progress.step):
            return "stopped early"
        steps = min(max(progress.stage_step // 10, LEAST_SETTLING_STEPS), MOST_SETTLING_STEPS)
        backend, place = run.new_backend(run.backend.state()._replace(weights=best, optimiser=None)), self._place()
        run.dataset.load_state_dict({"place": place})
        with closing(iter(run.dataset)) as batches:
            for number, batch in zip(range(steps), batches, strict=False):
                step = self._next_step(batch)
                rate = step.lr * lr_factor(_SETTLING, number, steps, 0) / 2
                backend.step(batch, step._replace(lr=rate, settling=True, number=progress.step + number))
                if number % config.train.log_every == 0 and world.anyone(self._stop.is_set()):
                    return "interrupted"
        run.dataset.load_state_dict({"place": place})
        progress.settling_steps = steps
        world.on_leader(
            lambda: run.reporter.choose_settled(progress, backend.weights(), best) if run.reporter else None
        )
        self._hand_over(None, wait=True, validate=True, save=True, counts=False)
        return "stopped early"

    def _result_weight(self, stage_step: int) -> float:
        return self._run.config.loss.result_weight_at(stage_step / max(self._run.steps - 1, 1))

    def _next_step(self, batch: Batch) -> Step:
        config, progress, steps = self._run.config, self._run.progress, self._run.steps
        number, source = progress.stage_step, None if batch.source is None else batch.source[:, None]
        return Step(
            lr=config.optim.lr * lr_factor(config.schedule, number, steps, progress.record.drops, progress.warm),
            result_weight=self._result_weights.of(source, self._result_weight(number)),
            settling=is_settling(config.schedule, number, steps),
            number=progress.step,
        )

    def _is_point(self, step: int) -> bool:
        return self._run.config.train.dashboard and is_point(step, self._run.total)

    def _weights_to_compare(self) -> Weights | None:
        """If the dashboard is to look at the net after the coming step."""
        run, train, step = self._run, self._run.config.train, self._run.progress.step + 1
        due = self._is_point(step) or (train.dashboard and step % train.val_every == 0)
        return run.backend.weights() if due and run.reporter and run.reporter.dashboard.wants_look(step) else None

    def _count_step(self, step: Step) -> None:
        config, progress = self._run.config, self._run.progress
        progress.step += 1
        progress.positions += config.train.batch_size
        progress.warm |= progress.stage_step >= config.schedule.warmup * self._run.steps
        progress.mover_bonus, progress.settled, progress.settling_steps = None, None, 0  # of the weights before
        if config.optim.average and progress.step % AVERAGE_EVERY == 0:
            weights, layers = self._run.backend.weights(), self._run.architecture.trained_layers
            settled = {name: weights[name] for name, layer in layers.items() if step.settling and layer.rounded}
            progress.average = averaged(progress.average, weights, config.optim.average, progress.step) | settled

    def _report(self, step: Step, bar: tqdm, before: Weights | None) -> str | None:
        """Log, validate and save, as each falls due. Returns how the run ends, if it does."""
        config, progress, steps = self._run.config, self._run.progress, self._run.steps
        last = progress.stage_step == steps
        stable = config.schedule.kind == "wsd" and progress.stage_step == decay_start(config.schedule, steps)
        due = config.train.due(progress.step, last)
        # Ranks must agree to stop, and ask each other only when they talk anyway.
        interrupted = ("log" in due or self._world.size == 1) and self._world.anyone(self._stop.is_set())
        if not (interrupted or due or stable or self._is_point(progress.step)):
            return None
        validate, numbered = "val" in due, "checkpoint" in due
        self._log(bar, step, at_once=interrupted or validate or numbered or stable or self._world.device.type != "cuda")
        if self._world.size == 1 and not self._background.busy:
            self._background.wait()  # for its error
        if not validate and self._is_point(progress.step):
            self._glance(before)
            before = None
        if validate and self._in_step:  # it may end the run, and then there is more to save
            self._hand_over(before, wait=True, validate=True, save=False, last=last)
            validate, before = False, None
        ending = self._ending() or ("interrupted" if interrupted else None)
        is_first = "val" in due and not progress.is_saved  # so that best.pt never stands alone
        if validate or numbered or stable or ending or is_first:
            tasks = {"validate": validate, "numbered": numbered, "stable": stable, "last": last}
            tasks["save"] = numbered or stable or is_first or bool(ending)
            tasks["closing"] = bool(ending) and self._run.final
            self._hand_over(before, wait=self._in_step or bool(ending), **tasks)
        return ending

    def _ending(self) -> str | None:
        patience, progress = self._run.config.train.early_stopping, self._run.progress
        if progress.stage_step >= self._run.steps:
            return "finished"
        return "stopped early" if patience is not None and progress.record.since_best >= patience else None

    def _place(self) -> Place:
        return Place(*self._run.dataset.state_dict()["place"])

    def weights(self) -> Weights:
        """Those to validate and export."""
        return self._run.progress.settled or self._run.progress.average or self._run.backend.weights()

    def _clock(self, phase: str) -> None:
        """Charge the time since the last call to a phase."""
        before, self._tick = self._tick, time.perf_counter()
        self._seconds[phase] += self._tick - before
        self._run.progress.seconds += self._tick - before

    def seconds(self) -> dict[str, Any]:
        """`loading` is the wait for a batch. The loader's threads also slow the other phases, by sharing cores."""
        parts = self._run.backend.seconds
        return {**self._seconds, "step": self._seconds["step"] * (not parts), **parts}

    def _log(self, bar: tqdm, step: Step, at_once: bool) -> None:
        """Unless `at_once`, the losses are written at the next call, so that a GPU is not left idle for them."""
        run, progress, now = self._run, self._run.progress, time.perf_counter()
        (positions, then), self._logged = self._logged, (progress.positions, now)
        speed = (progress.positions - positions) / max(now - then, 1e-9)
        values = {
            "lr": step.lr,
            "positions_per_second": speed,
            "result_weight": self._result_weight(progress.stage_step - 1),
        }
        values |= {"stage": progress.stage + 1} if progress.stage or not run.final else {}
        self._unwritten.append((progress.step, run.backend.take_totals(), values | {"epoch": self._place().epoch}))
        while len(self._unwritten) > (not at_once):
            number, arrived, values = self._unwritten.popleft()
            if not math.isfinite((totals := arrived()).loss):
                raise TrainingError(f"the loss is not finite at step {number}; the last checkpoint is kept")
            if run.reporter:
                run.reporter.dashboard.scalars(number, totals.means() | values, "train/")
                best = f", best val {progress.record.best:.6f}" if math.isfinite(progress.record.best) else ""
                bar.set_postfix_str(f"{speed:,.0f} pos/s, loss {totals.means()['loss'] or 0:.6f}{best}", refresh=False)

    def _glance(self, before: Weights | None) -> None:
        """The other ranks need not know."""
        run, reporter = self._run, self._run.reporter
        if reporter and run.backend.score and not (before or run.progress.average):
            scored = reporter.sample_scores(run.backend.score)
            self._background.start(partial(reporter.glance, replace(run.progress), scored))
        elif reporter:
            self._start_report(before, self._in_step, validate=False, save=False, last=False, glance=True)

    def _start_report(self, before: Weights | None, wait: bool, **tasks: bool) -> Record:
        """On rank 0. Unless it must `wait`, the steps go on meanwhile."""
        run, progress = self._run, self._run.progress
        assert run.reporter
        self._background.wait()
        state = run.backend.state() if tasks["save"] or before else State(run.backend.weights())
        # A copy shares the record, which only the reporter changes.
        moment = Moment(progress if wait else replace(progress), state, before=before, **tasks)
        if wait:
            run.reporter.report(moment, self._stop)
        else:
            self._background.start(partial(run.reporter.report, moment, self._stop))
        return progress.record

    def _hand_over(self, before: Weights | None, wait: bool, **tasks: bool) -> None:
        """Have rank 0 validate and save, as `Moment` has it."""
        progress = self._run.progress
        progress.places = self._world.gather(self._place())
        progress.is_saved |= tasks["save"]
        progress.record = self._world.from_leader(lambda: self._start_report(before, wait, **tasks))
