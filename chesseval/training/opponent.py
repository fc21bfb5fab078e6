"""The net or engine that `elo.opponent` names."""

from collections.abc import Iterator
from contextlib import contextmanager

from chesseval.config.run import Config
from chesseval.play.match import Entrant, MatchSettings
from chesseval.play.openings import Openings
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool


@contextmanager
def open_opponent(config: Config) -> Iterator[tuple[Entrant, MatchSettings]]:
    limit = Limit(nodes=config.elo.nodes)
    settings = MatchSettings(config.elo.games, Openings.for_matches(config.elo.book, None, config.seed), workers=1)
    with PlayerPool(str(config.elo.opponent), {}, limit.timeout, trust_code=config.trust_code) as pool:
        yield Entrant(pool, limit), settings
