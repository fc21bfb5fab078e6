"""A stage's validation rows, and a net's losses on them."""

from typing import Any

import numpy as np

from chesseval.board.groups import grouping_of
from chesseval.board.positions import Positions
from chesseval.config.run import Config
from chesseval.data.holdout import caveat
from chesseval.inference.scorer import Scorer
from chesseval.model.loss import CustomLoss
from chesseval.model.scorecard import Scorecard
from chesseval.runtime.jit import Array
from chesseval.training.dashboard.events import safe_tag
from chesseval.training.dashboard.monitor import ROWS
from chesseval.training.stage_data import StageData

OUTCOME_ROWS = 16_384

Cards = dict[str, Scorecard]  # by set


def curves_of(pooled: Scorecard, cards: Cards) -> dict[str, float | None]:
    """Return the losses by their tags under val/. Several sets get curves of their own too."""
    curves = dict(pooled.means())
    if len(cards) > 1:
        for name, card in cards.items():
            curves |= {f"{safe_tag(name)}/{loss}": value for loss, value in card.means().items()}
    return curves


class Validator:
    def __init__(self, config: Config, data: StageData) -> None:
        self._config, self._data = config, data
        self.sets = data.validation_sets()
        self._overlap = data.watch_for(self.sets)
        share = min(ROWS / max(sum(map(len, self.sets.values())), 1), 1)
        self._samples = {name: rows[: max(round(share * len(rows)), 1)] for name, rows in self.sets.items()}
        joined = Positions.concat(list(self._samples.values()))
        self._order = np.random.default_rng(0).permutation(len(joined))
        self.sample = joined[self._order]  # of all sets, mixed

    def facts(self) -> dict[str, Any]:
        """Say, for the summary, how rows were held out and what share of each set has turned up in training."""
        held_out = self.sets.get("held_out") if self._data.holds_out else None
        grouping = None if held_out is None else grouping_of(held_out)
        return {"held_out_by": grouping, "seen_in_training": self._overlap.shares()}

    def caveats(self) -> dict[str, str]:
        """Give the reason for each set whose loss is lower than it would be on new games."""
        found = {}
        if self._data.holds_out and self.sets and (text := caveat(self.sets["held_out"])):
            found["held_out"] = text
        for name, share in self._overlap.shares().items():
            if self._overlap.is_beyond_chance(name):
                found[name] = f"{share:.0%} of these rows are trained on too, which flatters the loss"
        return found

    def _card(self, name: str, rows: Positions, scores: Array, net: Scorer | None, own: CustomLoss | None) -> Scorecard:
        card = Scorecard(self._config.loss).add(scores, rows, self._data.val_sources(name))
        if own and net:
            card.set_loss(net.mean_loss(own, rows, self._config.train.batch_size))
        return card

    def full(self, net: Scorer, custom_loss: CustomLoss | None) -> Cards:
        sets = self.sets.items()
        return {name: self._card(name, rows, net.score_boards(rows.boards), net, custom_loss) for name, rows in sets}

    def sampled(self, predicted: Array, net: Scorer | None, custom_loss: CustomLoss | None) -> Cards:
        """`predicted` are the scores of `sample`. Only a user's loss needs the `net`."""
        parts = np.split(predicted[self._order.argsort()], np.cumsum([*map(len, self._samples.values())])[:-1])
        samples = zip(self._samples.items(), parts, strict=True)
        return {name: self._card(name, rows, scores, net, custom_loss) for (name, rows), scores in samples}

    def pooled(self, cards: Cards) -> Scorecard:
        pooled = Scorecard(self._config.loss)
        for card in cards.values():
            pooled.merge(card)
        return pooled

    def outcomes(self, net: Scorer, rows: Positions | None = None) -> dict[str, Any]:
        rows = next(iter(self.sets.values()))[:OUTCOME_ROWS] if rows is None else rows
        return {"outcome_loss": net.outcome_loss(rows)} if net.architecture.outcomes else {}
