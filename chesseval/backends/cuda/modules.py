"""The Triton kernels behind autograd. No step makes the host wait for the device, but listing a user's block."""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from chesseval.backends.cuda import kernels, listing
from chesseval.backends.fusion import Activation, first_activation
from chesseval.data.batch import Batch
from chesseval.data.boards import piece_of_code
from chesseval.features.inputs import Inputs
from chesseval.features.pawn_pairs import PawnPairs
from chesseval.features.threats import Threats
from chesseval.model.first_layer import FirstLayer, boards_of
from chesseval.model.network import Network

DENSE_FEATURES = 1024  # up to this many, a product with a one-hot matrix does fewer conflicting writes than atomics
_POSITIONS = 16  # that one program takes
_BLOCK_KERNELS = {Threats: listing.threats, PawnPairs: listing.pawn_pairs}


class Lists(NamedTuple):
    features: Tensor  # int32 [position][view][room]
    counts: Tensor  # int32 [position][view]

    def padded(self) -> Tensor:
        """With -1 beyond each count."""
        unused = torch.arange(self.features.shape[2], device=self.counts.device) >= self.counts[..., None]
        return self.features.masked_fill(unused, -1)


def lists_on_device(inputs: Inputs) -> bool:
    return all(type(block.definition) in _BLOCK_KERNELS for block in inputs.blocks)


@cache
def _rays(device: torch.device) -> Tensor:
    return torch.from_numpy(listing.rays()).to(device)


@cache
def _table(definition: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(definition.table).to(device)


def list_rows(layer: FirstLayer, boards: Tensor) -> Lists:
    inputs, device = layer.architecture.inputs, boards.device
    room, shape = inputs.most if lists_on_device(inputs) else 32, (len(boards), inputs.views)
    lists = Lists(boards.new_empty((*shape, room), dtype=torch.int32), boards.new_empty(shape, dtype=torch.int32))
    mailbox = boards.new_empty((*shape, 64 if room > 32 else 1), dtype=torch.int8)
    arrays = boards.contiguous(), piece_of_code(device), layer.table, *lists, mailbox
    constants = inputs.views, room, int(inputs.mirrored), _POSITIONS
    listing.expand[(triton.cdiv(len(boards), _POSITIONS),)](*arrays, len(boards), *constants)
    if not lists_on_device(inputs):
        others = torch.from_numpy(inputs.block_rows(boards.cpu().numpy())).to(device)
        return Lists(torch.cat([lists.padded(), others], dim=2), ((others >= 0).sum(dim=2) + 32).int())
    for block, first in zip(inputs.blocks, inputs.firsts[1:], strict=False):
        tables = _rays(device), _table(block.definition, device)
        _BLOCK_KERNELS[type(block.definition)][(lists.counts.numel(),)](mailbox, *tables, *lists, first, room)
    return lists


def _blocks(width: int, most: int = 512) -> tuple[int, int]:
    """The size of a block of units, and how many cover the width."""
    block = min(triton.next_power_of_2(width), most)
    return block, triton.cdiv(width, block)


def _delta_type(like: Tensor) -> torch.dtype:
    return torch.bfloat16 if like.is_cuda else torch.float32  # Triton's interpreter has no bfloat16


def _sums(lists: Lists, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    width, room = len(bias), lists.features.shape[2]
    sums, (block, blocks) = bias.new_empty((*lists.counts.shape, width), dtype=dtype), _blocks(width)
    whole = weight.round().short(), bias.round().short()
    kernels.accumulate[lists.counts.numel(), blocks](*lists, room, *whole, sums, width, block)
    return sums


def _first_layer_gradients(lists: Lists, deltas: Tensor, size: int) -> tuple[Tensor, Tensor]:
    deltas = deltas.flatten(0, 1).contiguous()
    if size <= DENSE_FEATURES:
        features, one_hot = lists.padded().flatten(0, 1), deltas.new_zeros(len(deltas), size, dtype=_delta_type(deltas))
        one_hot.scatter_add_(1, features.clamp(min=0).long(), (features >= 0).to(one_hot.dtype))
        grad = (one_hot.T @ deltas.to(one_hot.dtype)).float()
    else:
        width, room = deltas.shape[1], lists.features.shape[2]
        grad, (block, blocks) = deltas.new_zeros(size, width, dtype=torch.float32), _blocks(width, 128)
        kernels.scatter[len(deltas), blocks](*lists, room, deltas, grad, width, block)
    return grad, deltas.sum(dim=0, dtype=torch.float32)


class _Accumulators(torch.autograd.Function):
    """Weights come times `qa`, and are rounded here with the gradient passed straight through."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, lists: Lists) -> Tensor:
        context.lists, context.size = lists, len(weight)
        return _sums(lists, weight, bias, torch.float32)

    @staticmethod
    def backward(context: Any, deltas: Tensor) -> tuple[Tensor, Tensor, None]:
        return *_first_layer_gradients(context.lists, deltas, context.size), None


def triton_kernels(layer: FirstLayer, boards: Tensor) -> tuple[Tensor, Tensor | None]:
    lists = list_rows(layer, boards)
    sums = _Accumulators.apply(layer.feature_weight(), layer.feature_bias(), lists)
    return sums / layer.config.qa, lists.padded() if "psqt" in layer.layers else None


class _Output(torch.autograd.Function):
    """The whole of a net whose head is a lone output layer, but for the output's bias and scale."""

    @staticmethod
    def forward(
        context: Any, weight: Tensor, bias: Tensor, out_weight: Tensor, lists: Lists, buckets: Tensor, form: Activation
    ) -> Tensor:
        sums, out = _sums(lists, weight, bias, torch.int16), bias.new_empty(len(buckets), 1)
        out_weight, shape = out_weight.contiguous(), (form.top, *sums.shape[1:], form.outputs, form.kind)
        kernels.output[(len(out),)](sums, out_weight, buckets, out, *shape, _blocks(form.outputs)[0])
        context.kept = lists, sums, out_weight, buckets, shape, form.outputs, len(weight)
        return out

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        lists, sums, out_weight, buckets, shape, outputs, size = context.kept
        deltas, grad = torch.empty_like(sums, dtype=_delta_type(sums)), torch.zeros_like(out_weight)
        (block, blocks), rows = _blocks(outputs, 128), 4 * _POSITIONS
        arrays = sums, out_weight, buckets, slopes.contiguous(), deltas, grad
        grid = triton.cdiv(len(sums), rows), sums.shape[1], blocks
        kernels.output_backward[grid](*arrays, len(sums), *shape, len(out_weight), rows, block)
        return *_first_layer_gradients(lists, deltas, size), grad, None, None, None


class FusedNetwork(Network):
    """For a head that has a `lone_output`. It gives no other outputs."""

    def outputs(self, batch: Batch | Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        x, head = boards_of(batch, self.architecture), self.architecture.head
        dense, activation, buckets = head.dense[0], first_activation(head), self.buckets(x)
        first = self.feature_weight(), self.feature_bias()
        out = _Output.apply(*first, self.head_weight(dense.weight), list_rows(self, x), buckets, activation)
        out = out / float(activation.result.scale) + self.layers[dense.bias].index_select(0, buckets).view(-1, 1)
        return self.in_centipawns(out, x), {}
