"""A net as a player, through the built-in engine."""

from collections.abc import Mapping

import chess

from chesseval.errors import EngineError
from chesseval.inference.quantised import Quantised
from chesseval.play.engine import DEFAULT_HASH_MB
from chesseval.play.engine.searcher import Searcher, time_budget
from chesseval.play.player import Choice, Limit


class NetPlayer:
    def __init__(self, name: str, net: Quantised, options: Mapping[str, str]) -> None:
        hash_mb = DEFAULT_HASH_MB
        for key, value in options.items():
            if key.lower() == "hash" and value.isdigit():
                hash_mb = int(value)
            elif (key.lower(), value) != ("threads", "1"):
                raise EngineError(f"{name}: the built-in engine takes only Hash and Threads=1, not {key}={value}")
        self.name = name
        self.searcher = Searcher(net, hash_mb)

    def new_game(self, limit: Limit) -> None:
        if limit.timed:
            self.searcher.warm_up()
        self.searcher.new_game()

    def choose(self, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float]) -> Choice:
        seconds = (limit.movetime, limit.movetime) if limit.movetime else None
        if clocks:
            seconds = time_budget(clocks[board.turn], limit.increment, None)
        report = self.searcher.search(board, limit.nodes, limit.depth, seconds)
        return Choice(board.parse_uci(report.line[0]), report.cp, report.depth)

    def close(self) -> None:
        pass
