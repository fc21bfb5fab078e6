"""The end of a run, on rank 0: export the net, test it, predict with it and write the summary."""

import logging
import math
from itertools import pairwise
from typing import Any

from chesseval.data.filters import describe_drops
from chesseval.errors import NetError
from chesseval.model.scorecard import LOSSES, losses_in
from chesseval.netfile.writing import default_name, stage_export
from chesseval.storage.writing import Staging, write_json
from chesseval.training.dashboard.diagnosis import diagnose
from chesseval.training.observers.base import Snapshot
from chesseval.training.output import RunOutput
from chesseval.training.stage import Ending

log = logging.getLogger(__name__)


def _export(snapshot: Snapshot, output: RunOutput, speed: float) -> dict[str, Any]:
    """Once the checkpoint is saved, a failed export is only reported, and the run still ends well."""
    folder, model = output.folder, snapshot.stage.config.model
    after = f"after {snapshot.state.positions:,} positions, at {speed:,.0f} a second"
    if not snapshot.stage.architecture.built_in_head:
        output.last_write.wait()
        log.info("wrote %s, %s; a net with a class of your own has no engine file", folder.last, after)
        return {"net": None}
    path = folder.path / default_name(snapshot.stage.architecture)
    try:
        with Staging() as staging:  # The net takes its place only if the last checkpoint could be written.
            try:
                sidecar = stage_export(staging, snapshot.checkpoint(), path, allow_overflow=False)
            finally:
                output.last_write.wait()
    except NetError as error:
        log.warning("the net was not exported, but %s is safe: %s", folder.last, error)
        return {"net": None, "export_error": str(error)}
    log.info("wrote %s, %s", path, after)
    for key in ("takes_net", "note"):
        if text := (model.engine or {}).get(key):
            log.info("%s", text)
    return {"net": path.name, "float_difference_cp": sidecar["float_difference_cp"]}


def _summary(snapshot: Snapshot, output: RunOutput, ending: Ending, time_shares: dict[str, float]) -> dict[str, Any]:
    stage, state = snapshot.stage, snapshot.state
    return {
        "steps": state.step,
        "stage_steps": [end - start for start, end in pairwise([*state.stage_starts, state.step])],
        "positions": state.positions,
        "seconds": state.seconds,
        "positions_per_second": state.positions / state.seconds if state.seconds else 0.0,
        "backend": snapshot.backend_name,
        "device": stage.world.device.type,
        "threads": stage.world.threads,
        "ranks": stage.world.size,
        "ending": ending,
        "run_dir": str(output.folder.path),
        "time_shares": time_shares,
        "architecture": str(stage.architecture),
        "chosen": output.chosen,
        "val": dict.fromkeys(LOSSES),
        **output.last_validation,
        "best_val_loss": state.record.best if math.isfinite(state.record.best) else None,
        **stage.validator.facts(),
        "caveats": stage.validator.caveats(),
        "settling_steps": state.settling_steps,
        "mover_bonus_removed_cp": state.mover_bonus,
        "dropped": dict(stage.data.train.dropped),
        "dashboard_seconds": output.monitor.seconds,
    }


def _log_results(summary: dict[str, Any]) -> None:
    for name, report in {**summary.get("val_sets", {}), "test": summary.get("test")}.items():
        if not report:
            continue
        text = ", ".join(f"{kind} {value:.6f}" for kind, value in losses_in(report).items() if value is not None)
        if report["cp_error"] is not None:
            text += f"; mean error {report['cp_error']:.0f} centipawns"
        title = name if report is summary.get("test") else f"validation on {name}"
        if name in summary["caveats"]:
            log.warning("%s: %s; %s", title, text, summary["caveats"][name])
        else:
            log.info("%s: %s", title, text)
    for finding in summary["diagnosis"]:
        log.warning("%s", finding["text"])


def finish(snapshot: Snapshot, output: RunOutput, ending: Ending, time_shares: dict[str, float]) -> dict[str, Any]:
    """`snapshot` is the run's last one. Returns the summary."""
    config, data, folder, step = snapshot.stage.config, snapshot.stage.data, output.folder, snapshot.state.step
    is_complete = ending != "interrupted"
    if not is_complete:
        log.warning("interrupted at step %s; continue with resume=%s", step, folder.path)
    summary = _summary(snapshot, output, ending, time_shares)
    summary["diagnosis"] = diagnose(output.monitor.history.curves(), summary, config.data) if is_complete else []
    if data.train.dropped and config.data.train is not None:
        log.info("rows dropped from the training data: %s", describe_drops(data.train.dropped))
    summary |= _export(snapshot, output, summary["positions_per_second"])
    write_json(folder.summary, summary)

    if data.test and is_complete:
        summary["test"] = snapshot.net.score_blocks(data.test.read_all("testing"), config.loss)
        output.monitor.scalars(step, losses_in(summary["test"]), "test/")
        write_json(folder.summary, summary)
    if data.predict and is_complete:
        data.write_predictions(snapshot.net, data.predict, folder.path / "predictions.csv")
    output.monitor.finish(step)
    _log_results(summary)
    return summary
