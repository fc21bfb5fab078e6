"""A run's data: what it trains on, validates on, tests on and predicts for."""

import logging
import os
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.positions import Positions
from chesseval.board.tablebase import Tablebase
from chesseval.config.data import Filter, Source, as_filter, as_sources
from chesseval.config.run import Config
from chesseval.data.contradictions import check_sample
from chesseval.data.corpus import Corpus
from chesseval.data.filters import describe_drops
from chesseval.data.index import Index
from chesseval.data.plan import source_rows
from chesseval.data.relabelling import Relabelling
from chesseval.data.selection import Selection
from chesseval.data.shuffling import permutation
from chesseval.errors import ConfigError, DataError
from chesseval.formats.writers import as_table
from chesseval.inference.scorer import Scorer, joined
from chesseval.model.architecture import Architecture
from chesseval.netfile.teacher import Teacher
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import bundled
from chesseval.storage.objects import is_uri
from chesseval.storage.streams import split_member
from chesseval.storage.writing import atomic
from chesseval.training.centring import BALANCED_CP
from chesseval.training.world import World

log = logging.getLogger(__name__)

MAX_ROWS_READ = 4_000_000  # in search of held-out rows, unless that gives too few
ENOUGH_HELD_OUT = 20_000
ROWS_PER_WEIGHT = 3
CHECK_ROWS = 2048
BALANCED_ROWS, BALANCED_BLOCKS = 40_000, 4


def anchored(spec: Any) -> Any:
    """Sources, or a path, made absolute."""
    if isinstance(spec, list):
        return [anchored(item) for item in spec]
    if isinstance(spec, dict):
        return spec | {"path": anchored(spec["path"])}
    return spec if spec is None or is_uri(str(spec)) else str(Path(os.path.expanduser(str(spec))).absolute())  # noqa: PTH111


def anchor_paths(config: Config) -> None:
    """So that the run resumes from any folder."""
    for data in (vars(config.data), *(stage.get("data", {}) for stage in config.stages)):
        data.update({key: anchored(data[key]) for key in data.keys() & {"train", "val", "test", "predict", "teacher"}})
        if data.get("syzygy"):
            data["syzygy"] = os.pathsep.join(anchored(data["syzygy"].split(os.pathsep)))
    config.init_from, config.elo.book = anchored(config.init_from), anchored(config.elo.book)
    if config.elo.opponent and Path(config.elo.opponent).expanduser().exists():
        config.elo.opponent = anchored(config.elo.opponent)


def _inode(path: str) -> object:
    """Equal for all the names of one file."""
    if is_uri(path):
        return path
    file, member = split_member(path)
    status = Path(file).stat()
    return member, status.st_dev, status.st_ino or path  # some file systems give no numbers


class Library:
    """Opens what a run's stages read, each thing once."""

    def __init__(self, config: Config, world: World, index: Index) -> None:
        self.index, self._threads = index, world.threads if config.data.workers is None else config.data.workers
        self._corpora: dict[str, Corpus] = {}
        self.teacher = cache(lambda path: Teacher(path, config.trust_code, world.threads, world.device))
        self.tables = cache(Tablebase)

    def corpus(self, spec: Any, config: Config) -> Corpus:
        data = config.data
        sources, reading = (
            as_sources(spec, data),
            (config.model.own_units if data.engine_units else None, data.find_games),
        )
        if (key := repr((sources, reading))) not in self._corpora:
            corpus = self._corpora[key] = Corpus(sources, self._threads, self.index, *reading)
            corpus.announce()
            findings = check_sample(corpus)
            if data.check and (fatal := [finding.message for finding in findings if finding.fatal]):
                raise DataError("\n".join([*fatal, "data.check=false trains on them as they are"]))
            for finding in findings:
                log.warning("%s", finding.message)
        return self._corpora[key]


class RunData:
    """Opening them checks every path and the points of view, before any work is done."""

    def __init__(self, config: Config, library: Library) -> None:
        self._config, self._library, self.index = config, library, library.index
        data, embedded = config.data, bundled("default_data", "data")
        own_data = data.train is not None
        parts = [Source(path=str(embedded / name)) for name in ["train", *["openings"] * data.embedded_openings]]
        self._whole = library.corpus(data.train if own_data else parts, config)
        val = data.val if own_data or data.val is not None else [Source(path=str(embedded / "val"))]
        self._holdout = data.holdout if val is None else 0.0
        teacher = library.teacher(data.teacher) if data.teacher else None
        self.teacher = teacher and teacher.fingerprint
        labels = teacher, data.teacher_weight, library.tables(data.syzygy) if data.syzygy else None
        chosen = Selection(config.filter.labelled(), low=self._holdout, seed=config.seed)
        if data.teacher_plies and not teacher:
            raise ConfigError("data.teacher_plies leads to positions without labels, so it needs a data.teacher")
        self.train = self._whole.select(chosen, Relabelling(*labels, data.teacher_plies))
        self.train.name_idle_rules()

        rules = config.filter.steady() if config.val_filter is None else as_filter(config.val_filter)
        self._val: dict[str, Corpus] = {}
        for source in as_sources(val, data) if val is not None else []:
            corpus = self._open([source], rules.labelled())
            name = corpus.source_name(0)
            self._val[name if name not in self._val else f"{name}-{len(self._val) + 1}"] = corpus
        if self._holdout:
            chosen = Selection(rules.labelled(), high=self._holdout, steady=config.val_filter is None)
            self._val["held_out"] = self._whole.select(chosen, Relabelling(*labels))
        self.test = None if data.test is None else self._open(data.test, as_filter(config.test_filter).labelled())
        self.predict = None if data.predict is None else self._open(data.predict, as_filter(config.predict_filter))
        self._warn_of_shared_files()
        if units := config.model.units_per_pawn:
            stored = "scores in the engine's own formats are taken to be in those, so the net gives them back as stored"
            rule = f"{stored}, unless data.pawn_units is given" if self._whole.in_own_units else "scores are converted"
            log.info("the net's score has %s units to the pawn; %s", units, rule)

    def _open(self, spec: Any, rules: Filter) -> Corpus:
        return self._library.corpus(spec, self._config).select(Selection(rules))

    def val_sources(self, name: str) -> list[Source]:
        return self._val[name].sources

    def _warn_of_shared_files(self) -> None:
        others = [*([] if self._holdout else self._val.values()), *filter(None, [self.test])]
        trained = {_inode(file.path) for file in self.train.files} if others else set()
        for file in (file for corpus in others for file in corpus.files if _inode(file.path) in trained):
            log.warning("%s is trained on too, so its loss says nothing about new positions", file.path)

    def stream_settings(self) -> dict[str, Any]:
        """All but the ranks that a place in the stream depends on."""
        config = self._config
        weights = [source.weight for source in self.train.sources]
        filters = [source.filter for source in self.train.sources]
        return {
            "the data files": self.train.fingerprint(),
            "the sources' weights": weights if any(weights) else None,
            "the filter": asdict(config.filter),
            "the sources' filters": filters if any(filters) else None,
            "data.holdout": self._holdout,
            "data.shuffle_rows": config.data.shuffle_rows,
            "seed": config.seed,
        }

    def validation_settings(self) -> dict[str, Any]:
        """All that must stay for two validation losses to be comparable."""
        sets = [[rows.fingerprint(), asdict(rows.selection.rules), rows.selection.high] for rows in self._val.values()]
        data, own = self._config.data, [(x.filter, x.result_weight, x.teacher_weight) for x in self._whole.sources]
        labels = [self.teacher and data.teacher_weight and [self.teacher, data.teacher_weight], data.syzygy]
        labels += [list(keys) for keys in own if keys != (None,) * 3]
        found = {"sets": sets, "rows": data.val_rows, "loss": asdict(self._config.loss)}
        return found | {"labels": labels} if self._holdout and any(labels) else found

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

    def sample(self) -> Positions:
        """Some training rows."""
        return next((rows[:CHECK_ROWS] for rows in self.train.read() if len(rows)), Positions.blank(0))

    def balanced_sample(self) -> Positions:
        """Training rows whose score is near 0, from all over the data. The same in every run on it."""
        corpus, found = self.train, []
        for rows in corpus.read(corpus.spread(np.arange(len(corpus.blocks)), BALANCED_BLOCKS)):
            near = np.flatnonzero(np.abs(rows.cp) <= BALANCED_CP)
            found.append(rows[near[:: len(near) * min(len(corpus.blocks), BALANCED_BLOCKS) // BALANCED_ROWS + 1]])
        return Positions.concat(found)

    def validation_sets(self) -> dict[str, Positions]:
        """In memory, shuffled, and at most `data.val_rows` each. The same rows in every run on the same data."""
        sets = {name: self._sample(corpus) for name, corpus in self._val.items()}
        for name in [name for name, rows in sets.items() if not len(rows)]:
            if not self._holdout:
                raise DataError(
                    f"validation set {name} has no labelled rows; dropped: {describe_drops(self._val[name].dropped)}"
                )
            log.warning("no rows were held out, so there is no validation; give data.val or a larger data.holdout")
            del sets[name]
        return sets

    def _sample(self, corpus: Corpus) -> Positions:
        limit, numbers = self._config.data.val_rows, np.arange(len(corpus.blocks))
        share = corpus.selection.high
        readable = min(1.5 * limit / share, max(MAX_ROWS_READ, ENOUGH_HELD_OUT / share))
        wanted = int(np.ceil(len(numbers) * readable / max(corpus.sizes(exact=False).sum(), 1)))
        firsts = np.unique(corpus.block_source, return_index=True)[1]
        chosen = np.union1d(corpus.spread(numbers, wanted), corpus.spread(firsts, wanted))
        rows = Positions.concat(list(corpus.read(chosen)))
        if share == 1 and (len(chosen) < len(numbers) or len(rows) > limit):
            log.info("validating on a sample of %s; see data.val_rows", corpus.source_name(0))
        return rows[permutation(len(rows), [0])[:limit]]

    def write_predictions(self, net: Scorer, corpus: Corpus, path: Path) -> None:
        with atomic(path) as file:
            file.write(b"fen,cp\n")
            for rows in joined(corpus.read_all("predicting")):
                scores = pl.Series("cp", net.score_boards(rows.boards))
                file.write(
                    as_table(rows).select("fen", scores).write_csv(include_header=False, float_precision=1).encode()
                )
