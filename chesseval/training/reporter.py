"""What rank 0 does beside the steps: validate, save, play matches, and at the end export and sum up."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from chesseval import __version__
from chesseval.backends.base import Backend, State
from chesseval.config.run import Config
from chesseval.data.filters import describe_drops
from chesseval.errors import ConfigError, NetError, TrainingError
from chesseval.inference.scorer import Scorer
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, first_not_finite
from chesseval.netfile.writing import default_name, export
from chesseval.optim.settings import with_settings
from chesseval.play.match import Entrant, MatchSettings, play_match
from chesseval.play.openings import Openings
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool
from chesseval.runtime.jit import Array
from chesseval.storage.writing import Staging, claimed, write_json
from chesseval.training.background import Background, on_host
from chesseval.training.centring import has_travelled, mover_bonus, wants_centring, without_bonus
from chesseval.training.dashboard.diagnosis import diagnose
from chesseval.training.dashboard.events import safe_tag
from chesseval.training.dashboard.monitor import Monitor, Scored
from chesseval.training.dashboard.panels import norms
from chesseval.training.progress import Progress
from chesseval.training.run_data import RunData
from chesseval.training.run_folder import RunFolder, new_folder
from chesseval.training.validation import Cards, Validation
from chesseval.training.world import World

log = logging.getLogger(__name__)

LOSSES = ("loss", "cp_loss", "result_loss")


def _losses(report: dict[str, Any]) -> dict[str, float | None]:
    return {name: report[name] for name in LOSSES}


def _in_words(report: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.6f}" for name, value in _losses(report).items() if value is not None)


class Moment(NamedTuple):
    """A run as it stood after a step, and what is to be done with it."""

    progress: Progress
    state: State  # only the weights, unless it is saved or has `before`
    validate: bool
    save: bool
    numbered: bool = False
    stable: bool = False  # the last step before the decay of `wsd`
    last: bool = True
    counts: bool = True  # only such a validation moves the plateau and early-stopping record
    glance: bool = False  # a point for the dashboard, from a sample; a validation is one too
    closing: bool = False  # `finish` comes next, and works while the checkpoint is being written
    before: Weights | None = None  # the weights before the step, if the dashboard is to look at the net


class Reporter:
    def __init__(
        self, config: Config, architecture: Architecture, world: World, progress: Progress, cleanup: ExitStack
    ) -> None:
        self._whole, self._architecture, self._world, self._progress = config, architecture, world, progress
        self._cleanup, self._val_step, self._drawn_step = cleanup, -1, -1
        self._val: dict[str, Any] = {}
        self._first_step = progress.step
        self._first_best: Checkpoint | None = None  # It waits for the first checkpoint that the run can go on from.
        self._net_name = None if config.model.custom_class else default_name(architecture)
        if config.elo.opponent:
            architecture.require_description()
            self._limit, openings = (
                Limit(nodes=config.elo.nodes),
                Openings.for_matches(config.elo.book, None, config.seed),
            )
            self._settings = MatchSettings(config.elo.games, openings, world.threads)
            self._opponent = cleanup.enter_context(
                PlayerPool(config.elo.opponent, {}, self._limit.timeout, trust_code=config.trust_code)
            )

    def begin_stage(self, config: Config, backend: Backend, data: RunData) -> None:
        self._config, self._data, self._tuned = config, data, backend.name != "reference"
        self._validation = Validation(config, data, backend.custom_loss)
        self._sets = self._validation.sets
        self._centres = wants_centring(config, self._architecture)
        if (config.train.early_stopping or config.schedule.kind == "plateau") and not self._sets:
            raise ConfigError("early stopping and the plateau schedule need validation rows")

    def open(self, folder: RunFolder | None, claimed_already: bool, steps: int) -> None:
        """The folder is made last, so that a run that cannot start leaves none."""
        self.folder, config = folder or RunFolder(new_folder()), self._whole
        if not claimed_already:
            self._cleanup.enter_context(claimed(self.folder.path))
            self.folder.check_unused()  # again, now that no other run can start in it
        self._writer = self._cleanup.enter_context(closing(Background(torch.device("cpu"))))
        config.run_dir = str(self.folder.path)
        self.folder.write_config(config)
        self._data.index.save(self.folder.index)
        monitor = Monitor(self.folder, config, self._progress.step, steps, self._architecture.weight_count)
        self.dashboard, self._steps = self._cleanup.enter_context(closing(monitor)), steps
        log.info("%s: %s", self.folder.path, self._architecture)

    def _checkpoint(self, weights: Weights, training: dict[str, Any] | None = None) -> Checkpoint:
        config, progress = self._config, self._progress
        provenance = {
            "chesseval": __version__,
            "steps": progress.step,
            "positions": progress.positions,
            "stage_starts": progress.starts,
            "teacher": self._data.teacher,
            "batch_size": config.train.batch_size,
            "seed": config.seed,
            "data": [self._data.train.source_name(n) for n in range(min(len(self._data.train.sources), 100))],
            "assumed_units": self._data.train.assumed_units,
            "data_fingerprint": progress.stream["the data files"],
            **{group: asdict(getattr(config, group)) for group in ("filter", "loss", "optim", "schedule")},
            "val": _losses(self._val["val"]) if self._val and self._val_step == progress.step else None,
        }
        return Checkpoint(self._architecture, weights, provenance, training)

    def _scorer(self, weights: Weights) -> Scorer:
        world = self._world
        return Scorer(self._architecture, weights, world.threads, world.device, self._tuned)

    def _finite(self, weights: Weights) -> Weights:
        if first_not_finite(self._architecture, weights):
            raise TrainingError(
                f"the weights are not finite at step {self._progress.step}; the last checkpoint is kept"
            )
        return weights

    def _published(self, weights: Weights) -> Weights:
        """The weights to validate, save and export: those of training, without a bonus for the mover."""
        progress, config, weights = self._progress, self._config, self._finite(weights)
        is_new = progress.step != self._first_step or progress.settled is not None
        if progress.mover_bonus is None and self._centres and is_new and has_travelled(config, progress.step):
            progress.mover_bonus = mover_bonus(self._scorer(weights), self._data.centring_rows, config.loss.scale)
        bonus = progress.mover_bonus
        return weights if bonus is None else without_bonus(self._architecture, weights, bonus)

    def best_weights(self) -> Weights | None:
        self._writer.wait()
        return Checkpoint.load(self.folder.best, trust_code=True).weights if self.folder.best.exists() else None

    def choose_settled(self, progress: Progress, settled: Weights, best: Weights) -> None:
        """Keep the settled weights, unless they validate worse than those that they started from."""
        self._progress = progress
        progress.settled, progress.mover_bonus = on_host(settled), None
        cards = self._validation.whole(self._scorer(self._published(progress.settled)))
        if self._validation.pooled(cards).means()["loss"] > progress.record.best:
            progress.settled, progress.mover_bonus = best, None

    def report(self, moment: Moment, stop: threading.Event | None) -> None:
        """Validate and save. The run may have gone on meanwhile, so this looks only at the moment."""
        self._progress = progress = moment.progress
        state, progress.average = on_host(moment.state), on_host(progress.average)
        if moment.before:
            self.dashboard.scalars(progress.step, norms(on_host(moment.before), state, self._config.optim.beta2))
        weights, looks = progress.settled or progress.average or state.weights, bool(moment.before) or moment.last
        if moment.validate:
            self._show(self._validate(weights, moment.counts), looks, validated=True)
        elif moment.glance:
            self._show(self._scorer(self._finite(weights)), looks, validated=False)
        if moment.save:
            self._save(state, moment, stop)

    def _log_losses(self, step: int, cards: Cards) -> None:
        self.dashboard.scalars(step, self._validation.pooled(cards).means(), "val/")
        for name, card in cards.items() if len(cards) > 1 else ():
            self.dashboard.scalars(step, card.means(), f"val/{safe_tag(name)}/")

    def sample_scores(self, score: Callable[[Array], Array]) -> Scored | None:
        return Scored.by(score, self._validation.sample) if self._sets else None

    def glance(self, progress: Progress, scored: Scored | None, net: Scorer | None = None) -> None:
        """A point on the validation curves that decides nothing."""
        if scored and np.isfinite(scored.predicted).all():
            self._log_losses(progress.step, self._validation.sampled(scored.predicted, net))
            self.dashboard.scalars(progress.step, self._validation.outcomes(net, scored.rows) if net else {}, "val/")
            self.dashboard.glance(progress.step, scored)

    def _show(self, net: Scorer, looks: bool, validated: bool, last: bool = False) -> None:
        config, progress, dashboard = self._config, self._progress, self.dashboard
        if not config.train.dashboard:
            return
        if (scored := self.sample_scores(net.score_boards)) and not np.isfinite(scored.predicted).all():
            return
        if not validated:
            self.glance(progress, scored, net)
        elif scored:
            dashboard.glance(progress.step, scored)
        if looks and scored:
            layers = self._architecture.trained_layers
            dashboard.look(progress.step, net, with_settings(layers, config.optim), scored, config.loss)
        if last := last or progress.step >= self._steps:
            self._drawn_step = progress.step
        dashboard.draw(progress.step, scored, config.loss.scale, progress.starts[1:], last)

    def _validate(self, weights: Weights, counts: bool) -> Scorer:
        progress, validation = self._progress, self._validation
        net = self._scorer(weights := self._published(weights))
        if not self._sets:
            return net
        cards, outcomes = validation.whole(net), validation.outcomes(net)
        reports = {name: card.report() for name, card in cards.items()}
        self._val = {"val": validation.pooled(cards).report() | outcomes, "val_sets": reports}
        self._val_step = progress.step
        self._log_losses(progress.step + progress.settling_steps, cards)
        self.dashboard.scalars(progress.step + progress.settling_steps, outcomes, "val/")

        value = self._val["val"]["loss"]
        if value < progress.record.best:
            self._save_best(weights)
        if progress.settled:  # The run stays stopped.
            progress.record.best = min(value, progress.record.best)
        elif counts or value < progress.record.best:
            progress.record.note(value, self._config.schedule.patience)
        return net

    def _save_best(self, weights: Weights) -> None:
        if self.folder.newest_checkpoint().exists():
            self._checkpoint(weights).save(self.folder.best)
        else:
            self._first_best = self._checkpoint(weights)

    def _save(self, state: State, moment: Moment, stop: threading.Event | None) -> None:
        progress, train, folder = self._progress, self._config.train, self.folder
        weights = self._published(progress.settled or progress.average or state.weights)
        if not self._sets:
            self._save_best(weights)
        kept = moment.numbered and bool(train.keep_checkpoints or train.keep_every)
        paths = *[folder.numbered(progress.step)] * kept, *[folder.stable] * moment.stable, folder.last
        checkpoint = self._checkpoint(weights, progress.pack(state))

        first_best, self._first_best = self._first_best, None

        def write() -> None:
            if first_best:  # A full disk must not leave a net that no run can go on from.
                with Staging() as staging:
                    checkpoint.save(*map(staging.path_for, paths))
                    first_best.save(staging.path_for(folder.best))
            else:
                checkpoint.save(*paths)
            folder.prune(train.keep_checkpoints, train.keep_every)

        self._writer.start(write)
        self.dashboard.save()
        if first_best or not moment.closing:
            self._writer.wait()
        if moment.numbered and self._config.elo.opponent and stop:
            self._play(self._scorer(weights), stop)

    def _play(self, net: Scorer, stop: threading.Event) -> None:
        step = self._progress.step
        with PlayerPool(f"step {step}", {}, self._limit.timeout, net.integer_net) as player:
            report = play_match(
                Entrant(player, self._limit), Entrant(self._opponent, self._limit), self._settings, stop.is_set
            )
        if report["elo"] is None:
            log.warning("step %s: no rating against %s, since forfeits decide it", step, self._opponent.name)
        elif not stop.is_set():
            elo, error = report["elo"], report["elo_error"]
            self.dashboard.scalars(step, {"elo": elo, "low": elo - error, "high": elo + error}, "elo/")
            log.info("step %s: Elo %+.0f +- %.0f against %s", step, elo, error, self._opponent.name)

    def _export(self, weights: Weights, speed: float) -> dict[str, Any]:
        """Once the checkpoint is saved, a failed export is only reported, and the run still ends well."""
        after = f"after {self._progress.positions:,} positions, at {speed:,.0f} a second"
        if not self._net_name:
            self._writer.wait()
            log.info("wrote %s, %s; a net with a class of your own has no engine file", self.folder.last, after)
            return {"net": None}
        try:
            try:
                sidecar = export(self._checkpoint(weights), self.folder.path / self._net_name)
            finally:
                self._writer.wait()
        except NetError as error:
            log.warning("the net was not exported, but %s is safe: %s", self.folder.last, error)
            return {"net": None, "export_error": str(error)}
        log.info("wrote %s, %s", self.folder.path / self._net_name, after)
        facts = self._config.model.engine or {}
        for text in filter(None, (facts.get("takes_net"), facts.get("note"))):
            log.info("%s", text)
        return {"net": self._net_name, "float_difference_cp": sidecar["float_difference_cp"]}

    def finish(self, progress: Progress, weights: Weights, facts: dict[str, Any]) -> dict[str, Any]:
        data, folder, self._progress = self._data, self.folder, progress
        net = self._scorer(self._published(on_host(weights)))
        complete = facts["ending"] != "interrupted"
        if complete and self._drawn_step != progress.step:
            self._show(net, looks=True, validated=self._val_step == progress.step, last=True)
        summary = {
            "steps": progress.step,
            "stage_steps": [end - start for start, end in pairwise([*progress.starts, progress.step])],
            "positions": progress.positions,
            "seconds": progress.seconds,
            "positions_per_second": progress.positions / progress.seconds if progress.seconds else 0.0,
            **facts,
            "architecture": str(self._architecture),
            "val": dict.fromkeys(LOSSES),
            **self._val,
            "best_val_loss": progress.record.best if math.isfinite(progress.record.best) else None,
            **self._validation.facts(),
            "caveats": (caveats := self._validation.caveats()),
            "settling_steps": progress.settling_steps,
            "mover_bonus_removed_cp": progress.mover_bonus,
            "dropped": dict(data.train.dropped),
            "dashboard_seconds": self.dashboard.seconds,
        }
        same_labels = not (self._config.data.teacher and self._config.data.val)
        summary["diagnosis"] = diagnose(self.dashboard.history.curves(), summary, same_labels) if complete else []
        if data.train.dropped:
            log.info("rows dropped from the training data: %s", describe_drops(data.train.dropped))
        summary |= self._export(net.weights, summary["positions_per_second"])
        write_json(folder.summary, summary)
        if data.test and complete:
            summary["test"] = net.score_blocks(data.test.read_all("testing"), self._config.loss)
            self.dashboard.scalars(progress.step, _losses(summary["test"]), "test/")
            write_json(folder.summary, summary)
        if data.predict and complete:
            data.write_predictions(net, data.predict, folder.path / "predictions.csv")
        self.dashboard.finish(progress.step)
        for name, report in {**summary.get("val_sets", {}), "test": summary.get("test")}.items():
            if report and name in caveats:
                log.warning("%s: %s; %s", name, _in_words(report), caveats[name])
            elif report:
                log.info("%s: %s", name, _in_words(report))
        for finding in summary["diagnosis"]:
            log.warning("%s", finding["text"])
        return summary
