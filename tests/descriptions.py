"""Random valid descriptions of nets, with weights that leave their units neither dead nor saturated."""

import random

import torch

from chesseval.model.activations import ACTIVATIONS
from chesseval.model.operations import Accumulators
from tests.support import KING_BUCKETS, random_net


class Files:
    """A user's block, which lists a row again for each further pawn on a file."""

    size, most = 8, 30

    @staticmethod
    def active(pieces, out):
        count = 0
        for square in range(64):
            if (pieces[0] | pieces[6]) >> square & 1:
                out[count] = square % 8
                count += 1
        return count

    def factor(self, index):
        return index // 2


BUILT_IN = list(ACTIVATIONS)  # a page of the docs adds one
BLOCKS = [
    "threats",
    "pawn_pairs",
    {"name": "threats", "targets": {"pawn": "PNR", "king": "PNBR"}, "factoriser": True, "mutual": True},
    {"_target_": "tests.descriptions.Files"},
]


def _activation(rng, width):
    """Its name and the width after it."""
    name = rng.choice([name for name in BUILT_IN if name != "pairwise" or width % 2 == 0])
    return name, ACTIVATIONS[name](Accumulators(1, width, 64)).width


def _steps(rng, hidden):
    """Each layer's result is brought to the scale 4096, or to floats, so that any two can meet."""

    def even_out():
        if floats:
            return {"op": "rescale", "rounding": "float"}
        return {"op": "rescale", "scale": 4096, "rounding": rng.choice(["floor", "trunc", "nearest"])}

    def dense(name, outputs):
        nonlocal floats
        step = {"op": "dense", "name": name, "outputs": outputs, "bits": 64}
        if floats:
            return step | {"summation": rng.choice(["double", "fused", "single"]), "lanes": rng.choice([1, 4])}
        floats = rng.random() < 0.25
        step |= rng.choice([{}, {"type": "int16", "scale": "1000/3"}, {"sum_scale": 5000, "rounding": "trunc"}])
        return step | ({"bias": "float32"} if floats else rng.choice([{}, {"bias_scale": 7001}]))

    floats, names = False, []
    yield _activation(rng, hidden)[0]
    yield from rng.choice([[], [{"op": "rescale", "shift": 1}], [even_out()], [{"op": "times", "by": "3/4"}]])
    for layer in range(rng.choice([0, 0, 1, 2, 3])):
        width = rng.choice([2, 5, 16, 18, 40])
        yield dense(f"l{layer}", width)
        yield even_out()
        if rng.random() < 0.5:
            left, right, part = f"a{layer}", f"b{layer}", width // 2
            yield {"op": "split", "widths": [part, width - part], "name": [left, right]}
            joining = rng.choice(["product", "add"]) if width % 2 == 0 else "concat"
            yield {"op": joining, "of": [right, left]}
            yield even_out()
            width = width if joining == "concat" else part
        yield _activation(rng, width)[0]
        yield even_out() | {"name": f"h{layer}"}
        names.append((f"h{layer}", floats))
    skipped = [name for name, kind in names if kind == floats]
    if len(skipped) > 1:
        yield {"op": "concat", "of": skipped}
    yield dense("out", rng.choice([None, 1]))
    if rng.random() < 0.4:
        yield even_out() | {"name": "positional"}
        yield {"op": "psqt", "scale": 9600}
        yield even_out() | {"name": "material"}
        yield {"op": "add", "of": ["positional", "material"]}


def random_description(seed, blocks=BLOCKS, hidden=None):
    rng = random.Random(seed)
    values = {
        "hidden": rng.choice([hidden] if hidden else [2, 7, 24, 66, 130]),
        "perspectives": rng.random() < 0.8,
        "output_buckets": rng.choice([1, 3, 8]),
        "inputs": rng.sample(blocks, rng.choice([0, 0, 1, 2])),
        "qa": rng.choice([127, 255, 256]),
        "qb": rng.choice([64, 128]),
        "eval_scale": rng.choice([400, 192.5]),
    }
    values |= rng.choice([{}, {"mirror": True}, {"king_buckets": KING_BUCKETS}, {"features": "halfkav2_hm"}])
    if rng.random() < 0.3:
        values["bucket_table"] = [rng.randrange(values["output_buckets"]) for _ in range(31)]
    return values | {"head": {"ops": list(_steps(rng, values["hidden"]))}}


def random_described_net(seed, **options):
    net = random_net(random_description(seed, **options))
    for name, layer in net.architecture.trained_layers.items():
        if "psqt" in name:
            net.weights[name] *= 0.1
        torch.clamp_(net.weights[name], -layer.limit, layer.limit)
    return net
