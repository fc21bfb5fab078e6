"""Putting numbers in place of `auto`, from the data, the net, the run's length and the device."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import yaml

from chesseval.config.checks import AUTO
from chesseval.config.presets import preset
from chesseval.config.run import USUAL_SCALE, Config, Stage
from chesseval.data.scale_fit import is_plausible
from chesseval.features.inputs import Inputs
from chesseval.training import auto_rules as rules
from chesseval.training.auto_rules import Choice, Workload
from chesseval.training.resume import Origin
from chesseval.training.stage_data import StageData
from chesseval.training.world import World

log = logging.getLogger(__name__)

Choices = dict[str, Choice]  # by dotted key
OTHER_SCALE = 1.25  # Scales that differ by this factor make nets that differ visibly.
OTHER_UNIT = 1.5  # A teacher whose scores are so many times as large as usual does not score in centipawns.


def _fill(values: dict[str, Any], choices: Choices, prefix: str = "") -> Choices:
    """Set the keys that are `auto` in a config or in an item of `stages`. Returns those, with the prefix."""
    filled = {}
    for key, choice in choices.items():
        group, name = key.split(".")
        for place in (keys := values.get(group, {}), keys.get("arguments", {})):
            if place.get(name) == AUTO:
                place[name], filled[prefix + key] = choice.value, choice
    return filled


def _rows_of(stage: Stage, data: StageData) -> int:
    return data.distinct_rows * (rules.MOVED_ROWS if stage.config.data.teacher_plies else 1)


def with_width(config: Config, data: Sequence[StageData]) -> tuple[Config, Choices]:
    rows = max(map(_rows_of, config.staged()[-len(data) :], data))
    choice = rules.width(rows, Inputs.of(config.model).size)
    if (widest := preset("model", config.model.family).get("hidden", choice.value)) < choice.value:
        choice = Choice(widest, "the widest that the engine takes")
    values = asdict(config)
    chosen = _fill(values, {"model.hidden": choice})
    return Config.from_dict(values), chosen


def _weighs_results(config: Config, data: StageData) -> bool:
    shared = config.loss.result_weight or config.loss.result_weight_end
    return any(shared if source.result_weight is None else source.result_weight for source in data.train.sources)


def _scale(config: Config, data: StageData) -> Choice | None:
    """Results are blended with the scores at the scale that makes the two agree, or they would change the net's."""
    if config.loss.kind == "win_rate" or not _weighs_results(config, data) or not (fitted := data.fitted_scale):
        return None
    given = config.loss.scale
    if given != AUTO and is_plausible(fitted) and not 1 / OTHER_SCALE < given / fitted < OTHER_SCALE:
        effect = f"so the results make the net's scores {'larger' if given > fitted else 'smaller'} than the labels"
        log.warning("loss.scale is %g, but the data's is %g, %s; loss.scale=auto avoids that", given, fitted, effect)
    return Choice(fitted, "at this the scores predict the results best") if is_plausible(fitted) else None


def _scale_of_scores(config: Config, data: StageData) -> Choice:
    """The usual scale suits centipawns. With larger scores it would make the net blind to all but level positions."""
    size = data.teachers_size if data.teachers_size > OTHER_UNIT else 1
    if (factor := config.data.score_factor * size) == 1:
        return Choice(USUAL_SCALE, "the usual one, since no results are blended with scores")
    return Choice(float(round(USUAL_SCALE * factor)), f"for scores {factor:.2g} times as large as usual")


def _positions(stage: Stage, data: StageData, epochs: int, batch: int) -> float:
    train = stage.config.train
    if train.steps is not None:
        return stage.share * train.steps * (batch if train.batch_size == AUTO else train.batch_size)
    if train.positions is not None:
        return stage.share * train.positions
    return stage.share * (epochs if train.epochs == AUTO else train.epochs) * data.epoch_rows


def _by_the_length(config: Config, stages: Sequence[tuple[Stage, StageData]], origin: Origin, world: World) -> Choices:
    """Choose once for all stages, by their whole length and the largest data. Each choice builds on those before."""
    rows = max(data.distinct_rows for _, data in stages)
    moved_rows, on_cpu = max(_rows_of(*stage) for stage in stages), world.device.type == "cpu"
    work = Workload(moved_rows, origin.architecture.weight_count, on_cpu, world.size, origin.earlier_positions)
    epochs = rules.epochs(work, rows)

    def positions(batch: int) -> float:
        return sum(_positions(stage, data, epochs.value, batch) for stage, data in stages)

    least = rules.USUAL_BATCH if any(stage.config.train.steps is not None for stage, _ in stages) else 1
    batch = rules.batch_size(work, positions(least), least)
    size = batch.value if config.train.batch_size == AUTO else config.train.batch_size
    rate = rules.learning_rate(work, positions(size), size)
    decay = rules.weight_decay(work)
    choices = {"train.epochs": epochs, "train.batch_size": batch, "optim.lr": rate, "optim.weight_decay": decay}

    is_steered = any(stage.config.is_steered for stage, _ in stages)
    val_rows, inputs = max(data.val_rows for _, data in stages), origin.architecture.inputs.size
    interval = rules.least_interval(work, val_rows, inputs)
    choices["train.val_every"] = validation = rules.val_every(positions(size), interval, size, is_steered)
    val_every = validation.value if config.train.val_every == AUTO else config.train.val_every
    return choices | {"train.checkpoint_every": rules.checkpoint_every(positions(size), interval, size, val_every)}


def _has_auto(config: Config) -> bool:
    train, optim = config.train, config.optim
    keys = train.batch_size, train.val_every, train.checkpoint_every, optim.lr, optim.weight_decay
    return AUTO in keys or (train.counts_epochs and train.epochs == AUTO)


def settled(
    config: Config, data: Sequence[StageData], origin: Origin, world: World, holdout: Choice | None
) -> tuple[Config, Choices]:
    """Return the config with numbers only, and what was chosen. `data` is that of the stages that are left to run."""
    staged = config.staged()
    stages = list(zip(staged[-len(data) :], data, strict=True))
    scales = [_scale(stage.config, rows) for stage, rows in stages]
    choices = {"loss.scale": next(filter(None, scales), None) or _scale_of_scores(stages[0][0].config, data[0])}
    choices["data.holdout"] = holdout or rules.holdout_share(data[0].train.stored_rows)
    if any(map(_has_auto, [config, *(stage.config for stage in staged)])):
        choices |= _by_the_length(config, stages, origin, world)

    values = asdict(config)
    if not config.train.counts_epochs and config.train.epochs == AUTO:
        values["train"]["epochs"] = None
    chosen = _fill(values, choices)
    own_scales = dict(enumerate(scales, len(staged) - len(data)))
    for number, item in enumerate(values["stages"]):
        scale = own_scales.get(number) or choices["loss.scale"]
        if staged[number].config.loss.scale == AUTO and scale.value != values["loss"]["scale"]:
            item.setdefault("loss", {})["scale"] = AUTO
        chosen |= _fill(item, choices | {"loss.scale": scale}, f"stages.{number}.")
    return Config.from_dict(values), chosen


def with_reasons(config: Config, chosen: Choices) -> str:
    """Return the config as YAML, followed by comments that give the reason for each chosen value."""
    reasons = [f"#   {key}={value}: {reason}" for key, (value, reason) in chosen.items()]
    return yaml.safe_dump(asdict(config), sort_keys=False) + "\n".join(["# Chosen:" if chosen else "", *reasons])
