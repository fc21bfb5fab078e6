"""When the dashboard measures what, and where it goes.

At 20 points of a run, it scores a few validation rows. Weight statistics cost a copy of the weights, and pictures cost
seconds, so those two come only as often as the run can afford.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.positions import Positions
from chesseval.config.run import Config, LossConfig
from chesseval.inference.scorer import Scorer
from chesseval.model.tensors import Layer
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import ThreadPool
from chesseval.runtime.worker_process import WorkerError, WorkerProcess
from chesseval.training.dashboard import panels
from chesseval.training.dashboard.events import SIDE_BY_SIDE, Events
from chesseval.training.dashboard.history import History
from chesseval.training.dashboard.plot_workers import FIGURES, plot_workers
from chesseval.training.run_folder import RunFolder

log = logging.getLogger(__name__)

POINTS = 20
ROWS = 8192
SHARE = 0.01  # of the run's time, for the weight statistics; and as much again for the pictures
MAX_SETS = 100  # of each in a run: a week of pictures at every validation would take gigabytes
SMALL_NET = 1_000_000  # weights; such a net gets its statistics at every point
SHOWN_LOSSES = ("cp_loss", "result_loss")
_CHARTS = {  # by picture and title: the start of the lines' tags, and whether the scale is logarithmic
    "curves_of_the_scores": {"mean error, cp": ("cp_error/", False), "piece values, cp": ("piece_values/", False)},
    "curves_of_the_units": {"shares of the first layer's units": ("neurons/", False)},
    "curves_of_the_steps": {"gradient norms": ("gradient_norm/", True), "update norms": ("update_norm/", True)},
}


def is_point(step: int, steps: int, points: int = POINTS) -> bool:
    return steps > 0 and step * points // steps > (step - 1) * points // steps


class Scored(NamedTuple):
    """A few validation rows, with the net's scores."""

    rows: Positions
    predicted: Array
    fixed: Array  # the scores of `panels.POSITIONS`

    @classmethod
    def by(cls, score: Callable[[Array], Array], rows: Positions) -> "Scored":
        fixed = from_fens(list(panels.POSITIONS.values())).boards
        return cls(rows, *np.split(score(np.concatenate([rows.boards, fixed])), [len(rows)]))


class _Budget:
    def __init__(self, guess: float, step: int, steps: int) -> None:
        """`guess` is the task's cost in seconds, until it has been measured."""
        self.seconds = 0.0
        self._cost = guess
        self._started = time.perf_counter()
        self._step, self._steps = step, steps

    def allows(self, step: int) -> bool:
        """Say whether the task can be afforded now. It always runs halfway, so that its curves have two points."""
        affordable = self.seconds + self._cost <= SHARE * (time.perf_counter() - self._started)
        return (affordable and step >= self._step + self._steps / MAX_SETS) or is_point(step, self._steps, 2)

    @contextmanager
    def spent(self, step: int) -> Iterator[None]:
        self._step, started = step, time.perf_counter()
        yield
        self._cost = time.perf_counter() - started
        self.seconds += self._cost


class Monitor:
    def __init__(self, folder: RunFolder, config: Config, step: int, steps: int, weights: int) -> None:
        """The run goes from `step` to `steps`, over all its stages, and its net has so many `weights`."""
        self._folder, self._steps, self._small = folder, steps, weights <= SMALL_NET
        self.history = History(RunFolder.holding(config.resume)[0].history if config.resume else None, step)
        self.events = Events(folder.path, config, step, max(min(steps / POINTS, config.train.val_every), 1))
        self.events.text(step + 1 if step else 0, "config", folder.config.read_text(encoding="utf-8"))
        self._statistics, self._pictures = _Budget(weights / 1e7, step, steps), _Budget(2, step, steps)
        self._drawer, self._drawing = ThreadPoolExecutor(1), Future[None]()
        self._drawing.set_result(None)
        self._plot_workers = plot_workers() if config.train.dashboard else []
        self._is_drawing = bool(self._plot_workers)

    @property
    def seconds(self) -> float:
        return self._statistics.seconds + self._pictures.seconds

    def scalars(self, step: int, values: Mapping[str, float | None], prefix: str = "") -> None:
        known = {prefix + tag: value for tag, value in values.items() if value is not None}
        self.events.scalars(step, known)
        self.history.add(step, known)

    def wants_statistics(self, step: int) -> bool:
        return (self._small and is_point(step, self._steps)) or self._statistics.allows(step)

    def score_statistics(self, step: int, scored: Scored) -> None:
        self.scalars(step, panels.from_scores(*scored))

    def weight_statistics(
        self, step: int, net: Scorer, layers: Mapping[str, Layer], scored: Scored, loss: LossConfig
    ) -> None:
        with self._statistics.spent(step):
            self.scalars(step, panels.from_weights(net, layers, scored.rows, scored.predicted, loss))
            for name, values in panels.weight_samples(net.weights).items():
                self.events.histogram(step, f"weights/{name}", values)

    def _charts(self) -> dict[str, dict[str, Any]]:
        """Return the lines of each chart of each picture that has any."""
        curves = self.history.curves()
        pictures: dict[str, dict[str, Any]] = {"curves": {}}
        for loss in SHOWN_LOSSES:  # The first losses are left out, since they would flatten all that follows.
            lines = {name: curves.get(f"{part}/{loss}", []) for part, name in SIDE_BY_SIDE.items()}
            lines = {name: [x for x in curve if x[0] * POINTS >= self._steps] for name, curve in lines.items()}
            pictures["curves"][loss] = {name: curve for name, curve in lines.items() if curve}, False
        for picture, charts in _CHARTS.items():
            for title, (start, logarithmic) in charts.items():
                lines = {tag.removeprefix(start): curve for tag, curve in curves.items() if tag.startswith(start)}
                pictures.setdefault(picture, {})[title] = lines, logarithmic
        filled = {tag: {title: x for title, x in charts.items() if x[0]} for tag, charts in pictures.items()}
        return {tag: charts for tag, charts in filled.items() if charts}

    def _draw(self, step: int, scored: Scored | None, scale: float, borders: list[int]) -> None:
        with self._pictures.spent(step):
            pictures = panels.pictures(scored.rows, scored.predicted, scale) if scored else {}
            if scored:
                lines = (f"{fen}   {label}, {score}" for fen, label, score in pictures["fit/worst_positions"][1])
                self.events.text(step, "worst_positions", "\n".join(lines))
            pictures |= {tag: ("charts", charts, borders) for tag, charts in self._charts().items()}
            waiting, workers = list(pictures.items()), self._plot_workers
            ThreadPool(len(workers)).run(lambda n, at: self._draw_picture(workers[at], step, *waiting[n]), len(waiting))

    def _draw_picture(self, worker: WorkerProcess, step: int, tag: str, call: tuple[Any, ...]) -> None:
        try:
            png = worker.call(f"{FIGURES}:{call[0]}", *call[1:]) if self._is_drawing else None
        except WorkerError as error:
            if self._is_drawing:
                self._is_drawing = False
                log.warning("the process that draws the dashboard's pictures %s; the run goes on", error)
        except Exception as error:
            log.warning("the picture %s could not be drawn: %s", tag, error)
        else:
            if png:
                self.events.picture(step, tag, png)

    def draw(self, step: int, scored: Scored | None, scale: float, borders: list[int], last: bool) -> None:
        """Start on the pictures, if they are due."""
        if last or (self._drawing.done() and self._pictures.allows(step)):
            if self._drawing.done():
                self._drawing.result()  # This raises the error of the last set, if it had one.
            self._drawing = self._drawer.submit(self._draw, step, scored, scale, borders)

    def save(self) -> None:
        self.history.save(self._folder.history)

    def finish(self, step: int) -> None:
        self._drawing.result()
        self.save()
        self.events.finish(step)

    def close(self) -> None:
        self._is_drawing = False
        self._drawer.shutdown(cancel_futures=True)
        for worker in self._plot_workers:
            worker.close()
        self.events.close()
