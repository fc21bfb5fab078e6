"""One round of `tune`: each candidate makes one move from the best config so far, and plays a control that makes none.

All start from the same weights and train on as many positions. A twin of the control, with another seed, shows how
much of a difference is chance, and the two together are the zero of the round's Elo.
"""

import logging
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chesseval.play.elo import Z_95, elo_with_interval
from chesseval.workflows.tune_judge import Judge, Pairs
from chesseval.workflows.tune_space import Keys, Move
from chesseval.workflows.tune_state import TuneState
from chesseval.workflows.tune_trials import Trial, Trials

log = logging.getLogger(__name__)

TRAINING_SHARE = 0.45  # of a round's time; the rest is for games
HEATS = 3  # After each, the weaker half of the candidates is dropped.
# Before any game, a shape is expected to gain so much for each hundredth off the loss, and to lose so much for half
# the speed. Games soon outweigh that.
ELO_FOR_LOSS, ELO_FOR_SPEED = 3, 120
SHAPE_DOUBT, OTHER_DOUBT = 25, 40  # the standard deviation of the expected Elo
HOPELESS_ELO = -60

TWIN = Move("seed", "another seed", {})


@dataclass
class Candidate:
    move: Move
    trial: Trial
    expected_elo: float = 0.0
    pairs: Pairs = field(default_factory=lambda: [0] * 5)
    verdict: str = "lost"

    @property
    def is_hopeless(self) -> bool:
        """Say whether a later round need not try this move again."""
        return elo_with_interval(self.pairs)[2] < 0 or self.expected_elo < HOPELESS_ELO

    def believed_elo(self, zero: float) -> float:
        """Weigh the games and the expectation by how sure each is."""
        elo, low, high = elo_with_interval(self.pairs)
        doubt = SHAPE_DOUBT if self.move.changes_shape else OTHER_DOUBT
        trust = doubt**2 / (doubt**2 + ((high - low) / 2 / Z_95) ** 2) if sum(self.pairs) else 0
        return trust * (elo - zero) + (1 - trust) * self.expected_elo


class Outcome(NamedTuple):
    best: Trial  # to grow from
    keys: Keys  # with every move that was kept
    candidates: list[Candidate]  # the twin first


def elo_row(pairs: Pairs) -> dict[str, Any]:
    elo, low, high = elo_with_interval(pairs) if sum(pairs) else (None, None, None)
    return {"games": 2 * sum(pairs), "elo": elo, "elo_low": low, "elo_high": high}


class Round:
    def __init__(self, number: int, trials: Trials, judge: Judge, state: TuneState) -> None:
        self._number, self._trials, self._judge, self._state = number, trials, judge, state

    def _train(self, move: Move, keys: Keys, positions: int, start: Trial) -> Trial:
        log.info("round %s: training %s", self._number, move.label)
        name = f"{self._number}-{re.sub(r'[^a-z0-9.]+', '-', move.label)}"
        return self._trials.train(name, keys | move.keys, positions, start, 2 * self._number + (move is TWIN))

    def _sieve(self, candidate: Candidate, control: Trial) -> None:
        """A larger shape has the control's labels and rows, so it must earn its cost by its loss first."""
        if not (candidate.move.changes_shape and candidate.trial.loss and control.loss):
            return
        gain = -100 * math.log(candidate.trial.loss / control.loss)
        if gain > 0:
            slowdown = self._judge.slowdown(candidate.trial, control)
            candidate.expected_elo = ELO_FOR_LOSS * gain - ELO_FOR_SPEED * slowdown
        if gain <= 0 or candidate.expected_elo < HOPELESS_ELO:
            candidate.verdict = "its loss is no lower" if gain <= 0 else "too slow for its loss"

    def _race(self, twin: Candidate, running: list[Candidate], control: Trial, deadline: float) -> list[Candidate]:
        """Return the candidates that last through all heats and lead, the strongest first."""
        for heat in range(1, HEATS + 1):
            if not running:
                break
            log.info("round %s: heat %s, with %s", self._number, heat, ", ".join(x.move.label for x in running))
            seconds = (deadline - self._state.seconds) / (HEATS + 1 - heat)
            playing = [twin, *running]
            results = self._judge.play(f"{self._number}-{heat}", [x.trial for x in playing], control, seconds)
            for candidate, pairs in zip(playing, results, strict=True):
                candidate.pairs = np.add(candidate.pairs, pairs).tolist()
            zero = elo_with_interval(twin.pairs)[0] / 2
            running = sorted(running, key=lambda x: -x.believed_elo(zero))
            leading = sum(x.believed_elo(zero) > 0 for x in running)
            running = running[: leading if heat == HEATS else max(leading, -(-len(running) // 2))]
        return running

    def run(self, start: Trial, keys: Keys, moves: list[Move], seconds: float) -> Outcome:
        """`start` and `keys` are the best so far."""
        deadline = self._state.once(f"deadline/{self._number}", lambda: self._state.seconds + seconds)
        all_keys = [keys, keys, *(keys | move.keys for move in moves)]
        affordable = self._trials.affordable(TRAINING_SHARE * seconds, all_keys)
        positions = self._state.once(f"positions/{self._number}", lambda: affordable)
        control = self._train(Move("", "the control", {}), keys, positions, start)
        twin, *others = (Candidate(move, self._train(move, keys, positions, start)) for move in (TWIN, *moves))
        for candidate in others:
            self._sieve(candidate, control)

        winners = self._race(twin, [x for x in others if x.verdict == "lost"], control, deadline)
        twin.verdict, axes = "", set[str]()
        for winner in winners:
            winner.verdict = "beaten by another value" if winner.move.axis in axes else "kept"
            if winner.verdict == "kept":
                keys, axes = keys | winner.move.keys, axes | {winner.move.axis}
        return Outcome(winners[0].trial if winners else control, keys, [twin, *others])
