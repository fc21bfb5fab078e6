"""What `tune` tries: the moves from one config to its neighbours, each along one axis.

A shape only ever grows, so that every candidate can start from the weights of the best net so far.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from chesseval.config.checks import AUTO, keys_in, value_at
from chesseval.config.presets import preset
from chesseval.config.run import Config

Keys = dict[str, Any]  # by dotted name

WIDEST, WIDEST_TEACHER, MOST_DECAY = 2048, 256, 4
TAUGHT = {f"data.{key}": value for key, value in preset("recipe", "distil")["data"].items()}
USUAL_WIDTHS = (16, 32, 64, 128, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
FOUR_KING_BUCKETS = [0, 0, 1, 1, *[2] * 4, *[3] * 24]  # files a to d, from rank 1
SCORE_LIMITS = (1200, 600)


class Move(NamedTuple):
    axis: str  # At most one move of an axis is kept in a round.
    label: str
    keys: Keys

    @property
    def changes_shape(self) -> bool:
        return any(key.startswith("model.") for key in self.keys)


def with_keys(config: Config, keys: Keys) -> Config:
    values = asdict(config)
    for key, value in keys.items():
        group, _, name = key.rpartition(".")
        (value_at(values, group) if group else values)[name] = value
    return Config.from_dict(values)


def _result_weights(config: Config) -> Iterator[tuple[str, Keys]]:
    weight, end = config.loss.result_weight, config.loss.result_weight_end
    if end is not None:
        yield f"result weight {end:g}", {"loss.result_weight": end, "loss.result_weight_end": None}
    for step in (0.15, 0.4) if not weight else (-0.15, 0.15):
        if 0 <= (moved := round(weight + step, 2)) <= 1:
            yield f"result weight {moved:g}", {"loss.result_weight": moved}
    if weight and end is None and weight <= 0.75:
        yield f"result weight rising to {weight + 0.25:g}", {"loss.result_weight_end": round(weight + 0.25, 2)}


def _weight_decays(config: Config) -> Iterator[tuple[str, Keys]]:
    """A net may play best with more decay than gives the least loss, since a search leaves the data's positions."""
    current = config.optim.weight_decay
    if current != AUTO and 0 < (decay := float(f"{2.5 * current:.2g}")) <= MOST_DECAY:
        yield f"weight decay {decay:g}", {"optim.weight_decay": decay}


def _score_limits(config: Config) -> Iterator[tuple[str, Keys]]:
    current = config.filter.max_abs_cp
    if limit := next((limit for limit in SCORE_LIMITS if current is None or limit < current), None):
        yield f"scores up to {limit}", {"filter.max_abs_cp": limit}


def _disagreement(config: Config) -> Iterator[tuple[str, Keys]]:
    if config.filter.max_disagreement is None:
        yield "no rows whose result belies their score", {"filter.max_disagreement": 0.75}


def _mirror(config: Config) -> Iterator[tuple[str, Keys]]:
    if not config.model.mirror:
        yield "the mirror", {"model.mirror": True}


def _widths(config: Config) -> Iterator[tuple[str, Keys]]:
    if (width := 2 * config.model.hidden) <= WIDEST:
        yield f"width {width}", {"model.hidden": width}


def _output_buckets(config: Config) -> Iterator[tuple[str, Keys]]:
    if config.model.output_buckets == 1:
        yield "8 output buckets", {"model.output_buckets": 8}


def _king_buckets(config: Config) -> Iterator[tuple[str, Keys]]:
    if config.model.king_buckets is None:
        yield "4 king buckets", {"model.king_buckets": FOUR_KING_BUCKETS}
    elif config.model.king_buckets == FOUR_KING_BUCKETS:
        yield "10 king buckets", {"model.king_buckets": preset("model", "buckets")["king_buckets"]}


def _heads(config: Config) -> Iterator[tuple[str, Keys]]:
    if not config.model.dense and not config.model.head.ops:
        deep = preset("model", "multilayer")
        yield "a deeper head", {"model.activation": deep["activation"], "model.dense": deep["dense"]}


def _threats(config: Config) -> Iterator[tuple[str, Keys]]:
    if not config.model.inputs:
        yield "threats", {"model.inputs": preset("model", "threats")["inputs"]}


# In the order in which a round tries them, since it may run out of time.
AXES: dict[str, Callable[[Config], Iterator[tuple[str, Keys]]]] = {
    "result weight": _result_weights,
    "weight decay": _weight_decays,
    "width": _widths,
    "mirror": _mirror,
    "score limit": _score_limits,
    "output buckets": _output_buckets,
    "disagreement": _disagreement,
    "king buckets": _king_buckets,
    "head": _heads,
    "threats": _threats,
}
NEED_RESULTS = ("result weight", "disagreement")
NEED_SCORES = (*NEED_RESULTS, "score limit")


def fixed_keys(config: Config, named: Collection[str]) -> set[str]:
    """Return the keys that the user has named, here or in a stage. `model` stands for all that a preset fixes."""
    fixed = {*named, *(key for stage in config.stages for key in keys_in(stage) if key != "model")}
    if config.model.family != Config().model.family or config.model.features or config.model.file:
        fixed.add("model")
    if "loss.result_weight" in fixed:  # A ramp would change what the user has asked for.
        fixed.add("loss.result_weight_end")
    return fixed


def is_free(keys: Keys, fixed: Collection[str]) -> bool:
    return not any(key in fixed or (key.startswith("model.") and "model" in fixed) for key in keys)


def moves_from(config: Config, axes: Collection[str], fixed: Collection[str]) -> list[Move]:
    moves = (Move(axis, *move) for axis, neighbours in AXES.items() if axis in axes for move in neighbours(config))
    return [move for move in moves if is_free(move.keys, fixed)]


def teacher_keys(config: Config, fixed: Collection[str]) -> Keys:
    """Return the keys that make a plain net with threats of any config. It must read the scores in the same units."""
    model = Config().model.stored() | preset("model", "threats") | {"hidden": min(config.model.hidden, WIDEST_TEACHER)}
    units = config.data.pawn_units or config.model.own_units or None
    keys = {f"model.{key}": value for key, value in model.items()} | {"init_from": None, "data.pawn_units": units}
    return keys | ({} if "optim.weight_decay" in fixed else {"optim.weight_decay": AUTO})  # More only weakens it.


def may_distil(config: Config, fixed: Collection[str]) -> bool:
    has_teacher = config.data.teacher or config.model.inputs  # A net with threats would be its own.
    return not (has_teacher or config.stages) and is_free({"data.teacher": 0, "data.score_factor": 0, **TAUGHT}, fixed)


def student_keys(teacher: str, fixed: Collection[str]) -> Keys:
    """The teacher has learnt at the wanted scale, and from the results too. Moved rows are too many to overfit."""
    undone: Keys = {"data.score_factor": 1.0, "loss.result_weight": 0.0, "loss.result_weight_end": None}
    undone |= {"optim.weight_decay": AUTO}
    keys = {key: value for key, value in undone.items() if key not in fixed}
    return {"data.teacher": teacher, **TAUGHT, **keys}


def usual_shapes(fixed: Collection[str]) -> Iterator[Keys]:
    """Yield the shapes that an engine may have, if it does not take the default one."""
    for buckets in (1, 8):
        for mirror in (False, True):
            for width in USUAL_WIDTHS:
                shape = {"model.hidden": width, "model.mirror": mirror, "model.output_buckets": buckets}
                yield {key: value for key, value in shape.items() if is_free({key: value}, fixed)}
