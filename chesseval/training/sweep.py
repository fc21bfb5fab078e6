"""Comparing a sweep's runs on one measure: on the same rows, whatever their losses, filters and scales."""

import logging
from dataclasses import replace
from pathlib import Path

from chesseval.data.index import Index
from chesseval.netfile.evaluator import load
from chesseval.runtime.progress_bar import quiet
from chesseval.training.run_folder import RunFolder
from chesseval.training.stage_data import Library, StageData
from chesseval.training.world import World

log = logging.getLogger(__name__)

_MEASURES = ("fitted_cp_loss", "fitted_result_loss")


def compare_runs(folders: list[str]) -> None:
    """This process has just made these runs, so the classes that they name are trusted."""
    first = RunFolder(Path(folders[0]))
    config = replace(first.read_config().staged()[-1].config, trust_code=True)
    with quiet():  # The first run has said all about its data.
        sets = StageData(config, Library(config, World(), Index(first.index))).validation_sets().values()
    rows = []
    for folder in folders:
        report = load(folder, trust_code=True).score_blocks(sets, config.loss)
        rows.append(([report[name] for name in _MEASURES if report[name] is not None], folder))
    names = [name for name in _MEASURES if report[name] is not None]
    log.info("the sweep's runs on the first one's validation rows, with the lowest mean squared error first:")
    log.info("%s  run", "".join(f"{name:>20}" for name in names))
    for losses, folder in sorted(rows):
        log.info("%s  %s", "".join(f"{loss:20.6f}" for loss in losses), folder)
    log.info("a lower loss need not win games; `chesseval tournament` tells which run plays best")
