"""PGN: the main line's positions, with the game's result and any scores in the comments."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_GAME, BAD_OUTCOME
from chesseval.board.positions import MATE_THRESHOLD, Positions
from chesseval.config.data import Reading
from chesseval.errors import option
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.comments import Scores, scores_in
from chesseval.formats.labels import convert_labels
from chesseval.formats.movetext import FAULT, FIRST_ROW, LINE, RESULT, RESULTS, Games, read_games
from chesseval.formats.tables.lines import read_lines
from chesseval.runtime.jit import Array
from chesseval.storage.streams import Block
from chesseval.storage.text import text_blocks

BLOCK_BYTES = 1 << 18
_POINTS = np.array([1, 0, 0.5, np.nan])  # of `RESULTS`
_TAGGED_POINTS = dict(zip(map(str.encode, RESULTS), _POINTS, strict=True))
_CHESS = re.compile(
    rb"|standard|chess|classical|normal|illegal|from position|chess ?960|fischerr?andom|fischer random|wild/[0-8]a?",
    re.IGNORECASE,
)
_FORFEIT = r"(?i)time forfeit|abandon|illegal move|moved illegally|infraction|on time\b|disconnect|\bstall|crashed"
_FORFEIT_COMMENT = (
    r"(?i)(?:los[et]s?|wins|won|forfeits) on time|disconnect|illegal move|connection stalls|by timeout|time forfeit"
)
_AFTER_A_BLANK_LINE = re.compile(rb'\n[ \t\r]*+\n(?=\[\w+ ")')
_AFTER_A_RESULT = re.compile(rb'\s(?:1-0|0-1|1/2-1/2|\*)\s*+(?=\[\w+ "|(?<=\n)1\.\s?[a-hN])')


def _outcomes(games: Games, last_comments: pl.Series) -> tuple[Array, Array]:
    """Return each game's result and fault. A game that was forfeited has no result."""
    tagged = np.array([_TAGGED_POINTS.get(result, np.nan) for result in games.tag("Result")])
    final = _POINTS[games.records[:, RESULT]]
    faults = np.where(np.abs(tagged - final) > 0, BAD_OUTCOME, games.records[:, FAULT])
    faults[[not _CHESS.fullmatch(name) for name in games.tag("Variant")]] = BAD_GAME
    endings = pl.Series([text.decode(errors="replace") for text in games.tag("Termination")], dtype=pl.String)
    forfeited = (endings.str.contains(_FORFEIT) | last_comments.str.contains(_FORFEIT_COMMENT)).to_numpy()
    return np.where(forfeited, np.nan, np.where(np.isnan(tagged), final, tagged)), faults


def _as_stored(scores: Scores, black: Array, file: DataFile) -> Array:
    """Return the scores from the point of view of `file.labels`. All but mates are in pawns."""
    sign = np.where(black, -1, 1)
    chessbase = scores.chessbase * (-sign if file.scan.layout.get("chessbase_for_mover") else 1)
    white = np.where(np.isnan(chessbase), scores.white, chessbase) * (sign if file.labels.score_pov == "stm" else 1)
    cp = np.where(np.isnan(scores.engine), white, scores.engine)
    return np.where(np.abs(cp) >= MATE_THRESHOLD, cp, cp / 100)


def _every_position(file: DataFile, games: Games) -> Decoded:
    """Decode all positions of the games, the last of each included."""
    if not len(games.records):
        return Decoded(Positions.blank(0), np.zeros(0, np.uint8), starts=np.zeros(0, bool))
    comments, positions = read_lines(games.comments), Positions.of(games.boards)
    firsts = games.records[:, FIRST_ROW]
    ends = np.append(firsts[1:], len(positions))
    game = np.repeat(np.arange(len(firsts)), ends - firsts)
    lines = games.records[game, LINE]
    scores = scores_in(comments, games.comments, game, positions.black_to_move)
    positions.cp[:] = _as_stored(scores, positions.black_to_move, file)
    results, faults = _outcomes(games, comments.gather(ends - 1))

    starts = np.diff(game, prepend=-1) != 0
    doubts = {topic: (int(lines[row]), f"in this game, {text}") for topic, (row, text) in scores.doubts.items()}
    if (bare := doubts.pop("bare", None)) and not file.scan.layout.get("view_is_given"):
        doubts["bare"] = bare[0], f"{bare[1]}. It is taken for the mover's; see {option('score_pov')}"
    return Decoded(positions, faults[game].astype(np.uint8), lines, starts, results[game], doubts=doubts)


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    """A game's last position is a row only if it has a score. A faulty game is a single row."""
    decoded = _every_position(file, read_games(data))
    assert decoded.starts is not None
    is_last = np.roll(decoded.starts, -1)
    return decoded.only(np.where(decoded.faults != 0, decoded.starts, ~is_last | ~np.isnan(decoded.positions.cp)))


class StoredGame(NamedTuple):
    text: bytes
    positions: Positions  # of the main line, from the first to the last, each with its move and its labels for White


def whole_games(file: DataFile, data: bytes) -> Iterator[StoredGame]:
    """Yield the sound games of a block."""
    games = read_games(data)
    decoded = _every_position(file, games)
    convert_labels(decoded, file.labels)
    borders = [*games.records[:, FIRST_ROW].tolist(), len(decoded.positions)]
    for text, (first, end) in zip(games.texts(), itertools.pairwise(borders), strict=True):
        if not decoded.faults[first]:
            yield StoredGame(text, decoded.positions[first:end])


def _before_last_game(data: bytes) -> int:
    borders = list(_AFTER_A_BLANK_LINE.finditer(data)) or list(_AFTER_A_RESULT.finditer(data))
    return borders[-1].end() if borders else 0


def scan(path: str, reading: Reading) -> Scan:
    parts = text_blocks(path, _before_last_game, BLOCK_BYTES)
    blocks = [block._replace(rows=len(data) // 25 + 1) for block, data in parts]
    return Scan(blocks, {"view_is_given": bool(reading.score_pov), "chessbase_for_mover": reading.score_pov == "stm"})


def recognise(head: bytes) -> bool:
    return bool(re.match(rb'(?:\s*+(?:[%;].*\n|\{[^}"]*\}))*+\s*+(?:\[\w+\s+"|1\.\s*[a-hN])', head[:4096]))


FORMAT = Format("pgn", "line", Labels("stm", pawn_units=1), recognise, scan, decode, uses_polars=True, is_text=True)
