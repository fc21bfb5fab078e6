"""Throughput on this machine: reading by format, and whole training runs by architecture."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import chess
import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.board.playouts import random_games
from chesseval.config.data import as_sources
from chesseval.config.model import ModelConfig
from chesseval.config.run import Config, TrainConfig
from chesseval.data.convert import Conversion, convert
from chesseval.data.corpus import Corpus
from chesseval.data.pieces import Pieces
from chesseval.data.stream import Stream, StreamPosition
from chesseval.formats.writers import BINPACK, encode
from chesseval.netfile.evaluator import load
from chesseval.play.engine.searcher import Searcher, Task
from chesseval.runtime.machine import bundled
from chesseval.runtime.progress_bar import quiet
from chesseval.training.check import BATCH_SIZE, first_batches, step_speed, trained_backend
from chesseval.training.run import train

WRITTEN = {"csv": ".csv", "parquet": ".parquet", "bulletformat": ".bf"}
_REPORTED = ("architecture", "backend", "device", "steps", "positions_per_second", "time_shares")


def write_samples(folder: Path, rows: int, every_format: bool) -> dict[str, Path]:
    """Write the embedded positions, repeated to `rows`, as CSV or in every format. Binpack gets random games."""
    source = str(bundled("default_data", "data") / "train")
    copies = max(round(rows / Corpus(as_sources(source)).sizes(exact=False).sum()), 1)
    paths = {name: folder / f"sample{ending}" for name, ending in WRITTEN.items() if every_format or name == "csv"}
    for path in paths.values():
        convert(Corpus(as_sources([source] * copies)), Conversion(path))
    if every_format:
        games = random_games(min(rows, 350_000), seed=0)
        paths["binpack"] = folder / "sample.binpack"
        paths["binpack"].write_bytes(encode(games, BINPACK) * max(round(rows / len(games)), 1))
    return paths


def reading_speed(path: Path) -> float:
    """Measure positions a second of processor time, from the file to shuffled batches, as the best of 3 epochs."""
    corpus = Corpus(as_sources(str(path)), threads=0)
    pieces = Pieces(corpus, window_rows := Config().data.shuffle_rows)
    stream = Stream(pieces, pieces.estimated_sizes(corpus.sizes(exact=False)), BATCH_SIZE, window_rows, seed=0)
    speeds = []
    for epoch in range(3):
        started = time.process_time()
        rows = sum(len(batch) for batch, _ in stream.epoch(StreamPosition(epoch), unit=1))
        speeds.append(rows / max(time.process_time() - started, 1e-9))
    return max(speeds)


def training_speed(config: Config, data: Path, folder: Path, seconds: float) -> dict[str, Any]:
    """Time a run with `seconds` of steps, from reading its first rows to saving its checkpoint."""
    with quiet():
        batches = first_batches(data)
    setup, backend = trained_backend(config, batches)  # which also compiles the kernels
    steps = max(round(seconds * step_speed(backend, batches, setup.world.device, seconds / 20) / BATCH_SIZE), 2)
    del backend
    brief = replace(
        config.train, steps=steps, positions=None, batch_size=BATCH_SIZE, progress_bar=False, dashboard=False
    )
    with quiet():
        summary = train(replace(config, data=replace(config.data, train=str(data)), train=brief, run_dir=str(folder)))
    assert summary
    return {key: summary[key] for key in _REPORTED}


def engine_speed(folder: Path) -> float:
    """Measure nodes a second with a briefly trained net, over positions from the embedded games."""
    brief = TrainConfig(steps=300, progress_bar=False, dashboard=False)
    with quiet():
        train(Config(model=ModelConfig(hidden=256), train=brief, run_dir=str(folder / "engine")))
    searcher = Searcher(load(folder / "engine").integer_net)
    searcher.warm_up()
    rows = next(Corpus(as_sources(str(bundled("default_data", "data") / "val"))).read())
    reports = [searcher.search(chess.Board(fen), Task(nodes=100_000)) for fen in to_fens(rows[np.arange(0, 4000, 100)])]
    return sum(report.nodes for report in reports) / sum(report.seconds for report in reports)
