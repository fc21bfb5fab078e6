"""The package's own functions, for a program that trains, or that has a training loop of its own."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from chesseval import __version__
from chesseval.backends.tuned import device_kernels
from chesseval.cli.hydra_config import compose_values
from chesseval.config.resolve import with_embedded_width
from chesseval.config.run import Config, LossConfig
from chesseval.data.batch import Batch
from chesseval.errors import ConfigError, DataError, NetError
from chesseval.model.custom import net_of
from chesseval.model.loss import Totals, loss_totals
from chesseval.model.network import Net
from chesseval.netfile.checkpoint import Checkpoint, first_not_finite
from chesseval.netfile.evaluator import Evaluator
from chesseval.training import run
from chesseval.training.inherit import inherited
from chesseval.training.resume import first_weights
from chesseval.training.world import World


def train(*overrides: str) -> dict[str, Any]:
    """Run `python train.py` with these overrides, in this process. Returns the content of `summary.json`.

    With `train.dry_run=true` it returns only `chosen` and `steps`.
    """
    (values, keys), threads = compose_values(overrides), torch.get_num_threads()
    try:
        world = World.join(Config.from_dict(values))
        summary = run.train(world.from_leader(lambda: inherited(with_embedded_width(values, keys), keys)))
        return world.from_leader(lambda: json.loads(json.dumps(summary)))
    finally:
        torch.set_num_threads(threads)


def build(*overrides: str) -> Net:
    """Return the net that a run with these overrides starts from, on the tuned first layer.

    `net(batch)` is centipawns for White, [B, 1]. `net.clip()` holds the weights within the engine's limits.
    """
    values, keys = compose_values(overrides)
    if values["resume"]:
        raise ConfigError("build starts from stored weights with init_from=, not with resume=")
    net = net_of(*first_weights(inherited(values, keys))[:2])
    net.use_kernels(device_kernels)
    return net


def loss(predicted_cp: Tensor, batch: Batch, **options: Any) -> Tensor:
    """Return the mean loss over the rows that have a label. `options` are `loss` keys, such as `result_weight`."""
    config = LossConfig.outside_a_run(**options)
    if predicted_cp.shape != batch.cp.shape:
        raise DataError(f"the scores must be {list(batch.cp.shape)}, like the labels, not {list(predicted_cp.shape)}")
    totals = Totals(*loss_totals(predicted_cp, batch.cp, batch.result, config, config.result_weight))
    return totals.loss / totals.rows.clamp(min=1)  # type: ignore[attr-defined]


def save(net: nn.Module | Evaluator, path: str | os.PathLike[str]) -> None:
    """Write a checkpoint that every command takes, with the weights just as they are."""
    if isinstance(net, Evaluator):
        checkpoint = net.checkpoint
    else:
        inner = getattr(net, "_orig_mod", net)  # from under torch.compile, and then DistributedDataParallel
        inner = inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else inner
        if not isinstance(inner, Net):
            advice = 'for a class of your own, use build("model._target_=module.Class")'
            raise NetError(f"save takes a net from build or load, not a {type(net).__name__}; {advice}")
        described = inner.architecture.trained_layers
        weights = {name: values.float() if name in described else values for name, values in inner.weights().items()}
        checkpoint = Checkpoint(inner.architecture, weights, {"chesseval": __version__})
    if name := first_not_finite(checkpoint.architecture, checkpoint.weights):
        raise NetError(f"{name} is not finite, so {path} is not written")
    checkpoint.save(Path(path).expanduser())
