"""Descriptions against the arithmetic that engines' authors publish, written out by hand."""

import numpy as np
import pytest
import torch
import yaml

from chesseval import ChessevalError
from chesseval.inference.bounds import bounds_of
from chesseval.inference.quantised import Quantised
from chesseval.model.operations import QuantisedArrays
from chesseval.netfile.evaluator import Evaluator
from tests.descriptions import random_described_net
from tests.support import architecture_of, positions_of, random_net

FORMULAS = {
    "relu": torch.relu,
    "crelu": lambda x: x.clamp(0, 1),
    "screlu": lambda x: x.clamp(0, 1) ** 2,
    "squared": lambda x: (x**2).clamp(max=1),
    "dual": lambda x: torch.cat([x.clamp(0, 1), (x**2).clamp(max=1)], dim=-1),
    "pairwise": lambda x: x.clamp(0, 1)[..., :3] * x.clamp(0, 1)[..., 3:],
    "hard_swish": torch.nn.functional.hardswish,
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dense", [[], [4, 5, 6]])
def test_an_activation_is_its_formula_in_each_view_and_has_an_integer_form(rows, name, dense):
    net, x = (
        Evaluator(random_net({"hidden": 6, "activation": name, "dense": dense})),
        torch.linspace(-4, 4, 120).view(10, 2, 6),
    )
    torch.testing.assert_close(
        net.network.from_accumulators(x, torch.from_numpy(positions_of(rows[:10]).boards))[1]["activations"],
        FORMULAS[name](x).flatten(1),
    )
    fens = [row.fen for row in rows[::40]]
    assert net.evaluate(fens, quantised=True) == pytest.approx(net.evaluate(fens), abs=2)


def products(sums, top=255, shift=9):
    first, second = np.split(sums.clip(0, top).astype(int), 2, axis=-1)
    return (first * second >> shift).ravel()


def trunc(value, divisor):
    return int(np.sign(value)) * (abs(int(value)) // divisor)


def two_dual_layers_with_skips(sums, psqt, a):
    y = a["l1_bias"] + a["l1_weight"] @ products(sums)
    h = np.hstack([y * y >> 21, y >> 7]).clip(0, 127)
    z = a["l2_bias"] + a["l2_weight"] @ h
    out = a["out_bias"] + a["out_weight"] @ np.hstack([h, np.hstack([z * z >> 19, z >> 6]).clip(0, 127)]) + y[6] - y[7]
    return trunc(trunc(psqt[0] - psqt[1], 2), 16) + trunc(trunc(out * 9600, 16384), 16)


def integer_tail_with_a_residual(sums, psqt, a):
    y = (a["l1_weight"] @ products(sums) >> 2) + a["l1_bias"]
    wide = np.hstack([y.clip(0, 4096) * 64, np.minimum(y * y, 1 << 24) >> 6])
    g = (a["l2_bias"] + a["l2_weight"] @ (wide >> 6)).clip(0, 64**3) + wide
    return trunc((a["out_bias"] + a["out_weight"] @ g) * 400, 64**4)


def gated_float_tail(sums, psqt, a):
    def fma(x, y, z):
        return (np.float64(x) * np.float64(y) + z).astype("f4")

    def swish(t):
        return t * (t + np.float32(3)).clip(0, 6) * np.float32(1 / 6)

    h, z = swish(fma(a["l1_weight"] @ products(sums), np.float32(512 / 255**2 / 64), a["l1_bias"])), a["l2_bias"]
    for i in range(32):
        z = fma(h[i], a["l2_weight"][:, i], z)
    g, lanes = swish(z[:32]) * z[32:] + h, np.zeros(16, "f4")
    for run in (slice(16), slice(16, 32)):
        lanes = fma(g[run], a["out_weight"][run], lanes)
    while len(lanes) > 1:
        lanes = np.add(*np.split(lanes, 2))
    return int((lanes[0] + a["out_bias"]) * np.float32(10000))


HEADS = {
    two_dual_layers_with_skips: """
qa: 256
eval_scale: 600
inputs: [pawn_pairs]
head:
  ops:
    - {op: pairwise, top: 255/256}
    - {op: rescale, shift: 9}
    - {op: dense, name: l1, outputs: 8, scale: 128}
    - {op: dual, top: 127/128, squared_first: true}
    - {op: rescale, scale: 128, name: h}
    - {op: dense, name: l2, outputs: 4}
    - {op: dual, top: 127/128, squared_first: true}
    - {op: rescale, scale: 128, name: g}
    - {op: concat, of: [h, g]}
    - {op: dense, name: out, scale: 128}
    - {op: split, of: l1, widths: [6, 1, 1], name: [rest, plus, minus]}
    - {op: times, of: minus, by: -1, name: negated}
    - {op: add, of: [out, plus, negated]}
    - {op: rescale, scale: 600, rounding: trunc, name: positional}
    - {op: psqt, scale: 9600}
    - {op: rescale, scale: 600, rounding: trunc, name: material}
    - {op: add, of: [positional, material]}
""",
    integer_tail_with_a_residual: """
head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 128}
    - {op: dense, name: l1, outputs: 8, scale: 128, sum_scale: 4096}
    - dual
    - {op: rescale, shift: 6, name: wide}
    - {op: rescale, shift: 6}
    - {op: dense, name: l2, outputs: 16, type: int32}
    - {op: crelu, name: g}
    - {op: add, of: [g, wide]}
    - {op: dense, name: out, type: int32}
""",
    gated_float_tail: """
eval_scale: 10000
head:
  ops:
    - pairwise
    - {op: rescale, shift: 9}
    - {op: dense, name: l1, outputs: 32, bias: float32}
    - {op: hard_swish, name: h}
    - {op: dense, name: l2, outputs: 64, summation: fused}
    - {op: split, widths: [32, 32], name: [gate, value]}
    - {op: hard_swish, of: gate, name: opened}
    - {op: product, of: [opened, value], name: gated}
    - {op: add, of: [gated, h]}
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 10000}
""",
}


@pytest.mark.parametrize("by_hand", HEADS)
def test_a_description_can_say_an_engines_arithmetic(rows, by_hand):
    source = random_net(yaml.safe_load(HEADS[by_hand]) | {"hidden": 32, "output_buckets": 8})
    net, boards = Quantised.of(source.architecture, source.weights), positions_of(rows[::13]).boards
    wanted = []
    for sums, features, bucket in zip(*net.first_layer(boards), strict=True):
        arrays = {name: net.arrays[name][bucket] for name in source.architecture.head.layers}
        arrays = {name: x if x.dtype.kind == "f" else x.astype(int) for name, x in arrays.items()}
        psqt = [net.psqt[view[view >= 0], bucket].sum() for view in features] if "psqt" in net.arrays else None
        wanted.append(by_hand(sums, psqt, arrays))
    assert net.scores(boards).tolist() == wanted and len(set(wanted)) > 10


@pytest.mark.parametrize("seed", range(15))
def test_no_value_leaves_its_bounds(seed):
    source, rng = random_described_net(seed), np.random.default_rng(seed)
    net, head = Quantised.of(source.architecture, source.weights), source.architecture.head
    bounds, exact = (
        bounds_of(net).values,
        QuantisedArrays(net.arrays, rng.integers(source.architecture.config.output_buckets, size=500)),
    )
    sources = [value for value in head.operations if not value.inputs]
    given = {
        value: rng.choice([int(bounds[value].low), 0, 100, int(bounds[value].high)], (500, value.width))
        for value in sources
    }
    for value, found in head.walk(given, lambda operation, *inputs: operation.as_quantised(exact, *inputs)).items():
        slack = 0 if value.is_integer and value is not head.output else 1 + 1e-4 * bounds[value].reach
        assert bounds[value].low - slack <= found.min() <= found.max() <= bounds[value].high + slack


OUT = {"op": "dense", "name": "out"}


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (["gelu", OUT], "step 1.*must be one of relu"),
        (["crelu"], "must end in one unit"),
        (["crelu", OUT | {"outpts": 1}], "step 2.*outpts"),
        (["crelu", OUT | {"name": "*/"}], "short word"),
        (["crelu", OUT | {"name": "feature"}], "rename the dense layer"),
        ([{"op": "crelu", "name": "out"}, OUT], "name out is taken"),
        (["crelu", OUT | {"of": "absent"}], "must be one of accumulators"),
        (["crelu", {"op": "relu", "of": "accumulators"}, OUT], "step 1: the score does not depend"),
        ([{"op": "split", "widths": [1, 2], "name": ["a", "b"]}, OUT], "do not add up to 128"),
        ([{"op": "rescale", "scale": 100, "name": "a"}, {"op": "add", "of": ["a", "accumulators"]}, OUT], "one scale"),
        ([{"op": "rescale", "rounding": "float"}, OUT | {"type": "int8"}], "need an integer input"),
        ([{"op": "rescale", "scale": "1/0"}, OUT], "step 1"),
        ([{"op": "rescale", "scale": float("nan")}, OUT], "step 1"),
        ([*["dual", {"op": "rescale", "scale": 64}] * 20, OUT], "may have up to"),
        (["crelu"] * 500, "up to 200 steps"),
    ],
)
def test_a_mistake_names_its_step(ops, message):
    with pytest.raises(ChessevalError, match=message):
        architecture_of({"head": {"ops": ops}})
