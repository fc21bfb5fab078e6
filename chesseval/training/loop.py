"""The training loop."""

from contextlib import closing

from chesseval.backends.base import Backend
from chesseval.training.observers.runner import Observers
from chesseval.training.plan import RunPlan
from chesseval.training.settling import settle_from_best
from chesseval.training.stage import Ending, StagePlan
from chesseval.training.state import TrainState


def run_stage(stage: StagePlan, state: TrainState, backend: Backend, observers: Observers) -> Ending:
    """Take steps until the stage ends."""
    stage.begin(state, backend)
    if ending := observers.begin_stage(stage, state, backend):
        return ending
    with closing(stage.batches(stage.steps - state.stage_step)) as batches:
        while not ending:
            with observers.clock.phase("loading"):
                batch = next(batches)
            step = stage.schedule(state, batch)
            with observers.clock.phase("step"):
                backend.step(batch, step)
            stage.advance(state, step, backend)
            ending = observers.notify(stage, state, backend, step)
    return ending


def run_stages(plan: RunPlan, observers: Observers) -> Ending:
    """Run the plan's stages in turn, until the last one ends or the run is interrupted."""
    state = plan.origin.state
    while True:
        stage = plan.stages.pop(0)
        backend = stage.new_backend(state.take_tensors(), observers.wait)
        ending = run_stage(stage, state, backend, observers)
        observers.clock.end_stage()
        if stage.must_settle(state):
            ending = settle_from_best(stage, state, backend, observers)
        if stage.is_last or ending == "interrupted":
            return ending
        state.end_stage(stage.steps, backend.state())
        del backend  # The next stage's backend needs the memory.
