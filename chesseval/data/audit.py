"""`chesseval inspect`: one pass over the data, in bounded memory."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from chesseval.board.keys import input_keys, position_keys
from chesseval.board.positions import MATE_THRESHOLD, Marker, Positions
from chesseval.config.data import FILTERS
from chesseval.data.corpus import Corpus
from chesseval.data.filters import kept_rows
from chesseval.data.scale_fit import ScaleFit, is_plausible
from chesseval.formats.reader import describe
from chesseval.runtime.jit import Array

MAX_KEYS = 8_000_000  # beyond this many rows, duplicates and overlap are estimated from a share of the hashes
MAX_COMPARED_SOURCES = 32
_SCORES = np.arange(-32768, 32768)
_SCORE_EDGES = [-2000, -1000, -500, -250, -100, -25, 26, 101, 251, 501, 1001, 2001]


def _spikes(counts: Array) -> dict[int, int]:
    """Count scores far more common than their neighbours, such as clamps and markers. Draws make 0 common anyway."""
    around = np.convolve(counts, np.ones(21), "same") - counts
    least = np.where(_SCORES == 0, 0.25, 0.01) * counts.sum()
    spiked = (counts >= np.maximum(least, 20)) & (counts > 2 * around) & (np.abs(_SCORES) < MATE_THRESHOLD)
    return dict(zip(_SCORES[spiked].tolist(), counts[spiked].tolist(), strict=True))


class _Statistics:
    def __init__(self, key_shift: int) -> None:
        self.key_shift = key_shift
        self.counts: Counter[str] = Counter()
        self.unquiet: Counter[str] = Counter()
        self.scores = np.zeros(len(_SCORES), np.int64)
        self.scale_fit = ScaleFit()  # of the rows that `filter=quiet` keeps, as in a run
        self.pieces = np.zeros(33, np.int64)
        self.keys: list[Array] = []
        self.by_source: dict[int, list[Array]] = {}
        self.add(Positions.blank(0), 0, compare=False)  # so that every count exists

    def _sampled(self, keys: Array) -> Array:
        return keys[keys & ((1 << self.key_shift) - 1) == 0]

    def add(self, rows: Positions, source: int, compare: bool) -> None:
        has_cp, has_result = ~np.isnan(rows.cp), ~np.isnan(rows.result)
        masks = {
            "positions": np.ones(len(rows), bool),
            "with_cp": has_cp,
            "with_result": has_result,
            "unlabelled": ~has_cp & ~has_result,
            "with_move": rows.move != 0,
            "black_to_move": rows.black_to_move,
            "mates": rows.is_mate,
            **{marker.name.lower(): rows.marker == marker for marker in Marker if marker},
            **{name: rows.result == value for name, value in (("white_wins", 1), ("draws", 0.5), ("black_wins", 0))},
            "in_sequence": (rows.game[1:] == rows.game[:-1]) & (rows.game[1:] & 1 == 1),
        }
        self.counts.update({name: int(np.count_nonzero(mask)) for name, mask in masks.items()})
        self.scale_fit.add(rows[kept_rows(rows, FILTERS["quiet"], self.unquiet)])
        bins = np.rint(rows.cp[has_cp]).astype(np.int64) - _SCORES[0]
        self.scores += np.bincount(bins, minlength=len(_SCORES))
        self.pieces += np.bincount(rows.pieces, minlength=33)
        self.keys.append(self._sampled(position_keys(rows)))
        if compare:
            self.by_source.setdefault(source, []).append(self._sampled(input_keys(rows)))

    def duplicates(self) -> int:
        keys = np.sort(np.concatenate(self.keys))
        return int(np.count_nonzero(keys[1:] == keys[:-1])) << self.key_shift

    def overlaps(self, corpus: Corpus) -> Iterator[dict[str, Any]]:
        sets = {source: np.unique(np.concatenate(keys)) for source, keys in self.by_source.items()}
        for (a, keys_a), (b, keys_b) in itertools.combinations(sets.items(), 2):
            if shared := len(np.intersect1d(keys_a, keys_b, assume_unique=True)):
                names = [corpus.sources[a].path, corpus.sources[b].path]
                share = shared / min(len(keys_a), len(keys_b))
                yield {"sources": names, "positions": shared << self.key_shift, "share": share}

    def histograms(self) -> dict[str, dict[str, int]]:
        ranges = [f"{low} to {high - 1}" for low, high in itertools.pairwise(_SCORE_EDGES)]
        names = [f"< {_SCORE_EDGES[0]}", *ranges, f"> {_SCORE_EDGES[-1] - 1}"]
        starts = [0, *np.searchsorted(_SCORES, _SCORE_EDGES)]
        return {
            "cp": dict(zip(names, np.add.reduceat(self.scores, starts).tolist(), strict=True)),
            "result": {name: self.counts[name] for name in ("black_wins", "draws", "white_wins")},
            "pieces": {f"{low} to {low + 3}": int(self.pieces[low : low + 4].sum()) for low in range(1, 33, 4)},
        }


def _warnings(report: dict[str, Any]) -> Iterator[str]:
    rows = max(report["positions"], 1)
    if report["unlabelled"]:
        yield f"{report['unlabelled']:,} rows have no label, and cannot be trained on"
    if report["bad_rows"]:
        yield f"{report['bad_rows']:,} bad rows were skipped"
    if report["duplicates"] > rows / 10:
        yield f"{report['duplicates'] / rows:.0%} of the rows are duplicates; see `chesseval convert --dedupe`"
    for score, count in report["spikes"].items():
        yield f"the score {score} occurs {count:,} times, far more than its neighbours: it may be a marker or a clamp"
    markers = {"no_score": "no-score markers (32002)", "placeholder": "placeholder zeros", "bound": "bounds"}
    for key, name in markers.items():
        if report[key]:
            yield f"{report[key]:,} {name}; filter=quiet drops them"
    if report["fitted_scale"] and not is_plausible(report["fitted_scale"]):
        yield f"results fit the scores at a scale of {report['fitted_scale']:g}, which is odd; check --pawn-units"
    for overlap in report["overlap"]:
        if overlap["share"] > 0.01:
            yield "{} and {} overlap in {positions:,} positions ({share:.0%})".format(*overlap["sources"], **overlap)


def audit(corpus: Corpus) -> dict[str, Any]:
    expected = int(corpus.sizes(exact=False).sum())
    stats = _Statistics(key_shift=(expected // MAX_KEYS).bit_length())
    for source, rows in zip(corpus.block_source.tolist(), corpus.read_all("inspecting"), strict=True):
        stats.add(rows, source, compare=1 < len(corpus.sources) <= MAX_COMPARED_SOURCES)
    findings = corpus.label_check.findings if corpus.label_check else {}

    in_sequence = stats.counts.pop("in_sequence") / max(stats.counts["positions"] - 1, 1)
    report: dict[str, Any] = {
        **stats.counts,
        "files": len(corpus.files),
        "read_as": sorted({describe(file) for file in corpus.files}),
        "bad_rows": corpus.dropped["bad_rows"],
        "quiet_filter_drops": dict(stats.unquiet),
        "duplicates": stats.duplicates(),
        "duplicates_estimated": stats.key_shift > 0,
        "order": "games" if in_sequence > 0.2 else "shuffled",
        "in_sequence": in_sequence,
        "spikes": _spikes(stats.scores),
        "fitted_scale": stats.scale_fit.best(),
        "overlap": list(stats.overlaps(corpus)),
        "histograms": stats.histograms(),
    }
    warnings = [*findings.values(), *corpus.warnings(), *corpus.bad_row_log.doubts.values(), *_warnings(report)]
    return report | {"warnings": warnings}
