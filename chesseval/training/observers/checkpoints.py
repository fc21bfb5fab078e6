"""The checkpoints in a run folder: last.pt, best.pt, the numbered ones, and stable.pt."""

import math
import time

from chesseval.backends.base import Backend
from chesseval.optim.schedule import decay_start
from chesseval.storage.writing import Staging
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.observers.validation import Validation
from chesseval.training.output import RunOutput

# last.pt is also saved after so long, unless that would take more than this share of the time.
UNSAVED_SECONDS, SAVING_SHARE = 300, 0.005


def is_numbered(moment: Moment) -> bool:
    train = moment.stage.config.train
    return moment.every(train.checkpoint_every) or moment.every(train.keep_every or train.checkpoint_every)


def _is_stable(moment: Moment) -> bool:
    """Say whether this is the last step before the decay of `wsd`, from which a longer run can go on."""
    schedule, step = moment.stage.config.schedule, moment.state.stage_step
    return moment.taken is not None and schedule.kind == "wsd" and step == decay_start(schedule, moment.stage.steps)


def _saves_state(moment: Moment) -> bool:
    """The first validation saves too, so that best.pt never stands alone."""
    is_first_validation = moment.state.step == moment.stage.config.train.val_every
    is_planned = is_numbered(moment) or _is_stable(moment) or is_first_validation
    return not moment.taken or bool(moment.ending) or is_planned or moment.is_long_unsaved


class Checkpoints(Observer):
    def __init__(self, output: RunOutput) -> None:
        super().__init__(output)
        self._next_save = time.monotonic() + UNSAVED_SECONDS

    @property
    def is_long_unsaved(self) -> bool:
        return time.monotonic() > self._next_save

    @staticmethod
    def due(moment: Moment) -> bool:
        return _saves_state(moment) or Validation.due(moment)

    def capture(self, snapshot: Snapshot, backend: Backend) -> None:
        if _saves_state(snapshot):
            self._next_save = math.inf
            snapshot.copy_weights_and_optimiser(backend)

    def run(self, snapshot: Snapshot) -> None:
        folder, state, train = self.output.folder, snapshot.state, snapshot.stage.config.train
        saves_state, started = _saves_state(snapshot), time.monotonic()
        is_best = snapshot.is_best or (saves_state and not snapshot.stage.validator.sets)
        is_first_best = is_best and saves_state and not folder.newest_checkpoint().exists()
        if is_best and not is_first_best:
            snapshot.checkpoint().save(folder.best)
        if not saves_state:
            return

        paths = [folder.last]
        if _is_stable(snapshot):
            paths.insert(0, folder.stable)
        if is_numbered(snapshot) and (train.keep_checkpoints or train.keep_every):
            paths.insert(0, folder.numbered(state.step))
        checkpoint = snapshot.checkpoint()  # This measures the bonus for the side to move, which the state holds.
        checkpoint.training = state.packed(snapshot.host_tensors())

        def write() -> None:
            if is_first_best:  # A full disk must not leave a net that no run can go on from.
                with Staging() as staging:
                    checkpoint.save(*map(staging.path_for, paths))
                    snapshot.checkpoint().save(staging.path_for(folder.best))
            else:
                checkpoint.save(*paths)
            folder.prune(train.keep_checkpoints, train.keep_every)

        if snapshot.completes_run:
            self.output.last_write.start(write)
        else:
            write()
        self.output.monitor.save()
        now = time.monotonic()
        self._next_save = now + max(UNSAVED_SECONDS, (now - started) / SAVING_SHARE)
