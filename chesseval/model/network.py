"""A whole net in plain PyTorch. This is the definition that every faster form is tested against.

A net maps a `Batch`, or its `x`, to centipawns for White, [B, 1]. `outputs` also gives what it forms on the way.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from chesseval.data.batch import Batch
from chesseval.data.boards import piece_counts
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import FirstLayer, Kernels, boards_of, first_view_is_black
from chesseval.model.operations import FloatTensors, Operation, Psqt
from chesseval.model.tensors import Layer, Weights, as_used

Outputs = tuple[Tensor, dict[str, Tensor]]


class Net(nn.Module):
    """The base of all nets, whether built in or a user's class."""

    architecture: Architecture

    def outputs(self, batch: Batch | Tensor) -> Outputs:
        raise NotImplementedError

    def forward(self, batch: Batch | Tensor) -> Tensor:
        return self.outputs(batch)[0]

    def tensors(self) -> Weights:
        """Return the tensors that a checkpoint stores, by their names there. They share the net's memory."""
        return {name.removeprefix("layers."): tensor for name, tensor in self.state_dict(keep_vars=True).items()}

    def weights(self) -> Weights:
        """Return a copy of the tensors, on the CPU."""
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.tensors().items()}

    def first_layers(self) -> dict[str, FirstLayer]:
        return {prefix: module for prefix, module in self.named_modules() if isinstance(module, FirstLayer)}

    def specs_by_name(self) -> dict[str, Layer]:
        """Say what is known of each of `tensors`. A first layer may lie anywhere in a user's class."""
        own = {name: Layer(tuple(x.shape), matrix=x.ndim == 2) for name, x in self.tensors().items()}
        return own | {
            f"{prefix}.layers.{name}" if prefix else name: layer
            for prefix, module in self.first_layers().items()
            for name, layer in module.specs.items()
        }

    def use_kernels(self, kernels: Kernels | None) -> None:
        for module in self.first_layers().values():
            module.kernels = kernels

    def clip(self) -> None:
        """Hold each weight within the engine's limits."""
        for module in self.first_layers().values():
            FirstLayer.clip(module)

    @torch.no_grad()
    def settle(self, names: Iterable[str] | None = None) -> None:
        """Fix the head's integer weights, or `names`, at their rounded values, so that the rest can adapt."""
        tensors, layers = self.tensors(), self.specs_by_name()
        if names is None:
            names = [name for name, layer in layers.items() if layer.rounded]
        for name in names:
            tensors[name].requires_grad_(False).copy_(as_used(tensors[name], layers[name])).grad = None


class Stacked(Net, FirstLayer):
    """A head on the first layer."""

    def from_accumulators(self, accumulators: Tensor, batch: Batch | Tensor, features: Tensor | None = None) -> Outputs:
        """Run the head. Return the first view's score over `eval_scale`, and the head's other outputs."""
        raise NotImplementedError

    def outputs(self, batch: Batch | Tensor) -> Outputs:
        x = boards_of(batch)
        accumulators, features = self.accumulate(x)
        packed_batch = replace(batch, x=x) if isinstance(batch, Batch) else x
        out, others = self.from_accumulators(accumulators, packed_batch, features)
        cp = out * self.config.cp_per_output
        for_white = torch.where(first_view_is_black(x, self.config.views)[:, None], -cp, cp)
        return for_white, others | {"accumulators": accumulators}


class Network(Stacked):
    """A built-in net. Its first layer is always rounded as in the engine, and with `model.qat` its head is too."""

    bucket_by_pieces: Tensor

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__(architecture, weights, architecture.trained_layers)
        self.register_buffer("bucket_by_pieces", torch.from_numpy(architecture.bucket_by_pieces), persistent=False)

    def head_weight(self, name: str) -> Tensor:
        return as_used(self.layers[name], self.specs[name])

    def buckets(self, x: Tensor) -> Tensor:
        return self.bucket_by_pieces[piece_counts(x)]

    def psqt(self, features: Tensor, bucket: Tensor) -> Tensor:
        table = torch.cat([self.layers[table.psqt] for table in self.architecture.tables])
        cells = features.clamp(min=0).long() * table.shape[1] + bucket[:, None, None]
        sums = (table.flatten().index_select(0, cells.flatten()).view_as(cells) * (features >= 0)).sum(dim=2)
        return Psqt.float_from(sums)

    def from_accumulators(self, accumulators: Tensor, batch: Batch | Tensor, features: Tensor | None = None) -> Outputs:
        head = self.architecture.head
        x = boards_of(batch)
        net = FloatTensors({name: self.head_weight(name) for name in head.layers}, self.buckets(x))
        given: dict[Operation, Tensor] = {head.accumulators: accumulators.flatten(1)}
        if head.psqt:
            given[head.psqt] = self.psqt(self.inputs(x)[0] if features is None else features, net.bucket)
        values = head.walk(given, lambda operation, *inputs: operation.as_float(net, *inputs))
        others = {name: values[value] for name, value in head.named.items() if value in values}
        if outcomes := self.architecture.outcomes:
            tensors = FloatTensors({name: self.layers[name] for name in outcomes.layers}, net.bucket)
            others["outcomes"] = outcomes.as_float(tensors, values[outcomes.inputs[0]])
        return values[head.output], others
