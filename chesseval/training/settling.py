"""After an early stop, the best weights take a few more steps, with a falling learning rate and a settling head."""

from contextlib import closing

from chesseval.backends.base import Backend
from chesseval.config.optim import ScheduleConfig
from chesseval.model.tensors import Weights, on_host
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.optim.schedule import lr_factor
from chesseval.runtime.signals import stop_is_requested
from chesseval.training.observers.base import Moment, Snapshot
from chesseval.training.observers.runner import Observers
from chesseval.training.stage import Ending, StagePlan
from chesseval.training.state import TrainState

LEAST_STEPS, MOST_STEPS = 100, 2000
_SCHEDULE = ScheduleConfig("linear", warmup=0.1)


def settle_from_best(stage: StagePlan, state: TrainState, backend: Backend, observers: Observers) -> Ending:
    world, position = stage.world, stage.loader.position

    def best_weights() -> Weights:
        path = observers.output.folder.best
        return Checkpoint.load(path, trust_code=True).weights if path.exists() else backend.weights()

    best = world.from_leader(lambda: on_host(best_weights()))
    steps = min(max(state.stage_step // 10, LEAST_STEPS), MOST_STEPS)
    settling = stage.new_backend(backend.state()._replace(weights=best, optimiser=None), observers.wait)
    with closing(stage.batches(steps)) as batches:
        for number in range(steps):
            batch = next(batches)
            step = stage.schedule(state, batch)
            lr = step.lr * lr_factor(_SCHEDULE, number, steps, 0) / 2
            settling.step(batch, step._replace(lr=lr, settling=True, number=state.step + number))
            if number % stage.config.train.log_every == 0 and world.anyone(stop_is_requested()):
                return "interrupted"
    stage.loader.position = position
    state.settling_steps = steps

    def keep_the_better() -> None:
        state.settled, state.mover_bonus = on_host(settling.weights()), None
        net = Snapshot.of(Moment(stage, state), backend).net
        if stage.validator.pooled(stage.validator.full(net, backend.custom_loss)).means()["loss"] > state.record.best:
            state.settled, state.mover_bonus = best, None

    world.from_leader(keep_the_better)
    observers.notify(stage, state, backend)
    return "stopped early"
