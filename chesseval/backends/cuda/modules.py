"""The first layer's kernels behind autograd."""

from typing import Any

import torch
from torch import Tensor

from chesseval.backends.cuda.invert import tally
from chesseval.backends.cuda.listing import Lists, list_rows
from chesseval.backends.cuda.sums import Deltas, accumulate, table_gradients
from chesseval.data.cards import on_card
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import FirstLayer
from chesseval.model.tensors import BIAS


def _names(architecture: Architecture) -> list[str]:
    return [*architecture.first_layers, *architecture.factorisers]


class _Accumulators(torch.autograd.Function):
    """The weights are rounded, with the gradient passed straight through."""

    @staticmethod
    def forward(context: Any, layer: FirstLayer, lists: Lists, *_tensors: Tensor) -> Tensor:
        tallied = tally(lists, layer.architecture.inputs.size)
        context.kept = layer.architecture, lists, tallied
        # Divide by a tensor. Given a number, CUDA would multiply by its inverse, and a sum of `qa` might not give 1.
        sums = accumulate(layer, lists, tallied.uses, torch.float32)
        return sums.div_(sums.new_full((), layer.config.qa))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        architecture, lists, tallied = context.kept
        scale = torch.linalg.vector_norm(d_out, torch.inf).clamp(min=1e-30)
        values = torch.div(d_out, scale, out=d_out.new_empty(d_out.shape, dtype=torch.float16))
        with on_card(d_out.device):
            grads = table_gradients(architecture, lists, tallied, Deltas(values, scale))
        grads[BIAS] = d_out.sum(dim=(0, 1))
        return None, None, *(grads[name] for name in _names(architecture))


def triton_kernels(layer: FirstLayer, boards: Tensor) -> tuple[Tensor, Tensor | None]:
    with on_card(boards.device):
        lists = list_rows(layer, boards)
        sums = _Accumulators.apply(layer, lists, *(layer.layers[name] for name in _names(layer.architecture)))
    return sums, lists.padded() if "psqt" in layer.layers else None
