"""The built-in engine as a UCI program."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TextIO

import chess

from chesseval import __version__
from chesseval.errors import ChessevalError
from chesseval.play.engine import DEFAULT_HASH_MB, MAX_HASH_MB

if TYPE_CHECKING:
    from chesseval.play.engine.searcher import Report, Searcher

_GO_NUMBERS = ("wtime", "btime", "winc", "binc", "movestogo", "depth", "nodes", "movetime", "mate")
_UNPLAYABLE = chess.STATUS_OPPOSITE_CHECK | chess.STATUS_MISSING_KING | chess.STATUS_TOO_MANY_KINGS


class Session:
    """The net is loaded when first needed: torch takes seconds to import, and a GUI wants `uciok` at once."""

    def __init__(self, net: str, output: TextIO, trust_code: bool = False) -> None:
        self._path, self._output, self._trust_code = net, output, trust_code
        self._hash_mb, self._chess960 = DEFAULT_HASH_MB, False
        self._searcher: Searcher | None = None
        self._board: chess.Board | None = chess.Board()
        self._position: list[str] = []
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._infinite = False

    def _say(self, line: str) -> None:
        self._output.write("".join(char if char.isprintable() else " " for char in line) + "\n")
        self._output.flush()

    def _open(self, path: str) -> "Searcher":
        from chesseval.netfile.evaluator import load
        from chesseval.play.engine.searcher import Searcher

        searcher = Searcher(load(path, self._trust_code).integer_net, self._hash_mb)
        searcher.warm_up()
        return searcher

    def _ready(self) -> "Searcher":
        self._searcher = self._searcher or self._open(self._path)
        return self._searcher

    def run(self, lines: Iterable[str]) -> None:
        try:
            for command, *words in filter(None, map(str.split, lines)):
                if command == "quit":
                    return
                if command in ("isready", "go", "eval"):
                    self._ready()  # without a net there is nothing to do, so its errors end the program
                try:
                    self._obey(command, words)
                except ValueError as error:
                    self._say(f"info string error: {error}")
            self._finish(interrupt=False)
        finally:
            self._finish(interrupt=True)

    def _obey(self, command: str, words: list[str]) -> None:
        if command == "uci":
            self._say(f"id name chesseval {__version__}")
            self._say("id author the chesseval developers")
            self._say(f"option name EvalFile type string default {self._path}")
            self._say(f"option name Hash type spin default {DEFAULT_HASH_MB} min 1 max {MAX_HASH_MB}")
            self._say("option name Threads type spin default 1 min 1 max 1")
            self._say("option name UCI_Chess960 type check default false")
            self._say("uciok")
        elif command == "isready":
            self._say("readyok")
        elif command == "stop":
            self._finish(interrupt=True)
        elif command in ("setoption", "ucinewgame", "position", "go", "eval"):
            self._finish(interrupt=False)
            getattr(self, f"_on_{command}")(words)
        else:
            self._say(f"info string unknown command {command}")

    def _finish(self, interrupt: bool) -> None:
        if self._thread:
            if interrupt or self._infinite:
                self._stopping.set()
                self._ready().stop()
            self._thread.join()
            self._thread = None

    def _on_ucinewgame(self, _words: list[str]) -> None:
        if self._searcher:
            self._searcher.new_game()

    def _on_setoption(self, words: list[str]) -> None:
        name, _, value = " ".join(words[1:]).partition(" value ")
        if name.lower() == "evalfile":
            self._searcher, self._path = self._open(value), value
        elif name.lower() == "hash":
            self._hash_mb = min(max(int(value), 1), MAX_HASH_MB)
            if self._searcher:
                self._searcher.resize(self._hash_mb)
        elif name.lower() == "uci_chess960":
            self._chess960 = value.lower() == "true"
            self._position = []
        elif name.lower() != "threads":
            raise ChessevalError(f"no option {name}")

    def _on_position(self, words: list[str]) -> None:
        """Set the position. A GUI sends the whole game each move, so only the new moves are parsed."""
        board, known = self._board, self._position
        self._board, self._position = None, []  # after an error, a search of the old position would mislead
        start = words.index("moves") if "moves" in words else len(words)
        if board is None or len(known) <= start or words[: len(known)] != known:
            fen = chess.STARTING_FEN if words[:1] == ["startpos"] else " ".join(words[1:start])
            board, known = chess.Board(fen, chess960=self._chess960), words[: start + 1]
            if board.status() & _UNPLAYABLE or board.occupied.bit_count() > 32:
                raise ChessevalError(f"not a legal position: {fen}")
        for text in words[len(known) :]:
            if not board.push_uci(text):
                raise ChessevalError("a null move cannot be played")
        self._board, self._position = board, words

    def _on_eval(self, _words: list[str]) -> None:
        if self._board:
            self._ready().set_position(self._board)
            self._ready().check()
            self._say(f"info string static score {self._ready().static_score} for the side to move")

    def _on_go(self, words: list[str]) -> None:
        from chesseval.play.engine.searcher import time_budget

        if self._board is None:
            self._say("bestmove 0000")
            return
        given: dict[str, int] = {}
        for key, value in itertools.pairwise(words):
            if key in _GO_NUMBERS:
                with contextlib.suppress(ValueError):
                    given[key] = int(value)
        side = "w" if self._board.turn == chess.WHITE else "b"
        budgets = [(given["movetime"] / 1000,) * 2] if "movetime" in given else []
        if f"{side}time" in given:
            left, increment = given[f"{side}time"] / 1000, given.get(f"{side}inc", 0) / 1000
            budgets.append(time_budget(left, increment, given.get("movestogo")))
        nodes, depth = (max(given[key], 1) if key in given else None for key in ("nodes", "depth"))
        depth = depth or (2 * max(given["mate"], 1) if "mate" in given else None)
        self._infinite = "infinite" in words or not (budgets or nodes or depth)
        self._stopping.clear()
        limits = nodes, depth, min(budgets, default=None)
        search = partial(self._ready().search, self._board, *limits, self._inform, self._stopping.is_set)
        self._thread = threading.Thread(target=self._search_and_answer, args=(search,))
        self._thread.start()

    def _search_and_answer(self, search: Callable[[], "Report"]) -> None:
        try:
            report = search()
        except ChessevalError as error:  # A user's input block has failed, and the GUI still waits for a move.
            self._say(f"info string error: {error}")
            self._say("bestmove 0000")
            return
        if self._infinite:
            self._stopping.wait()
        self._inform(report)
        self._say(f"bestmove {report.line[0] if report.line else '0000'}")

    def _inform(self, report: "Report") -> None:
        from chesseval.board.positions import MATE_CP, MATE_THRESHOLD

        value = round(report.cp)
        mate_in = (MATE_CP - abs(value) + 1) // 2 * (1 if value > 0 else -1)
        score = f"cp {value}" if abs(value) < MATE_THRESHOLD else f"mate {mate_in}"
        nps = report.nodes / max(report.seconds, 1e-4)
        speed = f"nodes {report.nodes} nps {nps:.0f} time {1000 * report.seconds:.0f}"
        variation = f" pv {' '.join(report.line)}" if report.line else ""
        self._say(f"info depth {report.depth} score {score} {speed}{variation}")
