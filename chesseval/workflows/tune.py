"""`tune`: the strongest net that some data gives in some minutes.

It trains the user's config, and then makes passes while time is left. A pass has rounds of short trials, a long run
with the moves that won, a student of a larger net, and fresh games that confirm the winner.
"""

import itertools
import json
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from chesseval.config.checks import AUTO, positive
from chesseval.config.run import Config
from chesseval.netfile.reading import open_net
from chesseval.netfile.writing import export
from chesseval.play.elo import elo_with_interval
from chesseval.storage.writing import claimed, write_bytes
from chesseval.workflows.arena import Arena
from chesseval.workflows.runs import Stopped
from chesseval.workflows.scale_like import ScaleTarget
from chesseval.workflows.tune_judge import Judge
from chesseval.workflows.tune_report import experiment_file, mark_seed_spread, plot, seed_spread
from chesseval.workflows.tune_round import TRAINING_SHARE, Round, elo_row
from chesseval.workflows.tune_setup import Survey, engines_shape, factor_to
from chesseval.workflows.tune_space import (
    AXES,
    NEED_RESULTS,
    Keys,
    Move,
    fixed_keys,
    is_free,
    may_distil,
    moves_from,
    student_keys,
    teacher_keys,
)
from chesseval.workflows.tune_state import TuneState
from chesseval.workflows.tune_trials import LEAST_POSITIONS, Trial, Trials

log = logging.getLogger(__name__)

# Shares of the time that is left when each begins.
START_SHARE, LONG_RUN_SHARE, TEACHER_SHARE, STUDENT_SHARE, FINAL_SHARE = 0.03, 0.7, 0.3, 0.6, 0.55
ROUND_SHARES = {0: (0.5,), 300: (0.25, 0.2), 1200: (0.15, 0.14, 0.12)}  # by the least seconds of a pass
MATCH_SHARE = 0.08  # of all the minutes: the most that the final or a confirmation takes
FAIR_EPOCHS, FAIR_POSITIONS, FEWEST_MOVES = 3, 10_000_000, 2
PROBE_POSITIONS_A_MINUTE = 200_000
ANOTHER_PASS_SHARE = 0.25  # Another pass is made if this share of the minutes is left.
TEACHER_EPOCHS = 6  # A teacher is trained only if the time allows so many.


@dataclass(frozen=True)
class TuneSettings:
    folder: Path
    minutes: float
    arena: Arena
    axes: Collection[str] = tuple(AXES)

    def __post_init__(self) -> None:
        positive("--minutes", self.minutes)


class _Tuning:
    def __init__(self, settings: TuneSettings, survey: Survey, named: Collection[str], state: TuneState) -> None:
        self._settings, self._survey, self._state = settings, survey, state
        config, arena = survey.config, settings.arena
        self._fixed = fixed_keys(config, named)
        self._axes = [axis for axis in settings.axes if axis not in survey.useless_axes]
        has_length = not config.train.counts_epochs or config.train.epochs != AUTO
        self._trials = Trials(config, state, survey.positions if has_length else None, survey.threads)
        self._judge = Judge(arena, self._trials, state)
        self._champion: Trial | None = None
        self._hopeless: list[Move] = []
        self._tried: list[Move] = []
        self._rounds = 0
        state.report |= {"net": None, "trials": [], "confirmed": [], "seed_spread_elo": seed_spread([])}

    def _probe(self, keys: Keys) -> tuple[Trial, Keys]:
        """Train briefly, which shows the pace. Returns that trial, and its keys with the engine's scale."""
        arena, config = self._settings.arena, self._survey.config
        brief = max(round(PROBE_POSITIONS_A_MINUTE * min(self._settings.minutes, 20)), LEAST_POSITIONS)
        probe = self._trials.train("probe", keys, brief, None)
        if not arena.program:
            return probe, keys
        target = ScaleTarget.of(arena.program, config.model.family, arena.options, config.trust_code)
        net = open_net(self._state.folder / probe.net, config.trust_code)
        if factor := self._state.once("score factor", lambda: factor_to(target, net)):
            self._judge.target = target
        scaled = {"data.score_factor": factor}
        return probe, keys | (scaled if factor and is_free(scaled, self._fixed) else {})

    def _start(self, keys: Keys) -> Trial:
        positions = self._trials.affordable(START_SHARE * self._state.seconds_left, [keys])
        log.info("training with the given keys")
        return self._trials.train("start", keys, min(positions, self._survey.positions), None)

    def _moves(self, keys: Keys) -> list[Move]:
        """List the moves that are worth a trial, those that have had none first."""
        config = self._trials.config({"optim.weight_decay": self._survey.weight_decay} | keys)
        moves = moves_from(config, self._axes, self._fixed)
        moves = [x for x in moves if not x.changes_shape or self._judge.takes(self._trials.config(keys | x.keys).model)]
        if "data.teacher" in keys:  # The labels are the teacher's now.
            moves = [move for move in moves if move.axis not in NEED_RESULTS]
        return sorted((x for x in moves if x not in self._hopeless), key=lambda move: move in self._tried)

    def _affordable(self, keys: Keys, moves: list[Move], seconds: float) -> int:
        """Count the moves that a round has time for. Trials that are too brief favour whatever learns soonest."""
        wanted = min(FAIR_EPOCHS * self._survey.rows, FAIR_POSITIONS)
        for count in range(len(moves), FEWEST_MOVES, -1):
            candidates = [keys, keys, *(keys | move.keys for move in moves[:count])]
            if self._trials.affordable(TRAINING_SHARE * seconds, candidates) >= wanted:
                return count
        return FEWEST_MOVES

    def _round(self, best: Trial, keys: Keys, share: float) -> tuple[Trial, Keys]:
        self._rounds += 1
        moves, seconds = self._moves(keys), share * self._state.seconds_left
        moves = moves[: self._state.once(f"moves/{self._rounds}", lambda: self._affordable(keys, moves, seconds))]
        if not moves:
            return best, keys
        outcome = Round(self._rounds, self._trials, self._judge, self._state).run(best, keys, moves, seconds)
        for each in outcome.candidates:
            self._note(str(self._rounds), "its control", each.move.label, each.trial, each.pairs, each.verdict)
        self._tried += moves
        self._hopeless += [each.move for each in outcome.candidates if each.is_hopeless]
        return outcome.best, outcome.keys

    def _note(self, name: str, against: str, change: str, trial: Trial, pairs: list[int], verdict: str) -> None:
        row: dict[str, Any] = {"round": name, "against": against, "change": change, "run": f"trials/{trial.name}"}
        row |= {"keys": trial.keys, "positions": trial.positions, "loss": trial.loss, "verdict": verdict}
        self._state.report["trials"].append(row | elo_row(pairs))

    def _long_run(self, name: str, best: Trial, keys: Keys) -> Trial:
        positions = self._trials.affordable(LONG_RUN_SHARE * self._state.seconds_left, [keys])
        if not self._trials.config(keys).data.teacher_plies:  # Further epochs would only overfit.
            positions = min(positions, self._survey.positions)
        log.info("training the best keys for long")
        return self._trials.train(f"{name}-long", keys, positions, best)

    def _student(self, name: str, long: Trial) -> Trial | None:
        """A net with threats learns more from the same rows, but is slow. It may pass that on to a fast one.

        A student gains most late in its run, so it has no short trial.
        """
        trials, state, config = self._trials, self._state, self._trials.config(long.keys)
        if not may_distil(config, self._fixed):
            return None
        large = long.keys | teacher_keys(config, self._fixed)
        affordable = trials.affordable(TEACHER_SHARE * state.seconds_left, [large])
        positions = state.once(f"teacher/{name}", lambda: min(affordable, self._survey.positions))
        if positions < TEACHER_EPOCHS * self._survey.rows:
            return None
        log.info("training a teacher")
        teacher = trials.train(f"{name}-teacher", large, positions, None)
        keys = long.keys | student_keys(trials.as_teacher(teacher), self._fixed)
        log.info("training its student")
        return trials.train(
            f"{name}-student", keys, trials.affordable(STUDENT_SHARE * state.seconds_left, [keys]), long
        )

    def _match_seconds(self, share: float, matches: int = 1) -> float:
        return min(share * self._state.seconds_left, matches * MATCH_SHARE * 60 * self._settings.minutes)

    def _final(self, name: str, finalists: dict[str, Trial], champion: Trial) -> Trial:
        """Return the finalist that beats the champion by most, or else the champion."""
        trials = list(finalists.values())
        results = self._judge.play(f"{name}-final", trials, champion, self._match_seconds(FINAL_SHARE, len(trials)))
        elos = [elo_with_interval(pairs)[0] for pairs in results]
        winner = trials[elos.index(max(elos))] if max(elos) >= 0 else champion
        for (change, trial), pairs in zip(finalists.items(), results, strict=True):
            verdict = "kept" if trial is winner else "lost"
            self._note(f"{name}-final", "the best net so far", change, trial, pairs, verdict)
        return winner

    def _confirm(self, name: str, winner: Trial, start: Trial) -> None:
        """The games that chose the winner flatter it, so its Elo comes from others."""
        opponents: dict[str, Trial | None] = {} if winner is start else {"the net of the given keys": start}
        opponents |= {"the engine's own evaluation": None} if self._judge.target else {}
        self._state.report["confirmed"] = []
        for place, (words, opponent) in enumerate(opponents.items()):
            log.info("confirming the best net against %s", words)
            seconds = self._match_seconds(0.85 / (len(opponents) - place))
            (pairs,) = self._judge.play(f"{name}-confirm-{place + 1}", [winner], opponent, seconds)
            self._state.report["confirmed"].append({"against": words, **elo_row(pairs)})

    def publish(self) -> dict[str, Any]:
        """Write the best net so far, if there is one, with its experiment and the plot. Returns the report."""
        folder, report = self._state.folder, self._state.report
        if not (best := self._champion):
            return report
        net = open_net(self._judge.net(best), self._survey.config.trust_code)
        export(net, path := folder / Path(best.net).name)
        experiment = experiment_file(self._trials.config(best.keys | best.run_keys))
        write_bytes(folder / "experiment" / "tuned.yaml", experiment.encode())
        report |= {"net": str(path), "run": f"trials/{best.name}", "architecture": str(net.architecture)}
        report |= {"changes": best.keys}
        mark_seed_spread(report)
        if picture := plot(report):
            write_bytes(folder / "tune.png", picture)
        return report

    def _crown(self, trial: Trial) -> Trial:
        """Publish each champion at once, so that a kill or an error leaves a net."""
        self._champion = trial
        self.publish()
        return trial

    def one_round(self) -> Keys:
        probe, keys = self._probe({})
        return dict(self._round(probe, keys, 1)[1].items() - keys.items())

    def run(self) -> None:
        state, least_seconds = self._state, ANOTHER_PASS_SHARE * 60 * self._settings.minutes
        probe, keys = self._probe(engines_shape(self._survey.config, self._fixed, self._judge))
        champion = start = self._crown(self._start(keys))
        for name in (f"pass{number}" for number in itertools.count(1)):
            if name != "pass1" and not state.has(name) and state.seconds_left < least_seconds:
                break
            seconds = state.once(name, lambda: state.seconds_left)
            # Beside a net that has settled in its shape, a short trial of another shape would stand no chance.
            best, keys = probe if champion is start else champion, champion.keys
            for share in ROUND_SHARES[max(least for least in ROUND_SHARES if seconds >= least)]:
                best, keys = self._round(best, keys, share)
            finalists = {"the long run": self._long_run(name, best, keys)}
            if student := self._student(name, finalists["the long run"]):
                finalists["distilled from the teacher"] = student
            champion = self._crown(self._final(name, finalists, champion))
            self._confirm(name, champion, start)


@contextmanager
def _tuning(settings: TuneSettings, config: Config, named: Collection[str]) -> Iterator[_Tuning]:
    arena, began = settings.arena, time.monotonic()
    arena.check()
    survey = Survey.of(config)
    keys = asdict(survey.config) | dict.fromkeys(["threads", "device", "trust_code"])
    games = asdict(arena) | {"games": asdict(arena.games) | dict.fromkeys(["workers", "trust_code"])}
    made_of = {"keys": [keys, sorted(named)], "games": games, "data": survey.data_digest, "programs": arena.digest()}
    origin = json.loads(json.dumps(made_of))
    with claimed(settings.folder):
        state = TuneState(settings.folder, origin, settings.minutes, began)
        try:
            yield _Tuning(settings, survey, named, state)
        finally:
            state.write()


def tune(settings: TuneSettings, config: Config, named: Collection[str]) -> dict[str, Any]:
    """Fill the folder until the time is up or Ctrl-C, and return the report. The `named` keys of `config` are fixed."""
    with _tuning(settings, config, named) as tuning:
        try:
            tuning.run()
        except (Stopped, KeyboardInterrupt):
            log.warning("stopped; the same tune command goes on")
        return tuning.publish()


def better_keys(settings: TuneSettings, config: Config, named: Collection[str]) -> Keys:
    """Spend all the minutes on one round, and return the moves that won."""
    with _tuning(settings, config, named) as tuning:
        return tuning.one_round()
