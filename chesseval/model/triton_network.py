"""The net with its first layer on the Triton kernels. It has not been run on a GPU."""

from typing import Any

import torch
import triton
from torch import Tensor

from chesseval.kernels import gpu
from chesseval.kernels.reference import black_to_move, piece_of_code
from chesseval.model.architecture import Architecture
from chesseval.model.network import Network

DENSE_FEATURES = 1024  # up to this many, a product with a one-hot matrix does fewer conflicting writes than atomics
_POSITIONS = 16  # that one program takes


def _blocks(width: int, most: int = 512) -> tuple[int, int]:
    """The size of a block of units, and how many cover the width."""
    block = min(triton.next_power_of_2(width), most)
    return block, triton.cdiv(width, block)


def _delta_type(like: Tensor) -> torch.dtype:
    return torch.bfloat16 if like.is_cuda else torch.float32  # Triton's interpreter has no bfloat16


def _sums(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    width = len(bias)
    sums, (block, blocks) = features.new_empty((*features.shape[:2], width), dtype=torch.int16), _blocks(width)
    gpu.accumulate[features.numel() // 32, blocks](
        features, weight.round().short(), bias.round().short(), sums, width, block
    )
    return sums


def _first_layer_gradients(features: Tensor, deltas: Tensor, size: int) -> tuple[Tensor, Tensor]:
    features, deltas = features.flatten(0, 1), deltas.flatten(0, 1).contiguous()
    if size <= DENSE_FEATURES:
        one_hot = deltas.new_zeros(len(features), size, dtype=_delta_type(deltas))
        one_hot.scatter_add_(1, features.clamp(min=0).long(), (features >= 0).to(one_hot.dtype))
        grad = (one_hot.T @ deltas.to(one_hot.dtype)).float()
    else:
        grad, (block, blocks) = deltas.new_zeros(size, deltas.shape[1], dtype=torch.float32), _blocks(deltas.shape[1])
        gpu.scatter[len(features), blocks](features, deltas, grad, deltas.shape[1], block)
    return grad, deltas.sum(dim=0, dtype=torch.float32)


class _Accumulators(torch.autograd.Function):
    """Weights come times `qa`, and are rounded here with the gradient passed straight through."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, features: Tensor) -> Tensor:
        context.features, context.size = features, len(weight)
        return _sums(features, weight, bias).float()

    @staticmethod
    def backward(context: Any, deltas: Tensor) -> tuple[Tensor, Tensor, None]:
        return *_first_layer_gradients(context.features, deltas, context.size), None


class _Output(torch.autograd.Function):
    """The whole of a net without dense layers, but for the output's bias and scale."""

    @staticmethod
    def forward(
        context: Any,
        weight: Tensor,
        bias: Tensor,
        out_weight: Tensor,
        features: Tensor,
        buckets: Tensor,
        architecture: Architecture,
    ) -> Tensor:
        sums, out, out_weight = _sums(features, weight, bias), bias.new_empty(len(features), 1), out_weight.contiguous()
        config = architecture.config
        shape = architecture.top, config.views, config.hidden, config.view_outputs, architecture.activation
        gpu.output[(len(out),)](sums, out_weight, buckets, out, *shape, _blocks(config.view_outputs)[0])
        context.kept = features, sums, out_weight, buckets, shape, config, len(weight)
        return out

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        features, sums, out_weight, buckets, shape, config, size = context.kept
        deltas, grad = torch.empty_like(sums, dtype=_delta_type(sums)), torch.zeros_like(out_weight)
        (block, blocks), rows = _blocks(config.view_outputs, 128), 4 * _POSITIONS
        arrays = sums, out_weight, buckets, slopes.contiguous(), deltas, grad
        grid = triton.cdiv(len(sums), rows), config.views, blocks
        gpu.output_backward[grid](*arrays, len(sums), *shape, config.output_buckets, rows, block)
        return *_first_layer_gradients(features, deltas, size), grad, None, None, None


class TritonNetwork(Network):
    """Takes sparse batches only. No step of it makes the host wait for the device."""

    def inputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        config = self.config
        features, counts = x.new_empty((len(x), config.views, 32), dtype=torch.int32), x.new_empty(len(x))
        arrays = x.contiguous(), piece_of_code(x.device), self.table, features, counts
        gpu.expand[(triton.cdiv(len(x), _POSITIONS),)](*arrays, len(x), config.views, _POSITIONS)
        return features, config.bucket_of(counts), black_to_move(x) & config.perspectives

    def _first_layer(self) -> tuple[Tensor, Tensor]:
        return self.feature_weight(), self.layers["feature_bias"] * self.config.qa

    def accumulators(self, features: Tensor) -> Tensor:
        return _Accumulators.apply(*self._first_layer(), features) / self.config.qa

    def output(self, features: Tensor, bucket: Tensor) -> Tensor:
        config = self.config
        if config.dense:
            return super().output(features, bucket)
        out = _Output.apply(*self._first_layer(), self.head_weight("out_weight"), features, bucket, self.architecture)
        return out / config.qa ** (1 + config.multiplies) + self.layers["out_bias"].index_select(0, bucket)[:, None]
