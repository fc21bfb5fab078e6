"""`chesseval convert`. All is written in a scratch folder beside the output, and moved into place at the end."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from chesseval.board.keys import input_keys, unit_interval
from chesseval.board.positions import Positions
from chesseval.config.checks import within
from chesseval.data.corpus import Corpus
from chesseval.data.spool import Spool, find_repeats
from chesseval.errors import ConfigError, DataError
from chesseval.formats.parquet import BLOCK_ROWS
from chesseval.formats.writers import NEED_BOTH_LABELS, PARQUET, as_table, encode, ending_of
from chesseval.storage.objects import is_uri
from chesseval.storage.writing import PARTIAL, rename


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
        """The files of the main part and, with `split`, the one of the held-out part."""
        ending = ending_of(self.out)
        stem = self.out.name[: -len(ending)]
        shards = [self.out.with_name(f"{stem}-{number:05d}{ending}") for number in range(self.shards)]
        main = shards if self.shards > 1 else [self.out]
        return [main, [self.out.with_name(f"{stem}.val{ending}")]] if self.split else [main]


@contextmanager
def _scratch_beside(out: Path) -> Iterator[Path]:
    """A write that fails there is reported under the output's name."""
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(PARTIAL, ".chesseval-", out.parent) as name:
            yield Path(name)
    except (OSError, pl.exceptions.ComputeError) as error:
        in_polars = re.search(r"\(os error (\d+)\)", str(error))
        number = int(in_polars[1]) if in_polars else getattr(error, "errno", None)
        if number is None:
            raise
        raise OSError(number, os.strerror(number), str(out)) from error


class _Output:
    """One file in the scratch folder. Parquet is written in parts, which are joined at the end."""

    def __init__(self, scratch: Path, target: Path) -> None:
        self.target, self.rows = target, 0
        self._path, self._ending = scratch / target.name, ending_of(target)
        self._parts: list[Path] = []

    def add(self, positions: Positions) -> None:
        self.rows += len(positions)
        if self._ending == PARQUET:
            self._parts.append(self._path.with_name(f"{self._path.name}.{len(self._parts)}"))
            as_table(positions).write_parquet(self._parts[-1], compression="lz4")
        else:
            with self._path.open("ab") as file:
                file.write(encode(positions, self._ending))

    def finish(self) -> None:
        if not self.rows:
            self.add(Positions.blank(0))
        if self._parts:
            pl.scan_parquet(self._parts, glob=False).sink_parquet(self._path, row_group_size=BLOCK_ROWS)
            for part in self._parts:
                part.unlink()
        with self._path.open("rb+") as file:
            os.fsync(file.fileno())

    def publish(self) -> None:
        rename(self._path, self.target)


def _completed(positions: Positions, plan: Conversion, path: str, dropped: Counter[str]) -> Positions:
    for labels, fill in ((positions.cp, plan.fill_cp), (positions.result, plan.fill_result)):
        if fill is not None:
            labels[np.isnan(labels)] = fill
    incomplete = np.isnan(positions.cp) | np.isnan(positions.result)
    if plan.drop_incomplete:
        dropped["incomplete"] += int(incomplete.sum())
        return positions[~incomplete]
    if ending_of(plan.out).startswith(NEED_BOTH_LABELS) and incomplete.any():
        absent = "score" if np.isnan(positions.cp).any() else "result"
        advice = "use --drop-incomplete, --fill-cp or --fill-result, or write CSV or Parquet"
        raise DataError(f"{path} has rows with no {absent}, which bullet's formats cannot mark as absent; {advice}")
    return positions


def _rows(corpus: Corpus, plan: Conversion, scratch: Path, expected: int, dropped: Counter[str]) -> Iterator[Positions]:
    def complete(counts: Counter[str]) -> Iterator[Positions]:
        for number, rows in enumerate(corpus.read_all("reading")):
            yield _completed(rows, plan, corpus.files[corpus.block_file[number]].path, counts)

    if not plan.dedupe:
        yield from complete(dropped)
        return
    for repeats, rows in zip(find_repeats(complete(Counter()), scratch, expected), complete(dropped), strict=True):
        dropped["duplicate"] += int(repeats.sum())
        yield rows[~repeats]


def _deal_evenly(spool: Spool, outputs: list[_Output]) -> None:
    done = 0
    for rows in spool.drain():
        shard = np.arange(done, done + len(rows)) * len(outputs) // spool.rows
        for number, start, count in zip(*np.unique(shard, return_index=True, return_counts=True), strict=True):
            outputs[number].add(rows[start : start + count])
        done += len(rows)


def convert(corpus: Corpus, plan: Conversion) -> tuple[dict[Path, int], Counter[str]]:
    """Returns the rows in each file written, and those dropped for each reason."""
    inputs = [file.path for file in corpus.files if not is_uri(file.path)]
    for target in (name for part in plan.names() for name in part if name.exists()):
        if target.is_dir() or any(target.samefile(path) for path in inputs):
            raise ConfigError(
                f"{target} is {'a folder' if target.is_dir() else 'one of the inputs'}; choose another --out"
            )
    expected = int(corpus.sizes(exact=False).sum())
    dropped: Counter[str] = Counter()

    with _scratch_beside(plan.out) as scratch:
        parts = [[_Output(scratch, target) for target in targets] for targets in plan.names()]
        seed = plan.seed if plan.shuffle else None
        sinks = [Spool(scratch, expected, seed) if plan.shuffle or len(part) > 1 else part[0] for part in parts]
        for rows in _rows(corpus, plan, scratch, expected, dropped):
            if plan.split:
                held_out = unit_interval(input_keys(rows, by_game=True)) < plan.split
                sinks[1].add(rows[held_out])
                rows = rows[~held_out]
            sinks[0].add(rows)
        for sink, part in zip(sinks, parts, strict=True):
            if isinstance(sink, Spool):
                _deal_evenly(sink, part)
        outputs = [output for part in parts for output in part]
        for output in outputs:
            output.finish()
        for output in outputs:
            output.publish()
    return {output.target: output.rows for output in outputs}, corpus.dropped + dropped
