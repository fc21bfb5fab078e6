"""What `tune` finds out before it tries anything: about the user's run, and about their engine."""

import itertools
import logging
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from chesseval.config.presets import preset
from chesseval.config.resolve import with_absolute_paths
from chesseval.config.run import Config
from chesseval.errors import EngineError, NetError
from chesseval.inference.quantised import Quantised
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.training.plan import plan_run
from chesseval.workflows.scale_like import ScaleTarget
from chesseval.workflows.tune_judge import Judge
from chesseval.workflows.tune_space import NEED_RESULTS, NEED_SCORES, Keys, usual_shapes, with_keys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """What the plan of the user's own run shows."""

    config: Config  # with a width, and with absolute paths
    positions: int
    rows: int
    threads: int  # 0 on a GPU
    weight_decay: float
    useless_axes: tuple[str, ...]
    data_digest: list[str]

    @classmethod
    def of(cls, config: Config) -> "Survey":
        plan = plan_run(config)
        plan.origin.architecture.require_built_in()
        data = plan.stages[0].data
        has_scores = not np.isnan(data.sample().cp).all()
        useless = () if data.fitted_scale else NEED_RESULTS if has_scores else NEED_SCORES
        positions = sum(stage.steps * stage.config.train.batch_size for stage in plan.stages)
        config = with_keys(with_absolute_paths(config), {"model.hidden": plan.config.model.hidden})
        threads = plan.world.threads * (plan.world.device.type == "cpu")
        digest = [stage.stream[key] for stage in plan.stages for key in ("files", "content")]
        return cls(config, positions, data.distinct_rows, threads, plan.config.optim.weight_decay, useless, digest)


def engines_shape(config: Config, fixed: Collection[str], judge: Judge) -> Keys:
    """Return the keys of a shape that the engine loads. A preset's is taken on trust, as its engine's own."""
    if preset("model", config.model.family):
        return {}
    for keys in itertools.chain([{}], usual_shapes(fixed)):
        if judge.takes(with_keys(config, keys).model):
            return keys
    advice = "give its shape, as in model.hidden=256 or model=buckets; `chesseval verify` names a mistake in it"
    raise EngineError(f"the engine plays by none of the nets that it was given; {advice}")


def factor_to(target: ScaleTarget, net: Checkpoint) -> float | None:
    """Return None for an engine that has no evaluation to speak of until it gets a net."""
    try:
        return round(target.factor_for(Quantised.of(net.architecture, net.weights)), 2)
    except NetError as error:
        log.warning("the nets keep the scale of the labels, since %s", error)
        return None
