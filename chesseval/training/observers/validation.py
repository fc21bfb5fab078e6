"""The losses on all validation rows. They choose best.pt, and can lower the learning rate or stop the run."""

from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.validation import curves_of


class Validation(Observer):
    @staticmethod
    def due(moment: Moment) -> bool:
        return moment.every(moment.stage.config.train.val_every) if moment.taken else bool(moment.ending)

    @staticmethod
    def holds_up(moment: Moment) -> bool:
        return moment.stage.config.is_steered

    def run(self, snapshot: Snapshot) -> None:
        state, validator = snapshot.state, snapshot.stage.validator
        if not validator.sets:
            return
        cards = validator.full(snapshot.net, snapshot.custom_loss)
        pooled, outcomes = validator.pooled(cards), validator.outcomes(snapshot.net)
        self.output.monitor.scalars(state.step + state.settling_steps, curves_of(pooled, cards) | outcomes, "val/")
        reports = {name: card.report() for name, card in cards.items()}
        snapshot.validation = self.output.last_validation = {"val": pooled.report() | outcomes, "val_sets": reports}

        loss = snapshot.validation["val"]["loss"]
        snapshot.is_best = loss < state.record.best
        if state.settled:  # The run stays stopped.
            state.record.best = min(loss, state.record.best)
        elif snapshot.taken or snapshot.is_best:  # The same weights do not count twice towards a plateau.
            state.record.note(loss, snapshot.stage.config.schedule.patience)
