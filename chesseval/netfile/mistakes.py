"""The scores that an engine would get from a net if it made one of the usual mistakes."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.model import NO_FAMILY, PIECE_COUNTS
from chesseval.errors import ConfigError
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.netfile.declaration import AXES
from chesseval.netfile.layout import Layout
from chesseval.runtime.jit import Array

Mistakes = Iterator[tuple[str, Array]]
_TURN = 1 << 7  # in a board's last word


def _sides(net: Quantised, boards: Array) -> Mistakes:
    right = net.scores(boards)
    black = Positions.of(boards).black_to_move
    other, white = boards ^ np.array([0, 0, 0, _TURN]), boards & ~np.array([0, 0, 0, _TURN])
    yield "its score has the opposite sign", -right
    yield "it takes a score for White for the mover's, or the other way round", np.where(black, -right, right)
    yield "it puts the mover's accumulator second", net.scores(other)
    yield "it puts White's accumulator first, whoever is to move", net.scores(white)
    yield "it puts White's accumulator first, and negates for Black", net.scores(white) * np.where(black, -1, 1)


def _changed(net: Quantised, boards: Array, changes: dict[str, dict[str, Any]]) -> Mistakes:
    for mistake, keys in changes.items():
        with suppress(ConfigError):  # this net has no such variant
            variant = Architecture.of(replace(net.architecture.config, family=NO_FAMILY, **keys))
            yield mistake, Quantised(variant, net.arrays).scores(boards)


def _mirrors(net: Quantised, boards: Array) -> Mistakes:
    config = net.architecture.config
    changes: dict[str, dict[str, Any]] = {
        "it does not mirror the board" if config.mirror else "it mirrors the board": {"mirror": not config.mirror},
        "it has the files the other way round": {"square_xor": config.square_xor ^ 7},
        "it counts the ranks from the other side": {"square_xor": config.square_xor ^ 56},
    }
    return _changed(net, boards, changes if config.features is None else {})


def _activations(net: Quantised, boards: Array) -> Mistakes:
    config = net.architecture.config
    usual = ("screlu", "crelu", "relu")
    if config.activation not in usual or config.head.ops:
        return
    other_board = "it does not mirror the board" if config.mirror else "it mirrors the board"
    for activation in (name for name in usual if name != config.activation):
        mistake = f"its activation is {activation}, and the net's is {config.activation}"
        changes: dict[str, dict[str, Any]] = {mistake: {"activation": activation}}
        if config.features is None:
            changes[f"{mistake}; and {other_board}"] = {"activation": activation, "mirror": not config.mirror}
        yield from _changed(net, boards, changes)


def _biases(net: Quantised, boards: Array) -> Mistakes:
    """Misplace the bias of a net with one dense layer, whose score is (sum / qa + bias) * eval_scale / (qa * qb)."""
    config, dense = net.architecture.config, net.architecture.head.dense[-1]
    if config.head.ops or config.dense:
        return
    sums, features, bucket = net.first_layer(boards)
    weights, biases = (values[bucket, 0].astype(np.int64) for values in dense.engine_arrays(net.arrays))
    total = (net.values(sums, features, bucket)[dense.inputs[0]] * weights).sum(axis=1)
    divided = dense.how.sum_ratio.apply

    def scaled(values: Array) -> Array:
        return np.trunc(values * config.eval_scale / (config.qa * config.qb))

    yield "it leaves the output bias out", scaled(divided(total))
    yield "it adds the output bias before it divides the sum by qa", scaled(divided(total + biases))
    yield "it adds the output bias after it has scaled the sum", scaled(divided(total)) + biases
    yield "it multiplies the output bias by qa", scaled(divided(total) + biases * config.qa)
    yield "it adds the output bias once for each view", scaled(divided(total) + 2 * biases)


def _buckets(net: Quantised, boards: Array) -> Mistakes:
    count = net.architecture.config.output_buckets
    span = -(-32 // count)
    rules = {f"(pieces - {less}) / {span}": [(n - less) // span for n in PIECE_COUNTS] for less in (2, 1, 0)}
    rules |= {"always 0": [0] * len(PIECE_COUNTS)}
    changes = {
        f"its output bucket is {rule}": {"bucket_table": [min(bucket, count - 1) for bucket in table]}
        for rule, table in rules.items()
    }
    return _changed(net, boards, changes if count > 1 else {})


def _transpositions(net: Quantised, boards: Array) -> Mistakes:
    layout, denses = Layout(net.architecture), net.architecture.head.dense
    unsplit = {part.layer: part for part in layout.tensors if part.bucket is None}
    for order, chosen in itertools.product(itertools.permutations(range(3)), [denses, *([x] for x in denses)]):
        arrays = dict(net.arrays)
        for dense in (dense for dense in chosen if dense.weight in unsplit):
            part, wide = unsplit[dense.weight], layout.widened(net.arrays, [dense.weight])[dense.weight]
            if wide.shape == part.shape:
                shape = len(wide), dense.width, wide.shape[-1]
                stored = wide.reshape(part.split).transpose(part.axes).reshape([shape[axis] for axis in order])
                misread = stored.transpose(np.argsort(order)).reshape(wide.shape)
                arrays[dense.weight] = misread[..., layout.columns.get(dense.weight, slice(None))]
        names = " and ".join(dense.weight for dense in chosen)
        axes = "".join(f"[{AXES[axis]}]" for axis in order)
        yield f"it reads {names} as {axes}", Quantised(net.architecture, arrays).scores(boards)
    if not layout.columns:
        weight = net.arrays["feature_weight"]
        arrays = net.arrays | {"feature_weight": weight.reshape(weight.shape[::-1]).T}
        yield "it reads feature_weight as [unit][feature]", Quantised(net.architecture, arrays).scores(boards)


def mistakes(net: Quantised, boards: Array) -> Iterator[tuple[str, str, Array]]:
    """Yield each mistake's kind, its description and its scores."""
    kinds = {"side": _sides, "mirror": _mirrors, "activation": _activations, "bias": _biases}
    kinds |= {"bucket": _buckets, "transposition": _transpositions}
    for kind, make in kinds.items():
        for mistake, scores in make(net, boards):
            yield kind, mistake, scores
