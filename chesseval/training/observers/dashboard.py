"""All that TensorBoard shows beyond the losses: quick validations, weight statistics and pictures."""

import numpy as np

from chesseval.backends.base import Backend
from chesseval.inference.scorer import Scorer
from chesseval.model.settings import with_settings
from chesseval.model.tensors import Weights, on_host
from chesseval.training.dashboard.monitor import Scored, is_point
from chesseval.training.dashboard.panels import norms
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.observers.validation import Validation
from chesseval.training.validation import curves_of


class Dashboard(Observer):
    _before_next_step: Weights | None = None
    _before_step: Weights | None = None  # the weights before the snapshot's step, if statistics are wanted
    _scored: Scored | None = None  # by the backend, where that spares a copy of the weights

    @staticmethod
    def due(moment: Moment) -> bool:
        at_point = moment.taken is not None and is_point(moment.state.step, moment.stage.total_steps(moment.state))
        return moment.stage.config.train.dashboard and (at_point or Validation.due(moment))

    def between_steps(self, moment: Moment, backend: Backend) -> None:
        """The size of an update is known only from a copy of the weights before it."""
        train, step = moment.stage.config.train, moment.state.step + 1
        will_run = step % train.val_every == 0 or is_point(step, moment.stage.total_steps(moment.state))
        if train.dashboard and will_run and self.output.monitor.wants_statistics(step):
            self._before_next_step = backend.weights()

    def capture(self, snapshot: Snapshot, backend: Backend) -> None:
        self._before_step, self._before_next_step, self._scored = self._before_next_step, None, None
        validator = snapshot.stage.validator
        if self._before_step:
            snapshot.copy_weights_and_optimiser(backend)
        elif Validation.due(snapshot) or snapshot.state.average or not backend.score:
            snapshot.copy_weights(backend)
        elif validator.sets:
            self._scored = Scored.by(backend.score, validator.sample)

    def run(self, snapshot: Snapshot) -> None:
        config, state, monitor = snapshot.stage.config, snapshot.state, self.output.monitor
        before, self._before_step = self._before_step, None
        if before:
            monitor.scalars(state.step, norms(on_host(before), snapshot.host_tensors(), config.optim.beta2))
        scored, net = self._scored, None
        if not scored and snapshot.tensors:
            net = snapshot.net if Validation.due(snapshot) else snapshot.scorer(snapshot.trained_weights)
            validator = snapshot.stage.validator
            scored = Scored.by(net.score_boards, validator.sample) if validator.sets else None
        if scored and not np.isfinite(scored.predicted).all():
            return
        if scored:
            self._validate_quickly(snapshot, scored, net)
        if scored and net and (before or snapshot.is_last_step or snapshot.completes_run):
            layers = with_settings(snapshot.stage.architecture.trained_layers, config.optim)
            monitor.weight_statistics(state.step, net, layers, scored, config.loss)
        if net:
            monitor.draw(state.step, scored, config.loss.scale, state.stage_starts[1:], snapshot.completes_run)

    def _validate_quickly(self, snapshot: Snapshot, scored: Scored, net: Scorer | None) -> None:
        """Between full validations, a small sample gives points on the validation curves. They decide nothing."""
        validator, step = snapshot.stage.validator, snapshot.state.step
        if not Validation.due(snapshot):
            cards = validator.sampled(scored.predicted, net, snapshot.custom_loss)
            outcomes = validator.outcomes(net, scored.rows) if net else {}
            self.output.monitor.scalars(step, curves_of(validator.pooled(cards), cards) | outcomes, "val/")
        self.output.monitor.score_statistics(step, scored)
