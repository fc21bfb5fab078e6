"""Where `tune` and `improve` let their nets play: in the user's engine, or else in the built-in one."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chesseval.config.model import ModelConfig
from chesseval.errors import EngineError
from chesseval.model.architecture import Architecture
from chesseval.play.contest import Contestant, GameSettings, play_contest
from chesseval.play.match import MatchSettings
from chesseval.play.player import Limit
from chesseval.play.probing import can_load
from chesseval.play.reports import in_words
from chesseval.play.uci_player import UciPlayer
from chesseval.workflows.runs import Stopped


@dataclass(frozen=True)
class Arena:
    program: str | None  # a UCI engine; None: the built-in one
    net_option: str
    options: dict[str, str]
    limit: Limit
    games: GameSettings

    def player(self, net: str | Path | None) -> Contestant:
        """A net of None stands for a UCI engine's own evaluation."""
        net_option = {self.net_option: str(net)} if self.program and net else {}
        return Contestant(self.program or str(net), self.limit, self.options | net_option)

    def takes(self, model: ModelConfig) -> bool:
        return not self.program or can_load(self.program, self.options, self.net_option, Architecture.of(model))

    def digest(self) -> str | None:
        """Tell the UCI engine from another build of the same name."""
        if not self.program:
            return None
        with self.player(None).entered(self.games.trust_code) as entrant:
            return entrant.pool.identity

    def check(self) -> None:
        """Find now what would otherwise fail only at the first match."""
        self.games.for_matches(2, 0)
        if self.program:
            with closing(UciPlayer(self.program, self.options, self.limit.timeout)) as player:
                player.require_option(self.net_option)


def play_gauntlet(
    players: Sequence[Contestant], opponent: Contestant, settings: MatchSettings, state: Path
) -> list[dict[str, Any]]:
    """Return each player's report against the opponent. All have a rating."""
    places = [(place, len(players)) for place in range(len(players))]
    reports, stopped = play_contest([*players, opponent], places, settings, state)
    if stopped:
        raise Stopped
    for report in (report for report in reports if report["elo"] is None):
        advice = f"mend the engine or lengthen its limit, remove {state}, and run the command again"
        raise EngineError(f"{in_words(report)}; {advice}")
    return reports
