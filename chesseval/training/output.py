"""What rank 0 writes to while a run goes on."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from chesseval.storage.writing import claimed, clear_partials, write_json
from chesseval.training.background import Background
from chesseval.training.dashboard.monitor import Monitor
from chesseval.training.plan import RunPlan
from chesseval.training.run_folder import RunFolder, new_folder

log = logging.getLogger(__name__)

_UNANNOUNCED = ("data.holdout", "train.val_every", "train.checkpoint_every")  # chosen.json has these too


class RunOutput:
    def __init__(self, plan: RunPlan, total_steps: int, cleanup: ExitStack) -> None:
        """Make the run folder, or take up the one that the run goes on in."""
        config, origin = plan.config, plan.origin
        self.config = config
        self.cleanup = cleanup  # closes when the run is over
        if origin.continued:
            self.folder = origin.continued
            clear_partials(self.folder.last.parent)
            if origin.rewound:
                self.folder.set_aside_after(origin.state.step)
        else:
            self.folder = RunFolder(Path(config.run_dir).expanduser() if config.run_dir else new_folder())
            cleanup.enter_context(claimed(self.folder.path))
            self.folder.check_unused()  # again, now that no other run can start in it
        self.folder.write_config(config)
        self.chosen = {key: choice.value for key, choice in plan.chosen.items()}
        write_json(self.folder.chosen, plan.chosen)
        plan.index.save(self.folder.index)

        # The run's last checkpoint is written while its net is exported.
        self.last_write = cleanup.enter_context(closing(Background(torch.device("cpu"))))
        monitor = Monitor(self.folder, config, origin.state.step, total_steps, origin.architecture.weight_count)
        self.monitor = cleanup.enter_context(closing(monitor))
        self.last_validation: dict[str, Any] = {}  # for the summary
        log.info("training %s, in %s", origin.architecture, self.folder.path)
        choices = [f"{key}={value}" for key, value in self.chosen.items() if key not in _UNANNOUNCED]
        if choices and not origin.source:
            log.info("chose %s; train.dry_run=true says why", " ".join(choices))
