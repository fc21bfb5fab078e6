"""A net as a player, through the built-in engine."""

from collections.abc import Mapping

import chess

from chesseval.errors import EngineError
from chesseval.inference.quantised import Quantised
from chesseval.play.engine.clock import Budget, SearchTimer, tightest, time_budget
from chesseval.play.engine.options import EngineOptions
from chesseval.play.engine.searcher import Searcher, Task
from chesseval.play.player import Choice, Limit


class NetPlayer:
    def __init__(self, name: str, net: Quantised, options: Mapping[str, str]) -> None:
        chosen = EngineOptions()
        try:
            for key, value in options.items():
                chosen = chosen.with_option(key, value)
        except EngineError as error:
            raise EngineError(f"{name}: {error}") from None
        self.name = name
        self.searcher = Searcher(net, chosen)
        self.searcher.warm_up()

    def new_game(self, limit: Limit) -> None:
        self.searcher.new_game()

    def choose(self, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float]) -> Choice:
        budgets = [Budget(limit.movetime, limit.movetime)] if limit.movetime else []
        if clocks:
            overhead = self.searcher.options.overhead_ms / 1000
            budgets.append(time_budget(clocks[board.turn], limit.increment, None, overhead))
        timer = SearchTimer(tightest(budgets))
        timer.start()
        report = self.searcher.search(board, Task(limit.nodes, limit.soft_nodes, limit.depth), timer)
        best = report.lines[0]
        return Choice(board.parse_uci(best.moves[0]), best.cp, report.depth, report.nodes, report.seconds)

    def close(self) -> None:
        pass
