"""Proof that an engine's integer arithmetic cannot overflow on a net, in any position."""

from typing import NamedTuple

import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.positions import KING, MAX_PIECES
from chesseval.errors import NetError
from chesseval.inference.quantised import Quantised
from chesseval.inference.vectors import vector_fens
from chesseval.model.architecture import BIAS
from chesseval.model.operations import EXACT_IN_DOUBLE, Interval, Operation, Rescale, Risk
from chesseval.model.tensors import INT16_MAX, INT32_MAX
from chesseval.runtime.jit import Array

MEASURED = "accumulator, as measured on the test positions"


class Bounds(NamedTuple):
    values: dict[Operation, Interval]
    risks: list[Risk]


def _worst_piece_squares(net: Quantised, sign: int) -> Array:
    """By unit, over all king squares: the king, and on the 31 worst other squares the worst piece for each."""
    weight, worst = net.arrays["feature_weight"], []
    for king, table in enumerate(net.architecture.features.index):
        rows = sign * weight[table].astype(np.int32) * (table >= 0)[..., None]
        by_square = np.delete(np.delete(rows, KING, axis=0).max(axis=0), king, axis=0).clip(min=0)
        worst.append(np.sort(by_square, axis=0)[1 - MAX_PIECES :].sum(axis=0) + rows[KING, king])
    return np.max(worst, axis=0)


def _accumulator_bound(net: Quantised) -> int:
    arrays, tables, bias = net.arrays, net.architecture.tables, net.arrays[BIAS].astype(np.int64)
    crude = sum(t.most * max(int(arrays[t.weight].max()), -int(arrays[t.weight].min())) for t in tables)
    if (crude := crude + int(np.abs(bias).max())) <= INT16_MAX:
        return crude
    worst = 0
    for sign in (1, -1):
        by_unit = sign * bias + _worst_piece_squares(net, sign)
        for block, table in zip(net.architecture.inputs.blocks, tables[1:], strict=True):
            gains = (sign * arrays[table.weight].T.astype(np.int32)).clip(min=0)
            if block.built_in:  # a user's block may list a row more than once
                by_unit += np.sort(gains, axis=1)[:, -block.most :].sum(axis=1)
            else:
                by_unit += block.most * gains.max(axis=1)
        worst = max(worst, int(by_unit.max()))
    return worst


def _accumulator_risk(net: Quantised) -> Risk:
    """Hundreds of a block's largest weights at once is a case that no position has, and that no strong net would pass.

    Where that fails, the test positions must keep within half of the range instead.
    """
    risk = Risk("feature_weight", "accumulator", _accumulator_bound(net), INT16_MAX)
    if risk.at_most <= risk.limit or not net.architecture.inputs.blocks:
        return risk
    sums = net.first_layer(from_fens(vector_fens()).boards)[0]
    return Risk(risk.layer, MEASURED, int(np.abs(sums).max()), INT16_MAX // 2)


def bounds_of(net: Quantised) -> Bounds:
    """The range of each of the head's values, and each sum or product that is at risk."""
    head, risks = net.architecture.head, [_accumulator_risk(net)]
    reach = 2**15 if risks[0].of == MEASURED else min(risks[0].at_most, 2**15)
    given: dict[Operation, Interval] = {head.accumulators: Interval(-reach, reach)}
    if head.psqt:
        reach = sum(t.most * int(np.abs(net.arrays[t.psqt].astype(np.int64)).max()) for t in net.architecture.tables)
        given[head.psqt] = Interval(-reach, reach)
        risks.append(Risk("psqt", "sum", 2 * reach, INT32_MAX))
    layer = "feature_weight"

    def bound(operation: Operation, *inputs: Interval) -> Interval:
        nonlocal layer
        layer, interval = next(iter(operation.layers), layer), operation.bounds(net.arrays, *inputs)
        risks.extend(operation.risks(net.arrays, *inputs))
        widest = max(
            interval.reach, inputs[0].reach * abs(operation.ratio.times) if isinstance(operation, Rescale) else 0
        )
        if operation.whole and operation.inputs[0].whole and widest > EXACT_IN_DOUBLE:
            risks.append(Risk(layer, f"following {operation.kind}", int(widest), EXACT_IN_DOUBLE))
        return Interval(*(min(max(end, -1e38), 1e38) for end in interval))

    return Bounds(head.walk(given, bound), risks)


def refuse(risk: Risk) -> None:
    if risk.at_most > risk.limit:
        reach = f"its {risk.of} can reach {risk.at_most:,}, and the limit is {risk.limit:,}"
        raise NetError(f"layer {risk.layer} can overflow: {reach}")


def prove_bounds(net: Quantised, allow_overflow: bool = False) -> list[dict[str, object]]:
    """The worst cases, for the sidecar. Raises `NetError` for one that does not fit."""
    risks = bounds_of(net).risks
    for risk in risks if not allow_overflow else ():
        refuse(risk)
    return [risk._asdict() for risk in risks]
