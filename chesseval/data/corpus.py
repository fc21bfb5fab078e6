"""A list of sources as one numbered list of blocks, which decode to filtered rows."""

import copy
import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from chesseval.board.keys import input_keys, unit_interval
from chesseval.board.positions import Positions
from chesseval.config.data import Filter, Source
from chesseval.data.filters import kept_rows
from chesseval.data.index import Index, identity
from chesseval.data.paths import expand
from chesseval.files import usable_cores
from chesseval.formats.base import Block, DataFile
from chesseval.formats.forks import with_polars
from chesseval.formats.reader import decode_block, describe, is_uri, settle_labels
from chesseval.formats.registry import FORMATS
from chesseval.formats.streams import Cursors
from chesseval.jit import Array
from chesseval.parallel import ordered_map
from chesseval.progress_bar import progress_bar

log = logging.getLogger(__name__)

SAMPLED_BLOCKS = 4


@dataclass(frozen=True)
class Selection:
    """Which rows count: those that pass `rules` and whose hash, by game where known, is in [`low`, `high`)."""

    rules: Filter = field(default_factory=Filter)
    low: float = 0.0
    high: float = 1.0
    seed: int = 0

    def apply(self, positions: Positions, number: int, epoch: int, dropped: Counter[str]) -> Positions:
        keep = kept_rows(positions, self.rules, dropped)
        if (self.low, self.high) != (0, 1):
            place = unit_interval(input_keys(positions, by_game=True))
            outside = keep & ((place < self.low) | (place >= self.high))
            dropped["held_out"] += int(np.count_nonzero(outside))
            keep ^= outside
        rows = np.flatnonzero(keep)
        if self.rules.random_skip:
            # Other rows in each epoch, but always as many, so that an epoch's length is known.
            skipped = round(self.rules.random_skip * len(rows))
            rows = np.sort(np.random.default_rng([self.seed, epoch, number]).permutation(rows)[skipped:])
            dropped["random_skip"] += skipped
        return positions if len(rows) == len(positions) else positions[rows]


class Corpus:
    def __init__(self, sources: Sequence[Source], threads: int | None = None, index: Index | None = None) -> None:
        self.sources, self.index = list(sources), index or Index()
        self.threads = usable_cores() if threads is None else threads
        self.selection = Selection()
        named = [(number, path) for number, source in enumerate(sources) for path in expand(source.path)]
        scanned = ordered_map(lambda item: self.index.scan(item[1], sources[item[0]]), named, self.threads)
        self.files = settle_labels(list(scanned))
        self.blocks = [block for file in self.files for block in file.scan.blocks]
        self.file_source = np.array([number for number, _ in named])
        self.block_file = np.repeat(np.arange(len(self.files)), [len(file.scan.blocks) for file in self.files])
        self.block_source = self.file_source[self.block_file]
        self._drops: dict[int, Counter[str]] = {}

    def select(self, selection: Selection) -> "Corpus":
        """The same files, with another choice of rows."""
        chosen = copy.copy(self)
        chosen.selection, chosen._drops = selection, {}
        return chosen

    def source_name(self, number: int) -> str:
        source = self.sources[number]
        return source.name or Path(source.path).name

    def announce(self) -> None:
        """Say how the files are read, a line for those that are read alike."""
        alike = defaultdict(list)
        for file in self.files:
            alike[describe(file) if file.scan.blocks else "empty"].append(file.path)
        for description, paths in alike.items():
            log.info("%s%s: %s", paths[0], f" and {len(paths) - 1:,} more" if paths[1:] else "", description)

    def fingerprint(self) -> str:
        """Of the files' names, sizes and meaning, wherever they lie."""
        sizes = [0 if is_uri(file.path) else Path(file.path).stat().st_size for file in self.files]
        facts = [(Path(file.path).name, file.labels, file.scan.blocks) for file in self.files]
        return hashlib.sha256(repr((sizes, facts)).encode()).hexdigest()[:16]

    @property
    def dropped(self) -> Counter[str]:
        """Rows dropped for each reason, in the blocks read so far, each block counted once."""
        return sum(list(self._drops.values()), Counter())

    def read(self, numbers: Iterable[int] | None = None, epoch: int = 0) -> Generator[Positions]:
        """The selected rows of these blocks (default: all), a `Positions` for each, in order."""

        def fetched() -> Iterator[tuple[int, DataFile, Block, bytes]]:
            for number in range(len(self.blocks)) if numbers is None else numbers:
                file, block = self.files[self.block_file[number]], self.blocks[number]
                yield int(number), file, block, b"" if FORMATS[file.format].reads_itself else cursors.read(file, block)

        def decode(item: tuple[int, DataFile, Block, bytes]) -> Positions:
            number, file, block, data = item
            if FORMATS[file.format].uses_polars:
                positions, bad = with_polars(
                    decode_block, replace(file, scan=replace(file.scan, blocks=[])), block, data
                )
            else:
                positions, bad = decode_block(file, block, data)
            if bad and number not in self._drops:
                log.warning(
                    "%s: skipped %s bad row(s) from %s %s on", file.path, bad, FORMATS[file.format].unit, block.first
                )
            positions.source[:] = self.block_source[number]
            dropped = Counter(bad_rows=bad)
            positions = self.selection.apply(positions, number, epoch, dropped)
            self._drops[number] = dropped
            return positions

        with closing(Cursors()) as cursors:
            yield from ordered_map(decode, fetched(), self.threads)

    def read_all(self, purpose: str) -> Iterable[Positions]:
        """`read`, with a progress bar."""
        return progress_bar("block", self.read(), total=len(self.blocks), desc=purpose)

    def spread(self, numbers: Array, count: int) -> Array:
        """At most `count` of these blocks, evenly spread, and cheap to reach: no deep seek in a compressed file."""
        if len(numbers) <= count:
            return numbers
        depth = numbers - np.searchsorted(self.block_file, self.block_file[numbers])
        sequential = np.array([file.sequential for file in self.files])[self.block_file[numbers]]
        near = numbers[~sequential | (depth < count)]
        return near[np.unique(np.linspace(0, len(near) - 1, count).round().astype(int))]

    def sizes(self, exact: bool) -> Array:
        """Selected rows in each block: counted, or estimated from a few blocks of each weighted source."""
        if exact:
            files = [(identity(file.path), file.labels, file.scan.layout) for file in self.files]
            key = "count " + hashlib.sha256(repr((files, self.selection)).encode()).hexdigest()
            if key not in self.index.entries:
                self.index.entries[key] = [len(rows) for rows in self.read_all("counting rows")]
            return np.array(self.index.entries[key], np.int64)
        sizes = np.array([block.rows for block in self.blocks], np.float64)
        if any(source.weight for source in self.sources):
            for source in np.unique(self.block_source):
                own = np.flatnonzero(self.block_source == source)
                sample = self.spread(own, SAMPLED_BLOCKS)
                sizes[own] *= max(sum(map(len, self.read(sample))), 1) / sizes[sample].sum()
        return np.ceil(sizes).astype(np.int64)
