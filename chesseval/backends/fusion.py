"""The parts of a head that kernels have fused forms of. They are found by their structure, and are never required."""

from typing import NamedTuple

from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import Arrange, Clip, Operation, Product, Rescale, split
from chesseval.model.tensors import INT16_MAX

UNCLIPPED, LINEAR, SQUARE, PAIRWISE = range(4)  # what is done with the accumulators


class Activation(NamedTuple):
    """The head's first operations: the accumulators are clipped to 0..`top`, and then perhaps multiplied."""

    kind: int
    top: int
    result: Operation

    @property
    def outputs(self) -> int:
        """The number of activations that one view has."""
        return self.result.width // self.result.views


def _sole_user(head: Head, value: Operation) -> Operation | None:
    users = head.users(value)
    return users[0] if len(users) == 1 else None


def _fits_integers(top: float) -> bool:
    return top >= INT16_MAX or abs(top - round(top)) < 1e-9


def first_activation(head: Head) -> Activation:
    clip = _sole_user(head, head.accumulators)
    if not isinstance(clip, Clip) or clip.low or clip.offset or not _fits_integers(clip.high * clip.scale):
        return Activation(UNCLIPPED, INT16_MAX, head.accumulators)
    top = int(min(clip.quantised_high, INT16_MAX))
    if isinstance(product := _sole_user(head, clip), Product) and product.inputs == (clip, clip):
        return Activation(SQUARE, top, product)
    half, odd = divmod(clip.width // clip.views, 2)
    users = head.users(clip)
    product = _sole_user(head, users[0])
    if not odd and isinstance(product, Product) and list(product.inputs) == users:
        parts = [(x.inputs, x.runs) for x in users if isinstance(x, Arrange) and _sole_user(head, x) is product]
        if parts == [(x.inputs, x.runs) for x in split(clip, [half, half])]:  # type: ignore[attr-defined]
            return Activation(PAIRWISE, top, product)
    return Activation(LINEAR, top, clip)


def rescalings(head: Head, value: Operation) -> list[Rescale]:
    """Return the rescalings that a value goes through before anything else uses it."""
    user = _sole_user(head, value)
    return [user, *rescalings(head, user)] if isinstance(user, Rescale) else []


def keeps_activations(head: Head) -> bool:
    """Return whether the result of the head's first step is still available once `first_activation` is fused."""
    return head.named["activations"] in head.walk({first_activation(head).result: None}, lambda *_: None)


def single_output(head: Head) -> Dense | None:
    """Return the output layer if the head has nothing else but a clipping activation and rescalings that only round."""
    activation = first_activation(head)
    if activation.kind == UNCLIPPED or len(head.dense) > 1 or head.dense[0].width > 1:
        return None
    dense = head.dense[0]
    before = [activation.result, *rescalings(head, activation.result)]
    after = [dense, *rescalings(head, dense)]
    only_round = all(step.factor == 1 for step in before[1:] + after[1:])  # type: ignore[attr-defined]
    return dense if only_round and dense.inputs[0] is before[-1] and after[-1] is head.output else None
