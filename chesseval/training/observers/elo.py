"""A match against `elo.opponent` at each numbered checkpoint."""

import logging
from dataclasses import replace

from chesseval.play.match import Entrant, play_match
from chesseval.play.pool import PlayerPool
from chesseval.play.reports import elo_in_words
from chesseval.runtime.signals import stop_is_requested
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.observers.checkpoints import is_numbered
from chesseval.training.opponent import open_opponent
from chesseval.training.output import RunOutput

log = logging.getLogger(__name__)


class Elo(Observer):
    def __init__(self, output: RunOutput) -> None:
        super().__init__(output)
        if output.config.elo.opponent:
            self._opponent, self._settings = output.cleanup.enter_context(open_opponent(output.config))

    @staticmethod
    def due(moment: Moment) -> bool:
        return bool(moment.stage.config.elo.opponent) and is_numbered(moment)

    @staticmethod
    def holds_up(moment: Moment) -> bool:
        return True  # The games need all the cores.

    def run(self, snapshot: Snapshot) -> None:
        step, limit, name = snapshot.state.step, self._opponent.limit, self._opponent.pool.name
        settings = replace(self._settings, workers=snapshot.stage.world.threads)
        with PlayerPool(f"step {step}", {}, limit.timeout, snapshot.net.integer_net) as pool:
            report = play_match(Entrant(pool, limit), self._opponent, settings, stop_is_requested)
        elo, low, high = report["elo"], report["elo_low"], report["elo_high"]
        if elo is None:
            log.warning("step %s: no rating against %s, since forfeits decide it", step, name)
        elif not stop_is_requested():
            self.output.monitor.scalars(step, {"elo": elo, "low": low, "high": high}, "elo/")
            log.info("step %s: %s against %s", step, elo_in_words(elo, low, high), name)
