"""Scoring positions and games for a person: a record for each position, with all that is known of it."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import chess

from chesseval.board.fen_writer import to_fens
from chesseval.data.excerpts import Excerpt
from chesseval.inference.explain import block_contributions, contributions
from chesseval.netfile.evaluator import Evaluator
from chesseval.play.analysis import analysed
from chesseval.play.annotation import Replay
from chesseval.play.book import board_of
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool

Record = dict[str, Any]


@dataclass
class Rows:
    """An excerpt, and what its file says of each row."""

    excerpt: Excerpt
    game: int  # the number of PGN games so far, this one included

    @cached_property
    def replay(self) -> Replay | None:
        return None if self.excerpt.pgn is None else Replay(self.excerpt.pgn, self.excerpt.positions)

    @cached_property
    def fens(self) -> list[str]:
        return self.excerpt.fens or to_fens(self.excerpt.positions)

    def facts(self, row: int) -> Record:
        """Return a row's id and labels, and in a game its place and the move that led to it."""
        positions, found = self.excerpt.positions, Record()
        if self.excerpt.ids[row] is not None:
            found["id"] = self.excerpt.ids[row]
        if replay := self.replay:
            found |= {"game": self.game, "ply": replay.boards[row].ply(), "move": replay.sans[row - 1] if row else None}
            if not any(replay.boards[row].legal_moves):
                found["ending"] = "checkmate" if replay.boards[row].is_check() else "stalemate"
        labels = {"label": float(positions.cp[row]), "result": float(positions.result[row])}
        return found | {name: round(value, 3) for name, value in labels.items() if not math.isnan(value)}


class Search(NamedTuple):
    pool: PlayerPool
    limit: Limit
    workers: int


@dataclass(frozen=True)
class Evaluation:
    net: Evaluator
    quantised: bool = False
    explains: bool = False
    search: Search | None = None

    def rounded(self, cp: float) -> float:
        """An engine's integer stays one, unless it has been converted from the engine's own unit."""
        is_integer = self.quantised and not self.net.checkpoint.architecture.config.units_per_pawn
        return round(cp) if is_integer else round(cp, 3)

    def _static(self, rows: Rows) -> Iterator[Record]:
        net, positions = self.net, rows.excerpt.positions
        scores, outcomes = net.score_boards(positions.boards, self.quantised).tolist(), net.outcomes(positions.boards)
        has_own_unit = bool(net.checkpoint.architecture.config.units_per_pawn)
        for row, (fen, value, black) in enumerate(zip(rows.fens, scores, positions.black_to_move, strict=True)):
            cp = self.rounded(value)
            record: Record = {"fen": fen, "cp": cp, "cp_stm": -cp if black else cp}
            if outcomes is not None:
                record["outcomes"] = dict(zip(("white", "draw", "black"), outcomes[row].round(4).tolist(), strict=True))
            if self.quantised:
                record["raw"] = round((-value if black else value) / net.integer_net.cp_per_unit)
                if has_own_unit:
                    record["internal_stm"] = record["raw"]
            yield record | rows.facts(row) | (self._explained(fen) if self.explains else {})

    def _explained(self, fen: str) -> Record:
        placement, turn = fen.split()[:2]
        board, architecture = chess.BaseBoard(placement), self.net.checkpoint.architecture
        values = contributions(partial(self.net.evaluate, quantised=self.quantised), board, turn)
        found: Record = {"pieces": {chess.square_name(square): round(worth, 3) for square, worth in values.items()}}
        if architecture.config.inputs and architecture.built_in_head:
            found["blocks"] = block_contributions(self.net.integer_net, board, turn)
        return found

    def records(self, rows: Rows) -> Iterator[Record]:
        if not self.search:
            yield from self._static(rows)
            return
        boards = rows.replay.boards if rows.replay else list(map(board_of, to_fens(rows.excerpt.positions)))
        copies = (board.copy() for board in boards)
        with closing(analysed(self.search.pool, copies, self.search.limit, self.search.workers)) as choices:
            for record, board, choice in zip(self._static(rows), boards, choices, strict=True):
                if choice and choice.cp is not None:
                    cp = round(choice.cp if board.turn else -choice.cp)
                    record |= {"search_cp": cp, "best_move": board.san(choice.move), "depth": choice.depth}
                yield record
