"""Proof that an engine's integer arithmetic cannot overflow on a net, in any position."""

import numpy as np

from chesseval.board.positions import KING, MAX_PIECES
from chesseval.errors import NetError
from chesseval.export.quantised import PRODUCT_SHIFT, Quantised
from chesseval.model.architecture import INT16_MAX
from chesseval.runtime.jit import Array

INT32_MAX = 2**31 - 1


def _accumulator_bound(net: Quantised) -> int:
    weight, bias = net.arrays["feature_weight"], net.arrays["feature_bias"].astype(np.int32)
    crude = MAX_PIECES * max(int(weight.max()), -int(weight.min())) + int(np.abs(bias).max())
    if crude <= INT16_MAX:
        return crude
    # For each king square: the own king, and on the 31 worst other squares the worst piece for each.
    worst = 0
    for king, table in enumerate(net.architecture.features.index):
        rows = weight[table].astype(np.int32) * (table >= 0)[..., None]
        for sign in (1, -1):
            by_square = np.delete(np.delete(sign * rows, KING, axis=0).max(axis=0), king, axis=0).clip(min=0)
            others = np.sort(by_square, axis=0)[1 - MAX_PIECES :].sum(axis=0)
            worst = max(worst, int((others + sign * (bias + rows[KING, king])).max()))
    return worst


def _one_sided_sum(weight: Array) -> int:
    """The largest size that a sum along the last axis can reach, with inputs between 0 and 1."""
    weight = weight.astype(np.int64)
    return int(max(weight.clip(min=0).sum(axis=-1).max(), -weight.clip(max=0).sum(axis=-1).min()))


def _saturating_groups(weight: Array) -> int:
    """Stockfish without VNNI adds inputs 0, 1, 4 and 5 of every 8, and 2, 3, 6 and 7, in 16 bits."""
    padded = np.pad(weight, [(0, 0), (0, 0), (0, -weight.shape[-1] % 8)])
    return 127 * _one_sided_sum(padded.reshape(-1, 2, 2, 2).swapaxes(1, 2).reshape(-1, 4))


def worst_cases(net: Quantised) -> list[tuple[str, str, int, int]]:
    """For each sum or product at risk: the layer, what it is, the most that it can reach and the most that fits."""
    config, arrays = net.architecture.config, net.arrays
    accumulator = _accumulator_bound(net)
    cases = [("feature_weight", "accumulator", accumulator, INT16_MAX)]
    top = accumulator if config.activation == "relu" else config.qa
    if config.stockfish:
        cases += [
            (name, "16-bit sum of four products", _saturating_groups(arrays[name]), INT16_MAX)
            for name in ("l1_weight", "l2_weight")
        ]
        cases.append(("psqt", "sum", 2 * MAX_PIECES * int(np.abs(arrays["psqt"].astype(np.int64)).max()), INT32_MAX))
    elif config.dense:
        top = (top * top >> PRODUCT_SHIFT) + 1 if config.multiplies else top
        cases.append(("l1_weight", "sum", top * _one_sided_sum(arrays["l1_weight"]), INT32_MAX))
    elif config.multiplies:
        cases.append(
            ("out_weight", "16-bit product", top * int(np.abs(arrays["out_weight"].astype(int)).max()), INT16_MAX)
        )
    else:
        cases.append(("out_weight", "sum", top * _one_sided_sum(arrays["out_weight"]), INT32_MAX))
    return cases


def prove_bounds(net: Quantised, allow_overflow: bool = False) -> list[dict[str, object]]:
    """The worst cases, for the sidecar. Raises `NetError` for one that does not fit."""
    cases = worst_cases(net)
    for layer, what, reach, limit in cases:
        if reach > limit and not allow_overflow:
            raise NetError(f"layer {layer} can overflow: its {what} can reach {reach:,}, and the limit is {limit:,}")
    return [{"layer": layer, "of": what, "at_most": reach, "limit": limit} for layer, what, reach, limit in cases]
