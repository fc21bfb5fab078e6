"""Labelled positions from an engine's games against itself."""

import itertools
import json
import logging
import threading
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from chesseval.board.fen import from_fens
from chesseval.board.notation import from_chess
from chesseval.board.positions import Positions
from chesseval.config.checks import one_of, within
from chesseval.config.data import Filter, as_filter
from chesseval.data.filters import describe_drops, kept_rows
from chesseval.errors import ConfigError, EngineError
from chesseval.files import write_bytes, write_json
from chesseval.formats.viri import encode_game
from chesseval.formats.writers import encode
from chesseval.parallel import ordered_map
from chesseval.play.game import Adjudication, Game, play_game
from chesseval.play.openings import Openings
from chesseval.play.player import Limit
from chesseval.play.roster import Roster
from chesseval.signals import stop_requests

log = logging.getLogger(__name__)

OUTPUTS = ("csv", "csv.gz", "csv.zst", "viri")
MANIFEST = ".datagen.json"
MAX_FRUITLESS_GAMES = 20


@dataclass(frozen=True)
class Recipe:
    """All that decides which positions come out."""

    engine: str
    limit: Limit
    options: dict[str, str] = field(default_factory=dict)
    adjudication: Adjudication = field(default_factory=Adjudication)
    book: str | None = None
    random_plies: int | None = None
    seed: int = 0
    output: str = "csv"
    filter: str | None = None  # default: quiet for CSV, which cannot be filtered by move later
    relabels: str | None = None  # the fingerprint of the data, if it is not made by playing

    def __post_init__(self) -> None:
        one_of("the output format", self.output, OUTPUTS)
        if self.output == "viri" and self.filter not in (None, "none"):
            raise ConfigError("viriformat stores whole games; filter them when training")

    @property
    def rules(self) -> Filter:
        return as_filter(self.filter or ("none" if self.output == "viri" else "quiet"))


class Shards:
    """Numbered files in a folder, with a manifest that lets the same command go on where it stopped."""

    def __init__(self, folder: Path, recipe: Recipe, shard_size: int) -> None:
        within("--shard-size", shard_size, 1)
        self._folder, self._recipe, self._shard_size = folder, recipe, shard_size
        self.done = {"shards": 0, "games": 0, "positions": 0}
        self._waiting: list[Positions] = []
        self._waiting_rows = 0
        if (folder / MANIFEST).exists():
            manifest = json.loads((folder / MANIFEST).read_text())
            if manifest["recipe"] != asdict(recipe):
                raise ConfigError(f"{folder} holds positions made with other settings; choose another --out")
            self.done = manifest["done"]
        elif folder.is_file() or any(folder.glob("part-*")):
            raise ConfigError(f"{folder} is in use already; choose another --out")
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, game: Positions) -> None:
        self._waiting.append(game)
        self._waiting_rows += len(game)
        if self._waiting_rows >= self._shard_size:
            self.close()

    @property
    def total(self) -> int:
        return self.done["positions"] + self._waiting_rows

    def close(self) -> None:
        """Write what is waiting as a shard."""
        if not self._waiting_rows:
            return
        output = self._recipe.output
        if output == "viri":
            content = b"".join(encode_game(game) for game in self._waiting if len(game))
        else:
            content = encode(Positions.concat(self._waiting), f".{output}")
        write_bytes(self._folder / f"part-{self.done['shards']:05d}.{output}", content)
        self.done["shards"] += 1
        self.done["games"] += len(self._waiting)
        self.done["positions"] += self._waiting_rows
        write_json(self._folder / MANIFEST, {"recipe": asdict(self._recipe), "done": self.done})
        self._waiting, self._waiting_rows = [], 0


def positions_of(game: Game) -> Positions:
    board, fens, moves = game.opening.copy(), [], []
    for move in game.moves:
        fens.append(board.fen())
        moves.append(from_chess(board, move))
        board.push(move)
    positions = from_fens(fens)
    positions.move[:] = moves
    positions.cp[:] = [np.nan if score is None else score for score in game.scores]
    positions.result[:] = game.result
    return positions


def generate(recipe: Recipe, folder: Path, count: int, shard_size: int, workers: int) -> int:
    """Fill `folder` up to `count` positions, or until Ctrl-C. Returns how many it holds.

    Games are written in the order of their numbers, so the number of workers does not change the output.
    """
    within("positions", count, 1)
    within("workers", workers, 1, 1024)
    openings = Openings(recipe.book, recipe.random_plies, recipe.seed)
    dropped: Counter[str] = Counter()
    finished, fruitless = threading.Event(), 0

    with Roster(recipe.engine, recipe.options, recipe.limit.timeout) as roster, stop_requests() as stop:
        shards = Shards(folder, recipe, shard_size)

        def self_play(number: int) -> Game:
            player = roster.player()
            return play_game(player, player, openings.pick(number), recipe.limit, recipe.adjudication, finished.is_set)

        games = ordered_map(self_play, itertools.count(shards.done["games"]), workers, ahead=4)
        with (
            closing(games),
            closing(shards),
            tqdm(total=count, initial=shards.total, unit="pos", unit_scale=True, mininterval=0.5) as bar,
        ):
            try:
                while shards.total < count and not stop.is_set():
                    game = next(games)
                    if game.forfeit is not None:
                        log.warning("%s %s; the game is left out", roster.name, game.ending)
                        game.moves, game.scores = [], []
                    positions = positions_of(game)
                    if np.isnan(positions.cp).any() and (recipe.output == "viri" or np.isnan(positions.cp).all()):
                        game.ending, positions = "reported no score", positions[:0]
                    kept = positions[kept_rows(positions, recipe.rules, dropped)][: count - shards.total]
                    fruitless = 0 if len(kept) else fruitless + 1
                    if fruitless == MAX_FRUITLESS_GAMES:
                        raise EngineError(f"{fruitless} games in a row gave no position; the last: {game.ending}")
                    shards.add(kept)
                    bar.update(len(kept))
            finally:
                finished.set()
    if len(openings.book) < shards.done["games"] and not openings.random_plies:
        log.warning("the book has fewer positions than there are games, so games repeat; add --random-plies")
    log.info("dropped: %s", describe_drops(dropped))
    return shards.total
