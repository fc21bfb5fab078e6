"""Classes as a user would write them."""

import torch
from torch import nn

import chesseval


class Head(nn.Module):
    def __init__(self, hidden, width=8):
        super().__init__()
        self.tail = nn.Sequential(
            nn.Linear(2 * hidden + 1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
        )
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, accumulators, batch):
        x = accumulators.mul_(2).clamp(0, 1).square().flatten(1)
        return self.tail(torch.cat([x, batch.white_to_move], dim=1))


class NormalisingHead(Head):
    def forward(self, accumulators, batch):
        return super().forward(accumulators - accumulators.mean(dim=0) / 2, batch)


class DroppingHead(Head):
    def forward(self, accumulators, batch):
        return super().forward(nn.functional.dropout(accumulators, 1e-9, self.training) * 1, batch)


class CountingHead(Head):
    calls = 0

    def forward(self, accumulators, batch):
        self.calls += 1
        return super().forward(accumulators, batch)


class FlatHead(Head):
    def forward(self, accumulators, batch):
        return super().forward(accumulators, batch)[:, 0]


class Model(nn.Module):
    """With random numbers, statistics, and an output beside the score."""

    def __init__(self, hidden, dropout=0.1):
        super().__init__()
        self.first = chesseval.FeatureTransformer(hidden, inputs=["pawn_pairs"])
        self.tail = nn.Sequential(nn.BatchNorm1d(2 * hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(2 * hidden, 2))

    def forward(self, batch):
        score, doubt = self.tail(self.first(batch).flatten(1)).chunk(2, dim=1)
        return 400 * torch.where(batch.white_to_move, score, -score), {"doubt": doubt}


class Loss(nn.Module):
    """With a parameter of its own."""

    def __init__(self, beta=1.0):
        super().__init__()
        self.beta, self.log_scale = beta, nn.Parameter(torch.zeros(()))

    def forward(self, predicted_cp, batch):
        error = (predicted_cp - batch.cp)[batch.cp_mask] / 400 * self.log_scale.exp()
        return nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=self.beta) - 0.1 * self.log_scale


class PenalisingLoss(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, predicted_cp, batch, outputs):
        return chesseval.loss(predicted_cp, batch) + 0.01 * outputs[self.name].square().mean()


class Signum(torch.optim.Optimizer):
    def __init__(self, params, lr, momentum=0.5):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for values in (values for values in group["params"] if values.grad is not None):
                mean = self.state[values].setdefault("mean", torch.zeros_like(values))
                values -= group["lr"] * mean.lerp_(values.grad, 1 - group["momentum"]).sign()


class FailsWithoutQueens:
    size, most = 1, 1

    @staticmethod
    def active(pieces, out):
        out[0] = 0 if pieces[4] else 7
        return 1


class Wide:
    """More rows than 16 bits can count."""

    size = 64 * 2000

    def index(self, king, piece, square):
        return 2000 * king + 64 * piece + square


class Ensemble(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.members = nn.Parameter(torch.randn(3, 2 * hidden, 1) / hidden)

    def forward(self, accumulators, batch):
        return torch.vmap(lambda weights: accumulators.clamp(0, 1).flatten(1) @ weights)(self.members).mean(0)
