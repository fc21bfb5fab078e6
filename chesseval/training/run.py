"""A whole run: plan it, take its steps, and finish it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from chesseval.config.run import Config
from chesseval.errors import TrainingError
from chesseval.runtime.signals import stop_requests
from chesseval.storage.writing import claimed
from chesseval.training.auto import with_reasons
from chesseval.training.finish import finish
from chesseval.training.loop import run_stages
from chesseval.training.observers.runner import Observers
from chesseval.training.plan import plan_run
from chesseval.training.run_folder import RunFolder
from chesseval.training.world import World


@contextmanager
def _explaining_full_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        keys = "train.batch_size, data.device_share, data.shuffle_rows or model.hidden"
        cause = ". ".join(str(error).split(". ")[1:3])
        raise TrainingError(f"the GPU is out of memory ({cause}); lower {keys}. Any checkpoint is kept") from None


def _claim_resumed_folder(config: Config, cleanup: ExitStack) -> None:
    """This comes before the checkpoint is read, so that no other run can have moved on from it."""
    if config.resume and not RunFolder.forks(config.resume, config.run_dir):
        cleanup.enter_context(claimed(RunFolder.holding(config.resume)[0].path))


def _dry_run(config: Config) -> dict[str, Any] | None:
    plan = plan_run(config)
    if not plan.world.leads:
        return None
    print(with_reasons(plan.config, plan.chosen), flush=True)
    chosen = {key: choice.value for key, choice in plan.chosen.items()}
    return {"chosen": chosen, "steps": plan.stages[0].total_steps(plan.origin.state)}


def train(config: Config) -> dict[str, Any] | None:
    """Run to the end, or until Ctrl-C or SIGTERM. Returns the summary on rank 0."""
    if config.train.dry_run:
        return _dry_run(config)
    with _explaining_full_gpu(), ExitStack() as cleanup:
        cleanup.enter_context(torch.random.fork_rng(devices=[]))  # Steps seed it, and the caller may be using it.
        World.join(config).from_leader(lambda: _claim_resumed_folder(config, cleanup))
        plan = plan_run(config)
        cleanup.enter_context(stop_requests())
        observers = Observers(plan, cleanup)
        try:
            ending = run_stages(plan, observers)
            if not plan.world.leads:
                return None
            return finish(observers.last_snapshot, observers.output, ending, observers.clock.shares())
        except OSError as error:
            if not hasattr(observers, "output"):
                raise
            folder = observers.output.folder.path
            advice = f"the last checkpoint is kept; continue with resume={folder}"
            raise TrainingError(f"{error.filename or folder}: {error.strerror or error}; {advice}") from None
