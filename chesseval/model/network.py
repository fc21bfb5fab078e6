"""The net in plain PyTorch. This is the definition that every faster form is tested against."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from chesseval.config.model import ModelConfig
from chesseval.errors import DataError
from chesseval.kernels.cpu.layout import STOCKFISH_SHRINK
from chesseval.kernels.reference import black_to_move, dense_piece_squares, piece_squares, sum_rows, view_features
from chesseval.model.architecture import Architecture

Weights = dict[str, Tensor]

_PIECE_CP = (100, 310, 330, 500, 950, 0)


def rounded(value: Tensor) -> Tensor:
    """To whole numbers, with the gradient passed straight through."""
    return value.detach().round() + (value - value.detach()) if value.requires_grad else value.round()


def folded(architecture: Architecture, weights: Weights) -> Weights:
    """The weights of `architecture.layers`: with the factoriser added in."""
    layers = {name: weights[name] for name in architecture.layers}
    if architecture.features.factor is not None:
        factor = torch.from_numpy(architecture.features.factor).to(weights["factor_weight"].device)
        layers["feature_weight"] = layers["feature_weight"] + weights["factor_weight"].index_select(0, factor)
    return layers


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Random, with all king buckets alike and all output buckets alike."""
    generator, config = torch.Generator().manual_seed(seed), architecture.config
    weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
    weights.get("factor_weight", weights["feature_weight"]).normal_(std=0.05, generator=generator)
    weights["feature_bias"].fill_(0.1)
    for name in ("l1_weight", "l2_weight", "out_weight"):
        if name in weights:
            shape = weights[name].shape
            weights[name][:] = (2 * torch.rand(shape[1:], generator=generator) - 1) / shape[-1] ** 0.5
            if name != "out_weight":
                weights[name.replace("weight", "bias")].fill_(0.25)
    if config.stockfish:
        values = torch.tensor([*_PIECE_CP, *(-cp for cp in _PIECE_CP)]) / config.cp_per_output
        table = torch.from_numpy(architecture.features.index).long()
        weights["psqt"][table] = values[None, :, None, None].expand(*table.shape, config.output_buckets)
    return weights


def read_inputs(x: Tensor, table: Tensor, config: ModelConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Features [B, views, 32], output buckets [B], and whether the first view is Black's [B]."""
    if x.is_floating_point() and config.perspectives:
        raise DataError("dense rows do not say whose move it is; use model=single, or sparse batches (batch_size=)")
    pieces = dense_piece_squares(x) if x.is_floating_point() else piece_squares(x)
    black = black_to_move(x) if config.perspectives else torch.zeros_like(x[:, 0], dtype=torch.bool)
    features = view_features(pieces, black, table, config.views)
    return features, config.bucket_of((pieces >= 0).sum(dim=1)), black


class Network(nn.Module):
    """Maps `Batch.x` to centipawns for White, [B, 1].

    The first layer is always rounded as the engine will round it, and with `model.qat` the other weights are too.
    """

    table: Tensor
    factor: Tensor | None

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__()
        self.architecture, self.config = architecture, architecture.config
        self.layers = nn.ParameterDict({name: weights[name].clone() for name in architecture.trained_layers})
        features = architecture.features
        self.register_buffer("table", torch.from_numpy(features.index), persistent=False)
        self.register_buffer("factor", None if features.factor is None else torch.from_numpy(features.factor), False)

    def weights(self) -> Weights:
        """A copy, on the CPU."""
        return {name: layer.detach().to("cpu", copy=True) for name, layer in self.layers.items()}

    @torch.no_grad()
    def clip(self) -> None:
        for name, layer in self.architecture.trained_layers.items():
            self.layers[name].clamp_(-layer.limit, layer.limit)

    def inputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return read_inputs(x, self.table, self.config)

    def feature_weight(self) -> Tensor:
        """The first layer's weights times `qa`, not yet rounded."""
        weight = self.layers["feature_weight"]
        if self.factor is not None:
            weight = weight + self.layers["factor_weight"].index_select(0, self.factor)
        return weight * self.config.qa

    def accumulators(self, features: Tensor) -> Tensor:
        """[B, views, hidden]. Whole numbers add up exactly, so the clipping falls just where the engine's does."""
        sums = sum_rows(rounded(self.feature_weight()), features)
        return (sums + rounded(self.layers["feature_bias"] * self.config.qa)) / self.config.qa

    def activate(self, accumulators: Tensor) -> Tensor:
        """[B, head inputs]."""
        activation = self.config.activation
        x = accumulators.relu() if activation == "relu" else _clip(accumulators)
        if activation == "pairwise":
            x = torch.mul(*x.chunk(2, dim=-1))
        return (x * x if activation == "screlu" else x).flatten(1)

    def head_weight(self, name: str) -> Tensor:
        scale = self.architecture.rounding(name)
        return rounded(self.layers[name] * scale) / scale if scale else self.layers[name]

    def _dense(self, layer: str, x: Tensor, bucket: Tensor) -> Tensor:
        """Every bucket's outputs, and then each row's own."""
        weight, bias = self.head_weight(f"{layer}_weight"), self.layers[f"{layer}_bias"]
        every = functional.linear(x, weight.reshape(-1, x.shape[1]), bias.flatten()).unflatten(1, (len(bias), -1))
        return every.gather(1, bucket[:, None, None].expand(-1, 1, every.shape[2]))[:, 0]

    def head(self, x: Tensor, bucket: Tensor) -> Tensor:
        """[B, 1], for the first view's side."""
        if self.config.stockfish:
            y, skip = self._dense("l1", STOCKFISH_SHRINK * x, bucket).split(self.config.dense[0] - 1, dim=1)
            x = _clip(torch.cat([STOCKFISH_SHRINK * y * y, y], dim=1))
            return self._dense("out", _clip(self._dense("l2", x, bucket)), bucket) + skip
        for layer in ("l1", "l2") if self.config.dense else ():
            x = _clip(self._dense(layer, x, bucket)).square()
        return self._dense("out", x, bucket)

    def psqt(self, features: Tensor, bucket: Tensor) -> Tensor:
        table = self.layers["psqt"]
        cells = features.clamp(min=0).long() * table.shape[1] + bucket[:, None, None]
        sums = (table.flatten().index_select(0, cells.flatten()).view_as(cells) * (features >= 0)).sum(dim=2)
        return (sums[:, :1] - sums[:, 1:]) / 2

    def output(self, features: Tensor, bucket: Tensor) -> Tensor:
        out = self.head(self.activate(self.accumulators(features)), bucket)
        return out + self.psqt(features, bucket) if self.config.stockfish else out

    def forward(self, x: Tensor) -> Tensor:
        features, bucket, black = self.inputs(x)
        cp = self.output(features, bucket) * self.config.cp_per_output
        return torch.where(black[:, None], -cp, cp)


def _clip(x: Tensor) -> Tensor:
    """Unlike `clamp`, this has no gradient at 0 and 1 themselves, which whole-number sums often hit."""
    return functional.hardtanh(x, 0.0, 1.0)
