"""Another program as a player, through python-chess."""

import asyncio
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import chess
import chess.engine
import numpy as np

from chesseval.board.positions import mate_cp
from chesseval.errors import EngineError
from chesseval.play.player import Choice, Limit

if TYPE_CHECKING:
    from chesseval.play.engine.search import Engine

_FAILURES = (chess.engine.EngineError, OSError, RuntimeError)

# It logs each misstep of an engine with a traceback, besides raising the error that we report.
logging.getLogger("chess.engine").setLevel(logging.CRITICAL)


def find_program(name: str) -> str | None:
    """An executable, by path or by name. Debian puts engines in /usr/games, which is often not on the PATH."""
    found = shutil.which(name) or shutil.which(str(Path(name).absolute())) or shutil.which(name, path="/usr/games")
    return found and str(Path(found).absolute())


class UciPlayer:
    """After a failure the engine is killed, and started again for the next game."""

    def __init__(self, command: str, options: Mapping[str, str], timeout: float) -> None:
        for text in (*options, *options.values()):
            if not text.isprintable():
                raise EngineError(f"an engine option cannot hold line breaks or control characters: {text!r}")
        self._command, self._options, self._timeout = command, dict(options), timeout
        self._program: chess.engine.SimpleEngine | None = None
        self.engine: Engine | None = None
        self.name = self._start().id.get("name", Path(command).name)

    def _start(self) -> chess.engine.SimpleEngine:
        try:
            # In a process group of its own, so that Ctrl-C reaches only us and games end in order.
            self._program = chess.engine.SimpleEngine.popen_uci([self._command], timeout=self._timeout, setpgrp=True)
            self._program.configure(self._options)
            self._program.ping()
        except _FAILURES as error:
            self.close()
            raise EngineError(f"{self._command} did not start as a UCI engine: {str(error) or 'no answer'}") from None
        return self._program

    def new_game(self, limit: Limit) -> None:
        try:
            program = self._program or self._start()
            # python-chess would send this with the first move, whose clock would pay for clearing the hash table.
            program.protocol.loop.call_soon_threadsafe(program.protocol.send_line, "ucinewgame")
            program.ping()
        except (*_FAILURES, EngineError):
            self.close()  # `choose` tries once more, and reports it

    def choose(self, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float]) -> Choice:
        program = self._program or self._start()
        increment = limit.increment if clocks else None
        asked = chess.engine.Limit(
            time=limit.movetime,
            depth=limit.depth,
            nodes=limit.nodes,
            white_clock=clocks.get(chess.WHITE),
            black_clock=clocks.get(chess.BLACK),
            white_inc=increment,
            black_inc=increment,
        )
        patience = limit.timeout + (limit.movetime or 0) + clocks.get(board.turn, 0)
        try:
            # `SimpleEngine.play` would wait for ever on a search that has no time limit.
            search = program.protocol.play(board, asked, info=chess.engine.INFO_SCORE)
            played = asyncio.run_coroutine_threadsafe(search, program.protocol.loop).result(patience)
        except _FAILURES as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise EngineError(f"stalled: no move within {patience:g} s") from None
            illegal = "illegal" in str(error) or "invalid" in str(error)
            raise EngineError(f"{'moved illegally' if illegal else 'crashed'}: {error}") from None
        if not played.move or not board.is_legal(played.move):
            raise EngineError(f"moved illegally: {played.move} in {board.fen()}")
        if "score" not in played.info:
            return Choice(played.move, None)
        score = played.info["score"].relative
        return Choice(played.move, float(mate_cp(np.array(score.mate()))) if score.is_mate() else score.score())

    def close(self) -> None:
        if self._program:
            self._program.close()
        self._program = None
