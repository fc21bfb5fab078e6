"""A match against `elo.opponent` at each numbered checkpoint."""

import logging
import threading

from chesseval.play.match import Entrant, play_match
from chesseval.play.pool import PlayerPool
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.observers.checkpoints import is_numbered
from chesseval.training.opponent import open_opponent
from chesseval.training.output import RunOutput
from chesseval.training.plan import RunPlan

log = logging.getLogger(__name__)


class Elo(Observer):
    def __init__(self, plan: RunPlan, output: RunOutput, stop: threading.Event) -> None:
        super().__init__(plan, output, stop)
        if plan.config.elo.opponent:
            opened = open_opponent(plan.config, plan.world.threads)
            self._opponent, self._settings = output.cleanup.enter_context(opened)

    @staticmethod
    def due(moment: Moment) -> bool:
        return bool(moment.stage.config.elo.opponent) and is_numbered(moment)

    @staticmethod
    def holds_up(moment: Moment) -> bool:
        return True  # The games need all the cores.

    def run(self, snapshot: Snapshot) -> None:
        step, limit, name = snapshot.state.step, self._opponent.limit, self._opponent.pool.name
        with PlayerPool(f"step {step}", {}, limit.timeout, snapshot.net.integer_net) as pool:
            report = play_match(Entrant(pool, limit), self._opponent, self._settings, self.stop.is_set)
        elo, error = report["elo"], report["elo_error"]
        if elo is None:
            log.warning("step %s: no rating against %s, since forfeits decide it", step, name)
        elif not self.stop.is_set():
            self.output.monitor.scalars(step, {"elo": elo, "low": elo - error, "high": elo + error}, "elo/")
            log.info("step %s: Elo %+.0f +- %.0f against %s", step, elo, error, name)
