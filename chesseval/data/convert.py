"""`chesseval convert`. Files are written in a scratch folder beside the output, and moved into place at the end."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from chesseval.board.chains import chain_starts, settle_moves
from chesseval.board.keys import input_keys, unit_interval
from chesseval.board.positions import Positions
from chesseval.config.checks import within
from chesseval.config.data import Reading
from chesseval.data.corpus import Corpus
from chesseval.data.disk_shuffler import DiskShuffler, find_repeats
from chesseval.data.holdout import caveat, hash_share
from chesseval.data.stale_shards import find_stale_shards, replace_stale_shards
from chesseval.errors import ConfigError, DataError
from chesseval.formats import writers
from chesseval.formats.parquet import BLOCK_ROWS
from chesseval.formats.pawn_worth import check_units, unit_note_path
from chesseval.formats.reader import scan_file
from chesseval.formats.writers import GAMES, NEED_RESULTS, NEED_SCORES, VIRI, as_table, encode, ending_of
from chesseval.storage.row_groups import write_rows
from chesseval.storage.writing import Staging, write_json

log = logging.getLogger(__name__)

_GIVEN_A_MOVE = "given a move"


@dataclass(frozen=True)
class Conversion:
    out: Path
    shuffle: bool = False
    dedupe: bool = False
    split: float = 0.0
    shards: int = 1
    seed: int = 0
    fill_cp: float | None = None
    fill_result: float | None = None
    drop_incomplete: bool = False

    def __post_init__(self) -> None:
        within("--split", self.split, 0, 0.999)
        within("--shards", self.shards, 1, 99_999)
        within("--seed", self.seed, 0)
        within("--fill-cp", self.fill_cp, -32767, 32767)
        if self.fill_result not in (None, 0, 0.5, 1):
            raise ConfigError(f"--fill-result must be 0, 0.5 or 1, not {self.fill_result}")

    def names(self) -> list[list[Path]]:
        """Return the paths of the main part and, with `split`, the path of the held-out part."""
        ending = ending_of(self.out)
        stem = self.out.name[: -len(ending)]
        shards = [self.out.with_name(f"{stem}-{number:05d}{ending}") for number in range(self.shards)]
        main = shards if self.shards > 1 else [self.out]
        return [main, [self.out.with_name(f"{stem}.val{ending}")]] if self.split else [main]


class _Output:
    """An output file while it is being written in the scratch folder."""

    def __init__(self, staging: Staging, target: Path) -> None:
        self.target, self.path = target, staging.path_for(target)
        self.rows = 0
        self._ending = ending_of(target)
        self._parts: list[Path] = []  # Parquet cannot be appended to, so it is joined at the end
        self._last_game = Positions.blank(0)  # held back, since the next rows may continue it

    def _write(self, positions: Positions) -> None:
        if self._ending == writers.PARQUET:
            self._parts.append(self.path.with_name(f".{self.path.name}.{len(self._parts)}"))
            self._parts[-1].write_bytes(as_table(positions).write_ipc_stream(None, compression="lz4").getbuffer())
        else:
            with self.path.open("ab") as file:
                file.write(encode(positions, self._ending))

    def add(self, positions: Positions) -> None:
        self.rows += len(positions)
        if self._ending.startswith(GAMES) and len(positions):
            positions = Positions.concat([self._last_game, positions])
            last = np.flatnonzero(chain_starts(positions))[-1]
            positions, self._last_game = positions[:last], positions[last:]
        self._write(positions)

    def finish(self) -> None:
        if len(self._last_game) or not self.rows:
            self._write(self._last_game)
        if self._parts:
            write_rows(self.path, (pl.read_ipc_stream(part.read_bytes()) for part in self._parts), BLOCK_ROWS)
            for part in self._parts:
                part.unlink()
        with self.path.open("rb+") as file:
            os.fsync(file.fileno())


def _completed(positions: Positions, plan: Conversion, path: str, counts: Counter[str]) -> Positions:
    """Fill in or drop what the rows lack, and refuse rows that the output's format cannot hold."""
    ending = ending_of(plan.out)
    for labels, fill in ((positions.cp, plan.fill_cp), (positions.result, plan.fill_result)):
        if fill is not None:
            labels[np.isnan(labels)] = fill
    if plan.drop_incomplete:
        incomplete = np.isnan(positions.cp) | np.isnan(positions.result)
        counts["incomplete"] += int(incomplete.sum())
        positions = positions[~incomplete]
    for name, labels, needing in (("score", positions.cp, NEED_SCORES), ("result", positions.result, NEED_RESULTS)):
        if ending.startswith(needing) and np.isnan(labels).any():
            advice = "use --drop-incomplete, --fill-cp or --fill-result, or write CSV or Parquet"
            raise DataError(f"{path} has rows with no {name}, which {ending} cannot mark as absent; {advice}")
    if ending.startswith(NEED_RESULTS) and (positions.result % 0.5).any():
        raise DataError(f"{path} has results between a loss, a draw and a win, which {ending} cannot hold")
    if ending.startswith(GAMES):
        counts[_GIVEN_A_MOVE] += settle_moves(positions, fill=ending.startswith(VIRI))
    if ending.startswith(VIRI):
        counts["no_legal_move"] += int(np.count_nonzero(positions.move == 0))
        return positions[positions.move != 0]
    return positions


def _rows(corpus: Corpus, plan: Conversion, scratch: Path, expected: int, dropped: Counter[str]) -> Iterator[Positions]:
    def complete(counts: Counter[str]) -> Iterator[Positions]:
        for number, rows in enumerate(corpus.read_all("reading")):
            yield _completed(rows, plan, corpus.file_of(number).path, counts)

    if not plan.dedupe:
        yield from complete(dropped)
        return
    for repeats, rows in zip(find_repeats(complete(Counter()), scratch, expected), complete(dropped), strict=True):
        dropped["duplicate"] += int(repeats.sum())
        yield rows[~repeats]


def _deal_evenly(shuffler: DiskShuffler, outputs: list[_Output], by_game: bool) -> None:
    done = 0
    for rows in shuffler.drain():
        shard = np.arange(done, done + len(rows)) * len(outputs) // shuffler.rows
        if by_game:
            shard = np.maximum.accumulate(shard * chain_starts(rows))
        for number, start, count in zip(*np.unique(shard, return_index=True, return_counts=True), strict=True):
            outputs[number].add(rows[start : start + count])
        done += len(rows)


def _note_units(staging: Staging, outputs: list[_Output]) -> None:
    """A binpack cannot state its unit. If material would suggest a wrong one, write it to a hidden file beside it."""
    files = [scan_file(str(output.path), Reading(format="binpack")) for output in outputs]
    readings = [check_units(files, sources, {}) for sources in ([0] * len(files), range(len(files)))]
    if any(reading != files for reading in readings):
        for output, file in zip(outputs, files, strict=True):
            note = {"head_checksum": file.head_checksum, "pawn_units": file.labels.pawn_units}
            write_json(staging.path_for(unit_note_path(output.target)), note)


def convert(corpus: Corpus, plan: Conversion) -> tuple[dict[Path, int], Counter[str]]:
    """Return the number of rows in each file written, and the number dropped for each reason."""
    targets = [name for part in plan.names() for name in part]
    stale = find_stale_shards(plan.out, targets, corpus.local_files)
    expected = int(corpus.sizes(exact=False).sum())
    by_game = ending_of(plan.out).startswith(GAMES)
    share = hash_share(corpus, plan.split)
    dropped, caveats = Counter[str](), Counter[str | None]()

    with Staging() as staging:
        parts = [[_Output(staging, target) for target in part] for part in plan.names()]
        scratch = parts[0][0].path.parent
        new_shuffler = partial(DiskShuffler, scratch, expected, plan.seed if plan.shuffle else None, by_game)
        sinks = [new_shuffler() if plan.shuffle or len(part) > 1 else part[0] for part in parts]
        for rows in _rows(corpus, plan, scratch, expected, dropped):
            if plan.split:
                held_out = unit_interval(input_keys(rows, by_game=True)) < share
                caveats[caveat(rows)] += len(rows)
                sinks[1].add(rows[held_out])
                rows = rows[~held_out]
            sinks[0].add(rows)
        for sink, part in zip(sinks, parts, strict=True):
            if isinstance(sink, DiskShuffler):
                _deal_evenly(sink, part, by_game)
        outputs = [output for part in parts for output in part]
        for output in outputs:
            output.finish()
        if ending_of(plan.out).startswith(writers.BINPACK):
            _note_units(staging, outputs)
        replace_stale_shards(staging, plan.out, {output.target: output.path for output in outputs}, stale)
    for text, count in caveats.items():
        if text and count > caveats.total() / 10:
            log.warning("%s: %s", targets[-1], text)
    if count := dropped.pop(_GIVEN_A_MOVE, 0):
        log.warning("viriformat needs a move in each row, so %s without one got a legal move, quiet if possible", count)
    return {output.target: output.rows for output in outputs}, corpus.dropped + dropped
