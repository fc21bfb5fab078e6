"""A stage's data: what it trains on, validates on, tests on and predicts for."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.positions import Positions
from chesseval.board.tablebase import Tablebase
from chesseval.config.checks import AUTO
from chesseval.config.data import Filter, Source, as_filter, as_sources
from chesseval.config.run import Config, LossConfig
from chesseval.data.corpus import Corpus
from chesseval.data.filters import describe_drops
from chesseval.data.holdout import hash_share
from chesseval.data.index import Index
from chesseval.data.opening import Expectations, Listed, TrainingFiles
from chesseval.data.overlap import WATCHED_ROWS, Overlap
from chesseval.data.plan import source_rows
from chesseval.data.relabelling import Relabelling
from chesseval.data.scale_fit import ScaleFit
from chesseval.data.selection import Selection
from chesseval.data.shuffling import permutation
from chesseval.errors import ConfigError, DataError
from chesseval.formats.writers import as_table
from chesseval.inference.scaling import typical_size
from chesseval.inference.scorer import Scorer, joined
from chesseval.inference.vectors import GAME_POSITIONS, game_rows
from chesseval.model.architecture import Architecture
from chesseval.netfile.teacher import Teacher
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import bundled, usable_memory
from chesseval.storage.writing import atomic
from chesseval.training.auto_rules import Choice, holdout_share
from chesseval.training.centring import BALANCED_CP, LEAST_ROWS
from chesseval.training.world import World

log = logging.getLogger(__name__)

MAX_ROWS_READ = 4_000_000  # in search of held-out rows, unless that gives too few
ENOUGH_HELD_OUT = 20_000
ROWS_PER_WEIGHT = 3
EMBEDDED = bundled("default_data", "data")
CHECK_ROWS = 2048
BYTES_A_READER = 1 << 29  # of the usable memory, for each thread of the loader; its blocks and windows take a third
COUNTED_ROWS, SAMPLED_ROWS = 20_000_000, 4_000_000  # An epoch of more stored rows is estimated from a sample.
ESTIMATED_FROM_ROWS, FITTED_ROWS = 200_000, 1_000_000
BALANCED_ROWS, BALANCED_BLOCKS = 40_000, 4


def _selected_rows(corpus: Corpus, source: int) -> float:
    """Estimate the rows that a source gives, from its part of a sample."""
    blocks = np.flatnonzero(corpus.block_source == source)
    stored = np.array([corpus.blocks[block].rows for block in blocks])
    sample = corpus.spread(blocks, math.ceil(len(blocks) * SAMPLED_ROWS / corpus.stored_rows))
    return sum(map(len, corpus.read(sample))) * stored.sum() / max(stored[np.searchsorted(blocks, sample)].sum(), 1)


class Library:
    """This opens what a run's stages read, each thing once."""

    def __init__(self, config: Config, world: World, index: Index) -> None:
        affordable = max(min(world.threads, usable_memory() // BYTES_A_READER), 1)
        self.index, self._threads = index, affordable if config.data.workers is None else config.data.workers
        self._corpora: dict[str, Corpus] = {}
        self.teacher = cache(lambda path: Teacher(path, config.trust_code, world.threads, world.device))
        self.tables = cache(Tablebase)
        self.holdout: Choice | None = None

    def holdout_for(self, corpus: Corpus) -> float:
        """The first stage decides for all, so that none validates on rows that another has trained on."""
        self.holdout = self.holdout or holdout_share(corpus.stored_rows)
        return self.holdout.value

    def corpus(self, sources: list[Source], expected: Expectations, listed: Listed | None = None) -> Corpus:
        """Only training data comes `listed`, and only that is shuffled. The embedded data is read without a word."""
        if (key := repr((sources, listed, expected.usual_units))) not in self._corpora:
            corpus = self._corpora[key] = Corpus(sources, self._threads, self.index, expected, listed, bool(listed))
            if not all(Path(source.path).is_relative_to(EMBEDDED) for source in sources):
                corpus.announce()
            corpus.check_labels()
        return self._corpora[key]


class StageData:
    """Opening a stage's data checks every path and the points of view, before any work is done."""

    def __init__(self, config: Config, library: Library, stored_stream: Mapping[str, Any] | None = None) -> None:
        """`stored_stream` is the fingerprint of the loader in the checkpoint that the run goes on from."""
        self._config, self._library = config, library
        self._was_counted = (stored_stream or {}).get("counted", False)
        data = config.data
        sources = [Source(path=str(EMBEDDED / name)) for name in ("train", "openings")]
        val = [Source(path=str(EMBEDDED / "val"))]
        if data.train is not None:
            sources, val = as_sources(data.train, data), []
        val = val if data.val is None else as_sources(data.val, data)
        test = [] if data.test is None else as_sources(data.test, data)

        files = TrainingFiles.of(sources, [*val, *test])
        for note in files.notes():
            log.info("%s", note)
        val = val or [replace(sources[number], path=path, name=None, weight=None) for number, path in files.split_off]
        self._all_rows = library.corpus(sources, Expectations(config.model.own_units), files.trained).unfiltered()
        self._all_rows.finds_games = data.holdout_by == "game"
        share = library.holdout_for(self._all_rows) if data.holdout == AUTO else data.holdout
        self._holdout = 0.0 if val else share
        if not self._keeps_share(stored_stream or {}):
            self._holdout = hash_share(self._all_rows, self._holdout)
        teacher = library.teacher(data.teacher) if data.teacher else None
        self.teacher = teacher and teacher.fingerprint
        labels = teacher, data.teacher_weight, library.tables(data.syzygy) if data.syzygy else None, data.score_factor
        chosen = Selection(config.filter.labelled(), low=self._holdout, seed=config.seed)
        if data.teacher_plies and not teacher:
            raise ConfigError("data.teacher_plies leads to positions without labels, so it needs a data.teacher")
        variants = data.taught_rows and -(-data.taught_rows // max(self._all_rows.stored_rows, 1))
        self.train = self._all_rows.select(chosen, Relabelling(*labels, data.teacher_plies, variants))
        if data.train is not None:
            self.train.log_idle_rules()

        rules = config.filter.steady() if config.val_filter is None else as_filter(config.val_filter)
        self._val: dict[str, Corpus] = {}
        for source in val:
            corpus = self._open([source], rules.labelled())
            name = corpus.source_name(0)
            self._val[name if name not in self._val else f"{name}-{len(self._val) + 1}"] = corpus
        if self._holdout:
            chosen = Selection(rules.labelled(), high=self._holdout, steady=config.val_filter is None)
            self._val["held_out"] = self._all_rows.select(chosen, Relabelling(*labels))
        self.test = self._open(test, as_filter(config.test_filter).labelled()) if test else None
        self.predict = None
        if data.predict is not None:
            unchecked = [replace(source, check=False) for source in as_sources(data.predict, data)]
            self.predict = self._open(unchecked, as_filter(config.predict_filter))
        if units := config.model.units_per_pawn:
            stored = "scores in the engine's own formats are taken to be in those, so the net gives them back as stored"
            own_units = config.model.own_units
            as_stored = any(own_units.get(file.format) == file.labels.pawn_units for file in self.train.files)
            rule = f"{stored}, unless data.pawn_units is given" if as_stored else "scores are converted"
            log.info("the net's score has %s units to the pawn; %s", units, rule)

    def _keeps_share(self, stream: Mapping[str, Any]) -> bool:
        """Say whether the run has held out games of these files by just this share before, and so must keep it."""
        is_same_share = stream.get("holdout") == [self._holdout, 1] and stream.get("holdout_by_game", True)
        return is_same_share and stream["files"] == self._all_rows.fingerprint()

    def _open(self, sources: list[Source], rules: Filter) -> Corpus:
        """Open other data. Where its files leave a convention open, that of the training data holds."""
        expected = Expectations(self._config.model.own_units, self._all_rows.assumed_units, self._all_rows.files)
        scaled = Relabelling(factor=self._config.data.score_factor)
        return self._library.corpus(sources, expected).select(Selection(rules), scaled)

    def __str__(self) -> str:
        rows, files = self.train.stored_rows, len(self.train.files)
        if self._config.data.train is None:
            return "the embedded games of Stockfish; data.train=PATH gives your own"
        return f"about {rows:,} stored positions in {files:,} file{'' if files == 1 else 's'}"

    @property
    def holds_out(self) -> bool:
        return self._holdout > 0

    @property
    def val_rows(self) -> int:
        """Estimate the rows of a validation, without reading any."""
        sets = self._val.values()
        return sum(min(round(rows.stored_rows * rows.selection.high), self._config.data.val_rows) for rows in sets)

    def val_sources(self, name: str) -> list[Source]:
        return self._val[name].sources

    def validation_fingerprint(self, loss: LossConfig) -> dict[str, Any]:
        """Return all that must stay the same for two validation losses to be comparable."""
        sets = [[rows.fingerprint(), asdict(rows.selection.rules), rows.selection.high] for rows in self._val.values()]
        data, own = self._config.data, [(x.filter, x.result_weight, x.teacher_weight) for x in self._all_rows.sources]
        labels = [self.teacher and data.teacher_weight and [self.teacher, data.teacher_weight], data.syzygy]
        labels += [list(keys) for keys in own if keys != (None,) * 3]
        found = {"sets": sets, "rows": data.val_rows, "loss": asdict(loss)}
        found["content"] = [[rows.content_hash(), rows.finds_games] for rows in self._val.values()]
        found |= {} if data.score_factor == 1 else {"score_factor": data.score_factor}
        return found | {"labels": labels if self._holdout and any(labels) else None}

    def check_size(self, sizes: Array, architecture: Architecture) -> None:
        rows = int(sizes.sum())
        if not rows:
            raise DataError(f"no rows are left to train on; dropped: {describe_drops(self.train.dropped)}")
        if any(source.weight for source in self.train.sources):
            for number, share in enumerate(source_rows(self.train, sizes) / rows):
                log.info("%s is %.1f%% of the mix", self.train.source_name(number), 100 * share)
        if rows < ROWS_PER_WEIGHT * architecture.weight_count:
            problem = f"about {rows:,} positions are too few for {architecture.weight_count:,} weights"
            log.warning("%s; expect overfitting: use more data or a smaller model.hidden", problem)

    @property
    def is_countable(self) -> bool:
        """A run that has begun with counted rows keeps its length."""
        return self._was_counted or self.train.stored_rows <= COUNTED_ROWS

    @cached_property
    def epoch_rows(self) -> int:
        corpus = self.train.untaught()
        if self.is_countable:
            return int(corpus.sizes(exact=True).sum())
        return round(sum(_selected_rows(corpus, source) for source in np.unique(corpus.block_source)))

    @cached_property
    def distinct_rows(self) -> int:
        """Estimate the rows that a long run meets, which include those that are skipped at random."""
        blocks, chosen = self.train.about(ESTIMATED_FROM_ROWS), self.train.selection
        rules = replace(chosen.rules, drop_unlabelled=not self.teacher)
        kept = sum(map(len, self._all_rows.select(Selection(rules, steady=True)).read(blocks, games=False)))
        share = kept / max(sum(self.train.blocks[block].rows for block in blocks), 1)
        return max(round(share * (1 - chosen.low) * self.train.stored_rows), 1)

    @cached_property
    def fitted_scale(self) -> float | None:
        """The scale at which the training rows' scores, or their teacher's, predict their results."""
        fit = ScaleFit()
        for rows in self.train.read(self.train.about(FITTED_ROWS), games=False):
            fit.add(rows)
        return fit.best()

    @cached_property
    def teachers_size(self) -> float:
        """How many times as large as Stockfish's centipawns the teacher's scores are; 1 unless it gives all labels."""
        if not (teacher := self.train.relabelling.teacher) or self._config.data.teacher_weight < 1:
            return 1.0
        rows = game_rows(GAME_POSITIONS)
        return typical_size(teacher(rows.boards)) / typical_size(rows.cp)

    def teach_on_kernels(self) -> None:
        """The scores that plain PyTorch has given differ in their last bits, so they are not used again."""
        if teacher := self.train.relabelling.teacher:
            assert isinstance(teacher, Teacher)
            teacher.use_kernels(self.sample().boards)
            self.train.relabelling.forget_scores()

    def sample(self) -> Positions:
        """Read the first few training rows."""
        return next((rows[:CHECK_ROWS] for rows in self.train.read() if len(rows)), Positions.blank(0))

    @cached_property
    def centring_rows(self) -> Positions:
        """Training rows with a score near 0, or else rows with a result. They are the same in every run on the data."""
        corpus = self.train
        blocks = list(corpus.read(corpus.spread(np.arange(len(corpus.blocks)), BALANCED_BLOCKS)))
        chosen = [np.flatnonzero(np.abs(rows.cp) <= BALANCED_CP) for rows in blocks]
        if sum(map(len, chosen)) < LEAST_ROWS:
            chosen = [np.flatnonzero(np.isnan(rows.cp) & ~np.isnan(rows.result)) for rows in blocks]
        strides = (len(places) * len(blocks) // BALANCED_ROWS + 1 for places in chosen)
        return Positions.concat([rows[places[::n]] for rows, places, n in zip(blocks, chosen, strides, strict=True)])

    def watch_for(self, sets: dict[str, Positions]) -> Overlap:
        """Start to look for these validation rows, and for a sample of the test rows, among those trained on."""
        overlap = Overlap(sets | ({"test": self._sample(self.test, WATCHED_ROWS)} if self.test else {}))
        self.train.watcher = overlap.look_for
        self.sample()  # so that even a run without steps has seen a block
        return overlap

    def validation_sets(self) -> dict[str, Positions]:
        """Read at most `data.val_rows` shuffled rows of each set. They are the same in every run on the same data."""
        sets = {name: self._sample(corpus, self._config.data.val_rows) for name, corpus in self._val.items()}
        for name in [name for name, rows in sets.items() if not len(rows)]:
            if not self._holdout:
                dropped = describe_drops(self._val[name].dropped)
                raise DataError(f"validation set {name} has no labelled rows; dropped: {dropped}")
            log.warning("no rows were held out, so there is no validation; give data.val or a larger data.holdout")
            del sets[name]
        return sets

    def _sample(self, corpus: Corpus, limit: int) -> Positions:
        numbers = np.arange(len(corpus.blocks))
        share = corpus.selection.high
        readable = min(1.5 * limit / share, max(MAX_ROWS_READ, ENOUGH_HELD_OUT / share))
        wanted = int(np.ceil(len(numbers) * readable / max(corpus.sizes(exact=False).sum(), 1)))
        firsts = np.unique(corpus.block_source, return_index=True)[1]
        chosen = np.union1d(corpus.spread(numbers, wanted), corpus.spread(firsts, wanted))
        rows = Positions.concat(list(corpus.read(chosen)))
        if corpus is not self.test and share == 1 and (len(chosen) < len(numbers) or len(rows) > limit):
            log.info("validating on a sample of %s; see data.val_rows", corpus.source_name(0))
        return rows[permutation(len(rows), [0])[:limit]]

    def write_predictions(self, net: Scorer, corpus: Corpus, path: Path) -> None:
        with atomic(path) as file:
            file.write(b"fen,cp\n")
            for rows in joined(corpus.read_all("predicting")):
                scores = pl.Series("cp", net.score_boards(rows.boards))
                table = as_table(rows).select("fen", scores)
                file.write(table.write_csv(include_header=False, float_precision=1).encode())
