"""Equal time without a clock: each player gets the nodes that it searches in the given time.

All players search the same positions, in turns and several times over. Only the fastest of a position's times counts,
so that other work on the machine does not.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import chess
import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.errors import EngineError
from chesseval.play.match import Entrant
from chesseval.play.player import Limit

log = logging.getLogger(__name__)

POSITIONS, ROUNDS = 40, 4
PROBE_SECONDS = 0.01  # Each search takes about so long: far longer than a pipe, and seldom interrupted.
_FIRST_NODES, _FIRST_POSITIONS = 1000, 8


def _times(entrant: Entrant, boards: Sequence[chess.Board], nodes: int) -> list[float]:
    limit, times = Limit(nodes=nodes, timeout=entrant.limit.timeout), []
    with entrant.pool.borrow() as player:
        player.new_game(limit)
        for board in boards:
            started = time.perf_counter()
            try:
                player.choose(board, limit, {})
            except EngineError as error:
                raise EngineError(f"{entrant.pool.name} {error}, in `go nodes {nodes}` for --equal-time") from None
            times.append(time.perf_counter() - started)
    return times


def _probe_nodes(entrant: Entrant, boards: Sequence[chess.Board]) -> int:
    """Find a number of nodes that takes about `PROBE_SECONDS`. The first try is mostly overhead, so there are two."""
    nodes = _FIRST_NODES
    for _ in range(2):
        seconds = float(np.median(_times(entrant, boards[:_FIRST_POSITIONS], nodes)))
        nodes = max(round(nodes * PROBE_SECONDS / seconds), 1)
    return nodes


def measure_speeds(entrants: Sequence[Entrant]) -> list[float]:
    """Return each player's nodes a second."""
    from chesseval.inference.vectors import game_rows  # This imports polars, which other matches do without.

    boards = [chess.Board(fen) for fen in to_fens(game_rows(POSITIONS))]
    probes = [(entrant, boards, _probe_nodes(entrant, boards)) for entrant in entrants]
    fastest = np.min([[_times(*probe) for probe in probes] for _ in range(ROUNDS)], axis=0)
    return [nodes / float(times.mean()) for (_, _, nodes), times in zip(probes, fastest, strict=True)]


def _rounded(nodes: float) -> int:
    """Keep the three digits that the measurement is good for."""
    return max(round(float(f"{nodes:.3g}")), 1)


def with_equal_time(entrants: Sequence[Entrant], known_nodes: Mapping[tuple[str, float], int]) -> list[Entrant]:
    """Give nodes to the players that have a time. `known_nodes` holds earlier choices, by identity and time."""
    unknown = {
        pool.identity: Entrant(pool, limit)
        for pool, limit in entrants
        if limit.equal_time and (pool.identity, limit.equal_time) not in known_nodes
    }
    speeds = dict(zip(unknown, measure_speeds(list(unknown.values())), strict=True)) if unknown else {}
    limited = []
    for pool, limit in entrants:
        nodes = limit.nodes
        if seconds := limit.equal_time:
            nodes = known_nodes.get((pool.identity, seconds)) or _rounded(speeds[pool.identity] * seconds)
            log.info("%s gets %s nodes a move, for %g s", pool.name, f"{nodes:,}", seconds)
        limited.append(Entrant(pool, replace(limit, nodes=nodes)))
    return limited
