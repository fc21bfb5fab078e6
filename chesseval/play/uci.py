"""The built-in engine as a UCI program."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TextIO

import chess

from chesseval import __version__
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.errors import ChessevalError
from chesseval.play.engine.clock import Budget, SearchTimer, tightest, time_budget
from chesseval.play.engine.options import EngineOptions, declarations
from chesseval.play.engine.strength import chances

if TYPE_CHECKING:
    from chesseval.play.engine.searcher import Report, Searcher

_GO_NUMBERS = ("wtime", "btime", "winc", "binc", "movestogo", "depth", "nodes", "movetime", "mate")
_UNPLAYABLE = chess.STATUS_OPPOSITE_CHECK | chess.STATUS_MISSING_KING | chess.STATUS_TOO_MANY_KINGS


def _numbers_of(words: list[str]) -> dict[str, int]:
    given = {}
    for key, value in itertools.pairwise(words):
        if key in _GO_NUMBERS:
            with contextlib.suppress(ValueError):
                given[key] = int(value)
    return given


def _search_moves(words: list[str], board: chess.Board) -> list[chess.Move]:
    """Return the legal moves among the words after `searchmoves`."""
    moves = []
    for text in words[words.index("searchmoves") + 1 :] if "searchmoves" in words else []:
        with contextlib.suppress(ValueError):
            moves.append(board.parse_uci(text))
    return moves


class Session:
    """The net is loaded when first needed: torch takes seconds to import, and a GUI wants `uciok` at once."""

    def __init__(self, net: str, output: TextIO, trust_code: bool = False) -> None:
        self._path, self._output, self._trust_code = net, output, trust_code
        self._options = EngineOptions()
        self._searcher: Searcher | None = None
        self._board: chess.Board | None = chess.Board()
        self._position: list[str] = []
        self._thread: threading.Thread | None = None
        self._timer = SearchTimer()
        self._may_answer = threading.Event()  # It is clear while the GUI has yet to send `stop` or `ponderhit`.
        self._has_limit = False

    def _say(self, line: str) -> None:
        self._output.write("".join(char if char.isprintable() else " " for char in line) + "\n")
        self._output.flush()

    def _open(self, path: str) -> "Searcher":
        from chesseval.netfile.evaluator import load
        from chesseval.play.engine.searcher import Searcher

        searcher = Searcher(load(path, self._trust_code).integer_net, self._options)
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
            for line in declarations():
                self._say(line)
            self._say("uciok")
        elif command == "isready":
            self._say("readyok")
        elif command == "stop":
            self._finish(interrupt=True)
        elif command == "ponderhit":
            self._timer.start()
            if self._has_limit:
                self._may_answer.set()
        elif command in ("setoption", "ucinewgame", "position", "go", "eval"):
            self._finish(interrupt=False)
            getattr(self, f"_on_{command}")(words)
        else:
            self._say(f"info string unknown command {command}")

    def _finish(self, interrupt: bool) -> None:
        if self._thread:
            if interrupt or not self._may_answer.is_set():
                self._timer.expire()
                self._may_answer.set()
            self._thread.join()
            self._thread = None

    def _on_ucinewgame(self, _words: list[str]) -> None:
        if self._searcher:
            self._searcher.new_game()

    def _on_setoption(self, words: list[str]) -> None:
        name, _, value = (part.strip() for part in f"{' '.join(words[1:])} ".partition(" value "))
        if name.lower() == "evalfile":
            self._searcher, self._path = self._open(value), value
            return
        self._options, self._position = self._options.with_option(name, value), []
        if self._searcher:
            self._searcher.configure(self._options)
        if name.lower() in ("uci_elo", "uci_limitstrength") and self._options.ignores_elo:
            self._say("info string UCI_LimitStrength is false, so the engine plays at full strength, whatever UCI_Elo")

    def _on_position(self, words: list[str]) -> None:
        """Set the position. A GUI sends the whole game each move, so only the new moves are parsed."""
        board, known = self._board, self._position
        self._board, self._position = None, []  # after an error, a search of the old position would mislead
        start = words.index("moves") if "moves" in words else len(words)
        if board is None or len(known) <= start or words[: len(known)] != known:
            fen = chess.STARTING_FEN if words[:1] == ["startpos"] else " ".join(words[1:start])
            board, known = chess.Board(fen, chess960=self._options.chess960), words[: start + 1]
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

    def _budget(self, given: dict[str, int], side: str) -> Budget | None:
        budgets = [Budget(*[given["movetime"] / 1000] * 2)] if "movetime" in given else []
        if f"{side}time" in given:
            left, increment = given[f"{side}time"] / 1000, given.get(f"{side}inc", 0) / 1000
            budgets.append(time_budget(left, increment, given.get("movestogo"), self._options.overhead_ms / 1000))
        return tightest(budgets)

    def _on_go(self, words: list[str]) -> None:
        from chesseval.play.engine.searcher import Task

        if self._board is None:
            self._say("bestmove 0000")
            return
        given = _numbers_of(words)
        budget = self._budget(given, "w" if self._board.turn == chess.WHITE else "b")
        nodes, depth, mate = (max(given[key], 1) if key in given else None for key in ("nodes", "depth", "mate"))
        task = Task(nodes, None, depth or (mate and 2 * mate), bool(mate), _search_moves(words, self._board))
        self._timer, self._may_answer = SearchTimer(budget), threading.Event()
        self._has_limit = "infinite" not in words and bool(budget or task.nodes or task.depth)
        if self._has_limit and "ponder" not in words:
            self._timer.start()
            self._may_answer.set()
        search = partial(self._ready().search, self._board, task, self._timer, self._inform)
        self._thread = threading.Thread(target=self._search_and_answer, args=(search,))
        self._thread.start()

    def _search_and_answer(self, search: Callable[[], "Report"]) -> None:
        try:
            report = search()
        except ChessevalError as error:  # A user's input block has failed, and the GUI still waits for a move.
            self._say(f"info string error: {error}")
            self._say("bestmove 0000")
            return
        self._may_answer.wait()
        self._inform(report)
        self._say("bestmove " + (" ponder ".join(report.lines[0].moves[:2]) or "0000"))

    def _inform(self, report: "Report") -> None:
        nps = report.nodes / max(report.seconds, 1e-4)
        speed = f"nodes {report.nodes} nps {nps:.0f} time {1000 * report.seconds:.0f}"
        for number, line in enumerate(report.lines, 1):
            value = round(line.cp)
            mate_in = (MATE_CP - abs(value) + 1) // 2 * (1 if value > 0 else -1)
            score = f"cp {value}" if abs(value) < MATE_THRESHOLD else f"mate {mate_in}"
            if self._options.show_wdl:
                score += " wdl {} {} {}".format(*chances(line.value))
            variation = f" pv {' '.join(line.moves)}" if line.moves else ""
            self._say(f"info depth {report.depth} multipv {number} score {score} {speed}{variation}")
