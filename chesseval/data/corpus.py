"""A list of sources as one numbered list of blocks, which decode to filtered rows."""

import copy
import hashlib
import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from chesseval.board.groups import group_rows
from chesseval.board.positions import Positions
from chesseval.config.data import Source
from chesseval.data.bad_row_log import BadRowLog
from chesseval.data.contradictions import LabelCheck
from chesseval.data.drop_counts import DropCounts
from chesseval.data.file_change_guard import FileChangeGuard
from chesseval.data.filters import idle_rules
from chesseval.data.index import Index, identity
from chesseval.data.opening import (
    Expectations,
    Listed,
    and_more,
    is_unpacked,
    list_files,
    open_files,
    unpack_large_files,
)
from chesseval.data.relabelling import Relabelling
from chesseval.data.selection import KnownMasks, Selection, cut_into_blocks
from chesseval.errors import DataError
from chesseval.formats.base import DataFile
from chesseval.formats.conventions import reading_key
from chesseval.formats.reader import FetchedBlock, decode_blocks, describe, download, fetch_block
from chesseval.formats.registry import FORMATS
from chesseval.runtime.forks import with_polars
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import usable_cores
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.secrets import is_uri
from chesseval.runtime.threads import ordered_map
from chesseval.storage.cursors import Cursors
from chesseval.storage.paths import name_of
from chesseval.storage.remote import CONNECTIONS, downloads_shown
from chesseval.storage.streams import HEAD_BYTES, split_member

log = logging.getLogger(__name__)

SAMPLED_BLOCKS = 4
SAMPLED_SOURCES = 16
JOINED_ROWS = 1 << 17  # small blocks are decoded together, up to this many rows
_EVERY_ROW, _BARE_ROW = Selection(), Positions.of(np.zeros((1, 4), np.int64))


class Corpus:
    def __init__(
        self,
        sources: Sequence[Source],
        threads: int | None = None,
        index: Index | None = None,
        expected: Expectations | None = None,
        listed: Listed | None = None,
        shuffled: bool = False,
    ) -> None:
        """Open the files in `listed`, or by default all the sources'. Large packed ones are unpacked if `shuffled`."""
        self.sources, self.index = list(sources), index or Index()
        self.threads = usable_cores() if threads is None else threads
        self.selection, self.relabelling = _EVERY_ROW, Relabelling()
        self.finds_games = True  # whether to infer games in formats that do not mark them
        self.watcher: Callable[[int, Positions], None] | None = None  # called with each block's selected rows
        listed = listed or list_files(sources)
        unpacked = unpack_large_files(listed, self.threads) if shuffled else set()
        opened = open_files(sources, listed, self.index, self.threads, expected or Expectations())
        self.files, self._stamps, self._disagreements = opened
        self.blocks = [block for file in self.files for block in file.scan.blocks]
        self.block_file = np.repeat(np.arange(len(self.files)), [len(file.scan.blocks) for file in self.files])
        self.block_source = np.array([number for number, _ in listed])[self.block_file]
        in_order = [file.sequential and not is_unpacked(file, unpacked) for file in self.files]
        self.block_sequential = np.array(in_order)[self.block_file]
        self._kinds = [
            (reading_key(file), repr(sources[number].filter), sources[number].teacher_weight)
            for file, (number, _) in zip(self.files, listed, strict=True)
        ]
        self.change_guard = FileChangeGuard([file.path for file in self.files], self._stamps, self.block_file)
        self.bad_row_log = BadRowLog(self.block_source)
        self.label_check: LabelCheck | None = None
        self.drops, self._masks = DropCounts(len(self.blocks)), KnownMasks()

    def check_labels(self) -> None:
        """Check the points of view of a few blocks now, and those of all others when they are first read."""
        self.label_check = LabelCheck(self.sources, self.files, self.block_file, self.block_source)
        firsts = np.unique(self.block_source, return_index=True)[1]
        everywhere = self.spread(np.arange(len(self.blocks)), SAMPLED_BLOCKS)
        for _ in self.read(np.union1d(everywhere, self.spread(firsts, SAMPLED_SOURCES)), games=False):
            pass

    @property
    def assumed_units(self) -> dict[str, float]:
        """Map each format whose unit was not stated to the unit in which most of its files are read."""
        counts = Counter((file.format, file.labels.pawn_units) for file in self.files if file.assumes_unit)
        return {name: float(units or 100) for (name, units), _ in reversed(counts.most_common())}

    def select(self, selection: Selection, relabelling: Relabelling | None = None) -> "Corpus":
        """Return a corpus of the same files with another selection of rows. Filters see the stored labels."""
        chosen = copy.copy(self)
        chosen.selection, chosen.relabelling = selection, relabelling or Relabelling()
        chosen.drops, chosen._masks = DropCounts(len(self.blocks)), KnownMasks()
        return chosen

    def unfiltered(self) -> "Corpus":
        return self.select(_EVERY_ROW)

    def untaught(self) -> "Corpus":
        """Return the same rows without the cost of their new labels, for counting them."""
        bare = copy.copy(self)
        bare.relabelling = Relabelling(self.relabelling.teacher, self.relabelling.weight, is_idle=True)
        return bare

    def selection_of(self, number: int) -> Selection:
        """Return the selection for source `number`. Until `select` is called, every row is selected."""
        source, selection = self.sources[number], self.selection
        rules = selection.rules if selection is _EVERY_ROW else source.rules(selection.rules)
        rules = rules.steady() if selection.steady else rules
        has_teacher = self.relabelling.teaches(source.teacher_weight)
        return replace(selection, rules=replace(rules, drop_unlabelled=False) if has_teacher else rules)

    @property
    def changes_by_epoch(self) -> bool:
        skips_at_random = any(self.selection_of(number).rules.at_random for number in range(len(self.sources)))
        return skips_at_random or self.relabelling.plies > 0

    def log_idle_rules(self) -> None:
        """Log the filter rules that cannot apply to a source, judging by its first block in each format."""
        wanted: dict[tuple[object, ...], int] = {}
        for number, source in enumerate(self.sources):
            if idle_rules(_BARE_ROW, self.selection_of(number).rules):
                for block in np.flatnonzero(self.block_source == number).tolist():
                    wanted.setdefault((source.filter and number, *reading_key(self.file_of(block))), block)
        for block, rows in zip(wanted.values(), self.unfiltered().read(wanted.values()), strict=True):
            for rule, lacking in idle_rules(rows, self.selection_of(self.block_source[block]).rules).items():
                level = logging.INFO if rule == "drop_tactical" else logging.WARNING  # that one is on by default
                log.log(level, "%s has no %s, so %s cannot apply", self.file_of(block).path, lacking, rule)

    @property
    def local_files(self) -> list[Path]:
        return [Path(path) for path in {split_member(file.path)[0] for file in self.files} if not is_uri(path)]

    def file_of(self, block: int) -> DataFile:
        return self.files[self.block_file[block]]

    def source_name(self, number: int) -> str:
        source = self.sources[number]
        return source.name or name_of(source.path)

    def announce(self) -> None:
        """Log how the files are read, with one line for all those that are read alike."""
        alike = defaultdict(list)
        for file in self.files:
            alike[describe(file) if file.scan.blocks else "empty"].append(file.path)
        for description, paths in alike.items():
            log.info("%s: %s", and_more(paths), description)
        for warning in self.warnings():
            log.warning("%s", warning)

    def warnings(self) -> list[str]:
        """Return the warnings about how the labels' meaning was found, each once."""
        paths = defaultdict(list)
        for file in self.files:
            for warning in file.scan.warnings:
                paths[warning].append(file.path)
        return [*self._disagreements, *(f"{and_more(some)}: {warning}" for warning, some in paths.items())]

    def fingerprint(self) -> str:
        """Hash the files' names without folders, first bytes, blocks and labels. Runs store it: keep it stable."""
        facts = []
        for file in self.files:
            labels, name = file.labels, name_of(file.path)
            meaning = [labels.score_pov, labels.result_pov, labels.pawn_units, labels.result_coding]
            facts.append((name, file.head_checksum, meaning, list(map(tuple, file.scan.blocks))))
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def content_hash(self) -> str:
        """Hash the bytes that `fingerprint` does not look at. For a remote object, that already covers its version."""
        long = {
            split_member(file.path)[0]: stamp
            for file, stamp in zip(self.files, self._stamps, strict=True)
            if not is_uri(file.path) and (file.sequential or stamp.size > HEAD_BYTES // 2)
        }
        return self.index.content_hash(long, self.threads)

    @property
    def dropped(self) -> Counter[str]:
        """Count the rows dropped for each reason in the blocks read so far. A block read twice counts once."""
        return self.drops.totals()

    def kind_of(self, block: int) -> object:
        """Return a key that is equal for blocks that are read and selected in the same way."""
        return self._kinds[self.block_file[block]]

    def _downloaded(self, number: int) -> int:
        download(self.file_of(number), self.blocks[number])
        return number

    def fetch(self, numbers: Iterable[int]) -> Generator[tuple[int, FetchedBlock]]:
        """Yield the blocks with their numbers and their bytes. Those that lie elsewhere are downloaded ahead."""
        with ExitStack() as stack:
            cursors, numbers = stack.enter_context(closing(Cursors())), map(int, numbers)
            if any(is_uri(source.path) for source in self.sources):
                stack.enter_context(downloads_shown())
                numbers = stack.enter_context(closing(ordered_map(self._downloaded, numbers, CONNECTIONS)))
            for number in numbers:
                file = self.file_of(number)
                try:
                    block, data = fetch_block(file, self.blocks[number], cursors)
                except DataError:
                    self.change_guard.check_unchanged(number, b"")
                    raise
                if len(file.scan.blocks) > 1:  # `with_polars` may have to pickle it
                    file = replace(file, scan=replace(file.scan, blocks=file.scan.blocks[:1]))
                yield number, (file, block, data)

    def _grouped(self, fetched: Iterable[tuple[int, FetchedBlock]]) -> Iterator[dict[int, FetchedBlock]]:
        """Yield the blocks by number, in groups that can be decoded together."""
        group: dict[int, FetchedBlock] = {}
        rows, kind = 0, None
        for number, (file, block, data) in fetched:
            kind, previous_kind = self.kind_of(number) if file.scan.joinable else None, kind
            if group and (not kind or kind != previous_kind or rows + block.rows > JOINED_ROWS or number in group):
                yield group
                group, rows = {}, 0
            group[number] = file, block, data
            rows += block.rows
        if group:
            yield group

    def _decode(self, group: dict[int, FetchedBlock], epoch: int, games: bool) -> list[Positions]:
        numbers, parts = list(group), list(group.values())
        games |= self.needs_games(numbers, self._masks)
        uses_polars = FORMATS[self.file_of(numbers[0]).format].uses_polars
        try:
            positions, yields = with_polars(decode_blocks, parts, games) if uses_polars else decode_blocks(parts, games)
        finally:  # if a file has changed, that explains a decoding error better than the error does
            for number, (_, _, data) in group.items():
                self.change_guard.check_unchanged(number, data)
        for number, found in zip(numbers, yields, strict=True):
            self.bad_row_log.note(number, found)
        blocks, dropped = self.selected(
            positions, numbers, numbers, [found.rows for found in yields], epoch, games, self._masks
        )
        self.drops.note_blocks(numbers, {"bad_rows": [found.skipped for found in yields], **dropped})
        return blocks

    def needs_games(self, names: list[int], masks: KnownMasks) -> bool:
        """Say whether the games of these blocks or pieces must be found, to select their rows."""
        return self.selection.holds_out and not masks.has(names)

    def selected(
        self,
        positions: Positions,
        numbers: list[int],
        names: list[int],
        lengths: list[int],
        epoch: int,
        games: bool,
        masks: KnownMasks,
    ) -> tuple[list[Positions], dict[str, Array]]:
        """Check, select and relabel the rows of blocks or of pieces, which lie end to end. Returns the drops too.

        `numbers` are the blocks', and `names` tell each piece from all other pieces and blocks.
        """
        if (sources := self.block_source[numbers].astype(np.int32)).any():
            positions.source[:] = np.repeat(sources, lengths)
        if self.label_check:
            self.label_check.check(positions, numbers, lengths)
        if games and self.finds_games:
            group_rows(positions, lengths)
        source = int(self.block_source[numbers[0]])
        selection = self.selection_of(source)
        if masks.has(names):
            keep, dropped = masks.mask(names), dict[str, Array]()
        else:
            keep, dropped = selection.kept(positions, names, lengths, epoch)
            if dropped and not selection.rules.at_random:
                masks.note(names, lengths, keep)
        blocks = cut_into_blocks(positions, keep, lengths)
        for name, rows in zip(names, blocks, strict=True):
            if self.watcher:
                self.watcher(name, rows)
            weight, repeats = self.sources[source].teacher_weight, not selection.rules.at_random
            self.relabelling.apply(rows, weight, selection.seed, epoch, name, repeats)
        return blocks, dropped

    def read(self, numbers: Iterable[int] | None = None, epoch: int = 0, games: bool = True) -> Generator[Positions]:
        """Yield the selected rows of these blocks (default: all), one `Positions` for each, in order.

        Without `games`, the rows' games are identified only if the selection needs them.
        """
        with closing(self.fetch(range(len(self.blocks)) if numbers is None else numbers)) as fetched:
            decoded = ordered_map(lambda group: self._decode(group, epoch, games), self._grouped(fetched), self.threads)
            with closing(decoded):
                for blocks in decoded:
                    yield from blocks

    def read_all(self, purpose: str) -> Iterable[Positions]:
        """Read every block, with a progress bar."""
        return progress_bar("block", self.read(), total=len(self.blocks), desc=purpose)

    def spread(self, numbers: Array, count: int) -> Array:
        """Choose up to `count` of these blocks, evenly spread, and none deep inside a compressed file."""
        if len(numbers) <= count:
            return numbers
        depth = numbers - np.searchsorted(self.block_file, self.block_file[numbers])
        near = numbers[~self.block_sequential[numbers] | (depth < count)]
        return near[np.unique(np.linspace(0, len(near) - 1, count).round().astype(int))]

    def about(self, rows: int) -> Array:
        """Choose blocks from all over the data that store about so many rows, or a few if each has more."""
        count = math.ceil(len(self.blocks) * rows / max(self.stored_rows, 1))
        return self.spread(np.arange(len(self.blocks)), max(count, 2))

    @property
    def stored_rows(self) -> int:
        """Return the rows before any is dropped. For some formats that is an estimate."""
        return sum(block.rows for block in self.blocks)

    def sizes(self, exact: bool) -> Array:
        """Return each block's number of selected rows: counted, or estimated from a sample of each weighted source."""
        if exact:
            files = [
                (identity(file.path, stamp), file.labels, file.scan.layout)
                for file, stamp in zip(self.files, self._stamps, strict=True)
            ]
            selections = [self.selection_of(number) for number in range(len(self.sources))]
            key = "count " + hashlib.sha256(repr((files, selections, self.finds_games)).encode()).hexdigest()
            if key not in self.index.entries:
                self.index.entries[key] = [len(rows) for rows in self.untaught().read_all("counting rows")]
            return np.array(self.index.entries[key], np.int64)
        sizes = np.array([block.rows for block in self.blocks], np.float64)
        if any(source.weight for source in self.sources):
            for source in np.unique(self.block_source):
                in_source = np.flatnonzero(self.block_source == source)
                sample = self.spread(in_source, SAMPLED_BLOCKS)
                sizes[in_source] *= max(sum(map(len, self.read(sample))), 1) / sizes[sample].sum()
        return np.ceil(sizes).astype(np.int64)
