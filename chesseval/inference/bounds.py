"""Proof that an engine's integer arithmetic cannot overflow on a net, in any position.

Some worst cases are such that no real net could pass: hundreds of a block's largest weights at once, a limit on a
layer's result, or any of them in a net that was trained without our limits. Those are measured on positions instead.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from chesseval.board.positions import KING, MAX_PIECES
from chesseval.errors import NetError
from chesseval.inference.quantised import Quantised
from chesseval.inference.vectors import measured_boards
from chesseval.model.dense import Dense
from chesseval.model.operations import EXACT_IN_DOUBLE, Interval, Operation, QuantisedArrays, Rescale, Risk
from chesseval.model.tensors import BIAS, INT16_MAX, INT32_MAX
from chesseval.runtime.jit import Array


class Bounds(NamedTuple):
    values: dict[Operation, Interval]
    risks: list[Risk]


def _worst_piece_squares(net: Quantised, sign: int) -> Array:
    """Bound each unit over all king squares: sum the king, and the worst piece on the 31 worst other squares."""
    worst = []
    for king, table in enumerate(net.architecture.features.index):
        rows = sign * net.arrays["feature_weight"][table].astype(np.int32) * (table >= 0)[..., None]
        by_square = np.delete(np.delete(rows, KING, axis=0).max(axis=0), king, axis=0).clip(min=0)
        worst.append(np.sort(by_square, axis=0)[1 - MAX_PIECES :].sum(axis=0) + rows[KING, king])
    return np.max(worst, axis=0)


def _accumulator_bound(net: Quantised) -> int:
    arrays, tables = net.arrays, net.architecture.tables
    bias = arrays[BIAS].astype(np.int64)
    crude = sum(t.most * max(int(arrays[t.weight].max()), -int(arrays[t.weight].min())) for t in tables)
    crude += int(np.abs(bias).max())
    if crude <= INT16_MAX:
        return crude
    worst = 0
    for sign in (1, -1):
        by_unit = sign * bias + _worst_piece_squares(net, sign)
        for block, table in zip(net.architecture.inputs.blocks, tables[1:], strict=True):
            gains = (sign * arrays[table.weight].T.astype(np.int32)).clip(min=0)
            if getattr(block.definition, "distinct", False):
                by_unit += np.sort(gains, axis=1)[:, -block.most :].sum(axis=1)
            else:
                by_unit += block.most * gains.max(axis=1)
        worst = max(worst, int(by_unit.max()))
    return worst


class _Measurer:
    def __init__(self, net: Quantised) -> None:
        self._net = net

    @cached_property
    def _first_layer(self) -> tuple[Array, Array, Array]:
        return self._net.first_layer(measured_boards())

    @cached_property
    def _values(self) -> dict[Operation, Array]:
        return self._net.values(*self._first_layer)

    def reach(self, value: Operation) -> int:
        unwrapped = value is self._net.architecture.head.accumulators
        return int(np.abs(self._first_layer[0] if unwrapped else self._values[value]).max())

    def inside(self, dense: Dense) -> dict[str, int]:
        return dense.measured(QuantisedArrays(self._net.arrays, self._first_layer[2]), self._values[dense.inputs[0]])


def _fails(risk: Risk) -> bool:
    return risk.at_most > risk.limit


def _measured(risk: Risk, reach: int) -> Risk:
    return risk._replace(of=f"{risk.of}, as measured on positions", at_most=reach, proven=False)


def bounds_of(net: Quantised) -> Bounds:
    """Return the range of each of the head's values, and each sum or product that is at risk."""
    architecture, head = net.architecture, net.architecture.head
    measurer = _Measurer(net)
    within = {head.named[name]: (name, limit) for name, limit in (architecture.config.head.within or {}).items()}
    foreign = bool(architecture.config.limits)  # The net was trained without our limits.
    layer = "feature_weight"  # A risk is reported under the last layer that the walk has passed.
    limit = min(within.get(head.accumulators, ("", INT16_MAX))[1], INT16_MAX)
    risks = [Risk(layer, "accumulator", _accumulator_bound(net), limit)]
    reach = min(risks[0].at_most, 2**15)
    given: dict[Operation, Interval] = {head.accumulators: Interval(-reach, reach)}
    if _fails(risks[0]) and (foreign or architecture.inputs.blocks):
        risks = [_measured(risks[0], measurer.reach(head.accumulators))._replace(limit=limit // 2)]
    if head.psqt:
        reach = sum(t.most * int(np.abs(net.arrays[t.psqt].astype(np.int64)).max()) for t in architecture.tables)
        given[head.psqt] = Interval(-reach, reach)
        risks.append(Risk("psqt", "sum", 2 * reach, INT32_MAX))

    def bound(operation: Operation, *inputs: Interval) -> Interval:
        nonlocal layer
        layer = next(iter(operation.layers), layer)
        interval = operation.bounds(net.arrays, *inputs)
        for risk in operation.risks(net.arrays, *inputs):
            found = measurer.inside(operation) if _fails(risk) and foreign and isinstance(operation, Dense) else {}
            risks.append(_measured(risk, found[risk.of]) if risk.of in found else risk)
        scaled = inputs[0].reach * abs(operation.ratio.times) if isinstance(operation, Rescale) else 0
        widest = max(interval.reach, scaled)
        if operation.is_integer and operation.inputs[0].is_integer and widest > EXACT_IN_DOUBLE:
            risks.append(Risk(layer, f"following {operation.kind}", int(widest), EXACT_IN_DOUBLE))
        name, limit = within.get(operation, ("", 1e38))
        if name:
            risk = Risk(layer, f"value {name}", int(interval.reach), limit)
            risks.append(_measured(risk, measurer.reach(operation)) if _fails(risk) else risk)
        return Interval(*(min(max(end, -limit), limit) for end in interval))

    return Bounds(head.walk(given, bound), risks)


def prove_bounds(net: Quantised, allow_overflow: bool = False) -> list[dict[str, object]]:
    """Return the worst cases, for the sidecar. Raise `NetError` for one that does not fit."""
    risks = bounds_of(net).risks
    for risk in risks:
        if _fails(risk) and not allow_overflow:
            reach = f"its {risk.of} can reach {risk.at_most:,}, and the limit is {risk.limit:,}"
            raise NetError(f"layer {risk.layer} can overflow: {reach}")
    return [risk._asdict() for risk in risks]
