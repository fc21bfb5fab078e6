"""Iterative deepening around the compiled search, with several lines and several threads."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import chess
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.notation import from_chess, to_uci
from chesseval.board.positions import MATE_CP
from chesseval.inference.quantised import Quantised
from chesseval.play.engine.clock import SearchTimer
from chesseval.play.engine.driver import (
    ABORTED,
    DEEPER,
    MAX_DEPTH,
    UNLIMITED,
    advance,
    begin,
    in_centipawns,
    iterate,
    search_limits,
)
from chesseval.play.engine.net import EngineNet
from chesseval.play.engine.options import EngineOptions
from chesseval.play.engine.scale import measure_scale
from chesseval.play.engine.strength import handicap_for
from chesseval.play.engine.table import SLOT_BYTES
from chesseval.play.engine.tree import HISTORIES, TREE
from chesseval.runtime.arrays import aligned

_LAID_OUT: WeakKeyDictionary[Quantised, EngineNet] = WeakKeyDictionary()  # Players of one net share its weights.


@dataclass(frozen=True)
class Task:
    """A task says what to search, and how far, apart from the time."""

    nodes: int | None = None
    soft_nodes: int | None = None  # No iteration starts after so many nodes.
    depth: int | None = None
    full_width: bool = False  # Without pruning, no mate within the depth is missed.
    moves: Sequence[chess.Move] = ()  # the only root moves to search; empty for all


class Line(NamedTuple):
    cp: float  # for the side to move, in the net's own centipawns; a mate as in `board.positions`
    value: int  # the same in the common unit
    moves: list[str]  # in UCI; empty if there is no legal move


class Report(NamedTuple):
    depth: int
    nodes: int
    seconds: float
    lines: list[Line]  # the best first


class _SearchThread:
    def __init__(self, net: EngineNet) -> None:
        trees = np.zeros(1, TREE)
        self._memory = net.attach(trees["net"])
        self.tree: Any = trees[0]
        self.tree["cp_per_unit"] = net.cp_per_unit
        self.tree["scale"] = net.scale = net.scale or measure_scale(self.tree)


class Searcher:
    def __init__(self, net: Quantised, options: EngineOptions | None = None) -> None:
        self._net = _LAID_OUT[net] = _LAID_OUT.get(net) or EngineNet(net)
        self._threads = [_SearchThread(self._net)]
        self.tree = self._threads[0].tree  # The other threads only fill the table for this one.
        self._table = aligned(0, np.uint8)
        self._start: chess.Board | None = None  # The root was reached from this, by the moves of `_board`.
        self._board = chess.Board()
        self.static_score = 0  # of the position last set, for the side to move, in the net's units
        self.configure(options or EngineOptions())

    def configure(self, options: EngineOptions) -> None:
        self.options, self._start = options, None
        if len(self._table) != options.hash_mb << 20:
            self._table = aligned(options.hash_mb << 20, np.uint8)
        self._handicap = handicap_for(options.elo) if options.limits_strength else None
        noise, count = (self._handicap.noise, 1) if self._handicap else (0, options.threads)
        if noise != self.tree["noise"]:  # The table holds static scores.
            self._table[:] = 0
        self._threads = self._threads[:count] + [_SearchThread(self._net) for _ in range(len(self._threads), count)]
        for tree in self._trees:
            tree["table"]["address"], tree["table"]["slots"] = self._table.ctypes.data, len(self._table) // SLOT_BYTES
            tree["table"]["age"], tree["noise"] = self.tree["table"]["age"], noise

    @property
    def _trees(self) -> list[Any]:
        return [thread.tree for thread in self._threads]

    @property
    def is_plain(self) -> bool:
        """Return whether a search is that of `duel`: one thread and one line, at full strength, without tables."""
        options = self.options
        return not (options.threads > 1 or options.lines > 1 or options.limits_strength or options.tables)

    def check(self) -> None:
        """Raise the fault of a user's input block, if the search has met one."""
        for tree in self._trees:
            self._net.check(tree["net"])

    def warm_up(self) -> None:
        """Load or compile the search, before any clock runs."""
        self.search(chess.Board(), Task(depth=1))
        self.new_game()

    def new_game(self) -> None:
        self._table[:] = 0
        for tree in self._trees:
            for name in HISTORIES:
                tree[name][:] = 0
            tree["stop"] = tree["table"]["age"] = 0
            tree["prunes"] = True
        self.tree["noise_seed"] = secrets.randbits(63)  # A weakened engine should not make the same errors each game.
        self._start = None

    def _halt(self) -> None:
        for tree in self._trees:
            tree["stop"] = 1

    def _advance(self, move: int) -> None:
        for tree in self._trees:
            self.static_score = advance(tree, self._packed, move)

    def set_position(self, board: chess.Board) -> None:
        """Make `board` the root. Only the moves that are new since the last call are played."""
        start, known = board.root(), self._board.move_stack
        if start != self._start or known != board.move_stack[: len(known)]:
            self._start, self._board = start, start.copy()
            self._packed = from_fens([start.fen()]).boards[0]
            self._advance(0)
        for move in board.move_stack[len(self._board.move_stack) :]:
            self._advance(from_chess(self._board, move))
            self._board.push(move)

    def search(
        self,
        board: chess.Board,
        task: Task,
        timer: SearchTimer | None = None,
        on_iteration: Callable[[Report], None] | None = None,
    ) -> Report:
        """Search a position. The first iteration ignores the nodes and the time, so there is always a scored move."""
        started = time.perf_counter()
        self.set_position(board)
        legal = list(board.legal_moves)
        wanted = [move for move in legal if move in task.moves] or legal
        if self.options.tables:
            wanted = self.options.tables.best_moves(board, wanted)
        banned = [from_chess(board, move) for move in legal if move not in wanted] if wanted != legal else []
        if task.full_width and self.tree["prunes"]:  # What a pruned search has stored may overlook a mate.
            self._table[:] = 0
        for tree in self._trees:
            begin(tree)
            tree["stop"], tree["prunes"] = 0, not task.full_width
            tree["is_banned"][banned] = True

        def report(depth: int, lines: list[Line]) -> Report:
            self.check()
            return Report(depth, sum(int(tree["nodes"]) for tree in self._trees), time.perf_counter() - started, lines)

        depth, lines = 0, [Line(-MATE_CP * board.is_check(), -MATE_CP * board.is_check(), [])]
        with closing(timer or SearchTimer()) as timer, self._helping(bool(wanted)):
            timer.watch(self._halt)
            for depth, lines, is_complete in self._deepen(task, min(self.options.lines, len(wanted)), board.chess960):
                if is_complete and on_iteration:
                    on_iteration(report(depth, lines))
                share = self.tree["root_nodes"][self.tree["best_move"] & 4095] / max(self.tree["nodes"], 1)
                if not timer.allows_iteration(share, is_forced=len(wanted) == 1 and depth >= 4):
                    break
        return report(depth, lines)

    @contextmanager
    def _helping(self, is_wanted: bool) -> Iterator[None]:
        """Let the other threads search the same root. At the end, halt them and lift the bans on root moves."""

        def help_with(tree: Any) -> None:
            for depth in range(1, MAX_DEPTH + 1):
                if iterate(tree, depth, UNLIMITED) != DEEPER:
                    break

        with ThreadPoolExecutor(len(self._threads)) as pool:
            try:
                helpers = [pool.submit(help_with, tree) for tree in self._trees[1:] if is_wanted]
                yield
            finally:
                self._halt()
                for tree in self._trees:
                    tree["is_banned"][:] = False
        for helper in helpers:
            helper.result()

    def _deepen(self, task: Task, count: int, chess960: bool) -> Iterator[tuple[int, list[Line], bool]]:
        """After each iteration, yield the depth reached, the best `count` lines and whether it was completed."""
        tree = self.tree
        nodes, soft_nodes, deepest = search_limits(task.nodes, task.soft_nodes, task.depth)
        nodes = min(nodes, self._handicap.nodes) if self._handicap else nodes // len(self._threads)
        known: list[tuple[int, list[int]]] = []  # the lines of the last iteration, each with its score
        for depth in range(1, deepest + 1 if count else 0):
            found: list[tuple[int, list[int]]] = []
            outcomes: set[int] = set()
            while len(found) < count and ABORTED not in outcomes:
                value, moves = next((line for line in known if not tree["is_banned"][line[1][0]]), (0, [0]))
                tree["best_score"], tree["best_move"] = value, moves[0]
                tree["best_line"][: len(moves) + 1] = [*moves, 0]
                outcomes.add(iterate(tree, depth, nodes))
                moves = tree["best_line"].tolist()
                found.append((int(tree["best_score"]), moves[: moves.index(0)]))
                tree["is_banned"][moves[0]] = True
            is_complete = ABORTED not in outcomes
            if is_complete:
                found.sort(key=lambda line: -line[0])
            known = (found + [line for line in known if not tree["is_banned"][line[1][0]]])[:count]
            tree["is_banned"][[moves[0] for _, moves in found]] = False
            tree["best_move"] = known[0][1][0]
            lines = [Line(in_centipawns(tree, x), x, [to_uci(move, chess960) for move in moves]) for x, moves in known]
            yield depth - (not is_complete), lines, is_complete
            if not is_complete or DEEPER not in outcomes or tree["nodes"] * len(self._threads) >= soft_nodes:
                break
