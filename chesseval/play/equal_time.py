"""Equal time without a clock: each player gets the nodes that it searches in the given time.

A machine's speed drifts by a quarter within seconds. So all players search one position before any searches the next,
and a player's speed is its median ratio to the others, which neither drift nor interruptions change.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import chess
import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.errors import EngineError
from chesseval.play.match import Entrant
from chesseval.play.player import Limit, Player

log = logging.getLogger(__name__)

POSITIONS, ROUNDS = 40, 4
PROBE_SECONDS = 0.01  # Each search takes about so long: far longer than a pipe, and seldom interrupted.
_FIRST_NODES, _FIRST_POSITIONS = 1000, 8


def _seconds(player: Player, board: chess.Board, limit: Limit) -> float:
    started = time.perf_counter()
    try:
        player.choose(board, limit, {})
    except EngineError as error:
        raise EngineError(f"{player.name} {error}, in `go nodes {limit.nodes}` for --equal-time") from None
    return time.perf_counter() - started


def _probe_limit(player: Player, boards: Sequence[chess.Board], timeout: float) -> Limit:
    """Find a number of nodes that takes about `PROBE_SECONDS`. The first try is mostly overhead, so there are two."""
    nodes = _FIRST_NODES
    for _ in range(2):
        limit = Limit(nodes=nodes, timeout=timeout)
        player.new_game(limit)
        seconds = float(np.median([_seconds(player, board, limit) for board in boards[:_FIRST_POSITIONS]]))
        nodes = max(round(nodes * PROBE_SECONDS / seconds), 1)
    return Limit(nodes=nodes, timeout=timeout)


def measure_speeds(entrants: Sequence[Entrant]) -> list[float]:
    """Return each player's nodes a second, on the machine at its fastest."""
    from chesseval.inference.vectors import game_rows  # This imports polars, which other matches do without.

    boards = [chess.Board(fen) for fen in to_fens(game_rows(POSITIONS))]
    times = np.empty((ROUNDS, POSITIONS, len(entrants)))
    with ExitStack() as stack:
        players = [stack.enter_context(entrant.pool.borrow()) for entrant in entrants]
        limits = [_probe_limit(player, boards, x.limit.timeout) for player, x in zip(players, entrants, strict=True)]
        for turn, position, place in np.ndindex(times.shape):
            if not position:
                players[place].new_game(limits[place])
            times[turn, position, place] = _seconds(players[place], boards[position], limits[place])
    costs = np.log(times / np.array([limit.nodes for limit in limits]))  # of a node
    ratios = np.median(costs - costs.mean(axis=2, keepdims=True), axis=(0, 1))
    level = np.median((costs - ratios).min(axis=(0, 2)))
    return np.exp(-level - ratios).tolist()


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
