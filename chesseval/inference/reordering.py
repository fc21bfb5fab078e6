"""Reordering the first layer's units so that activations are zero four at a time, which engines skip."""

import numpy as np

from chesseval.backends.fusion import PAIRWISE, first_activation, rescalings
from chesseval.errors import NetError
from chesseval.inference.quantised import Quantised
from chesseval.model.dense import Dense
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array

RUN, ROUNDS = 4, 40


def zero_runs(zeros: Array) -> float:
    """Return the share of complete runs that are all zeros. `zeros` is [sample][activation]."""
    return float(zeros[:, : zeros.shape[1] // RUN * RUN].reshape(len(zeros), -1, RUN).all(axis=2).mean())


def _greedy(zeros: Array) -> Array:
    """Start each run with the remaining unit that is most often zero, and add the units that keep the run zero."""
    bits = np.packbits(zeros.T, axis=1)
    left = np.ones(zeros.shape[1], bool)
    order: list[int] = []
    for place in range(len(left)):
        together = np.bitwise_and.reduce(bits[order[place // RUN * RUN :]], initial=255)
        order.append(int(np.where(left, np.bitwise_count(bits & together).sum(axis=1, dtype=np.int64), -1).argmax()))
        left[order[-1]] = False
    return np.array(order)


def _swapped(zeros: Array, order: Array) -> Array:
    """Return the order after the best swaps between runs, at most one for each run."""
    order = order.copy()
    count = len(order) // RUN * RUN
    runs = zeros[:, order[:count]].reshape(len(zeros), -1, RUN)
    run_of = np.arange(count) // RUN
    others_zero = (runs.sum(axis=2, keepdims=True) - runs == RUN - 1).reshape(len(zeros), -1)
    placed = others_zero.T.astype("f4") @ runs.reshape(len(zeros), -1).astype("f4")  # [place][unit put there]
    gains = (placed - placed.diagonal()[:, None]) + (placed - placed.diagonal()[:, None]).T
    gains[run_of[:, None] == run_of] = 0
    free = np.ones(count // RUN, bool)
    for a in np.argsort(-gains.max(axis=1), kind="stable"):
        b = gains[a].argmax()
        if gains[a, b] > 0 and free[run_of[[a, b]]].all():
            order[[a, b]] = order[[b, a]]
            free[run_of[[a, b]]] = False
    return order


def reordered(net: Quantised, weights: Weights, boards: Array) -> tuple[Weights, float, float]:
    """Return `weights`, of which `net` was made, in a better order, and the share of zero runs before and after."""
    architecture, head = net.architecture, net.architecture.head
    activation = first_activation(head)
    x = [activation.result, *rescalings(head, activation.result)][-1]
    denses = [user for user in head.users(x) if isinstance(user, Dense) and user.integer_weights]
    if len(denses) < len(head.users(x)) or activation.outputs < RUN:
        raise NetError("reordering needs a first activation that goes straight into integer dense layers")
    zeros = (net.values(*net.first_layer(boards))[x] == 0).reshape(-1, activation.outputs)
    order = max(np.arange(activation.outputs), _greedy(zeros), key=lambda order: zero_runs(zeros[:, order]))
    for _ in range(ROUNDS):
        order = _swapped(zeros, order)

    def repeated(times: int) -> Array:
        return (activation.outputs * np.arange(times)[:, None] + order).ravel()

    if architecture.outcomes and architecture.outcomes.inputs[0] is x:
        denses.append(architecture.outcomes)
    units = repeated(2 if activation.kind == PAIRWISE else 1)
    orders = dict.fromkeys(architecture.first_layers | architecture.factorisers, units)
    orders |= {dense.weight: repeated(x.views) for dense in denses}
    moved = weights | {name: weights[name][..., columns] for name, columns in orders.items()}
    return moved, zero_runs(zeros), zero_runs(zeros[:, order])
