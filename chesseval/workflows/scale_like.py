"""Scaling a net to the evaluation that it replaces, to which an engine's margins are tuned.

The factor goes into the weights, since an engine that loads the file knows no other.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.positions import Positions
from chesseval.config.run import USUAL_SCALE, Config
from chesseval.errors import EngineError, NetError
from chesseval.inference.quantised import Quantised
from chesseval.inference.scaling import multiplied, typical_size
from chesseval.inference.vectors import game_boards, quiet_fens, vector_fens
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.reading import open_net
from chesseval.play.pool import program_of
from chesseval.play.probing import shallow_scores
from chesseval.play.verify import VerifyRecipe, printed_scores, recipe_of
from chesseval.runtime.jit import Array
from chesseval.runtime.progress_bar import quiet
from chesseval.training.centring import wants_centring, without_bonus
from chesseval.training.run import train

log = logging.getLogger(__name__)

POSITIONS = 600  # for an engine, which is asked about each
NET_POSITIONS = 8000
LEAST_FACTOR, MOST_FACTOR = 0.05, 20
LEAST_CORRELATION = 0.5  # of a number that `eval` prints with the search's score, for it to be the evaluation
TOLERANCE = 0.03  # Scaled weights may change the scores by this share of a typical one; beyond it, the net is refitted.
MOST_SHORTFALL = 0.08  # of the size, after a refit
REFIT_POSITIONS = 16_000_000


def _fens() -> list[str]:
    return quiet_fens(len(vector_fens()) + POSITIONS)[len(vector_fens()) :]


def _in_centipawns(net: Quantised) -> Array:
    return net.cp(from_fens(_fens()).boards)


def _on_many_boards(net: Quantised) -> Array:
    return net.cp(game_boards(NET_POSITIONS))


def _in_own_units(net: Quantised) -> Array:
    return net.scores(from_fens(_fens()).boards)


@dataclass(frozen=True)
class ScaleTarget:
    name: str
    scores: Array  # of the evaluation that is replaced
    measure: Callable[[Quantised], Array] = _in_centipawns  # gives a net's scores in the same unit

    @classmethod
    def of(
        cls, spec: str, family: str, options: Mapping[str, str], trust_code: bool, timeout: float = 60
    ) -> "ScaleTarget":
        """Measure a net or a UCI engine. `family` is that of the nets that are to be scaled."""
        if not (program := program_of(spec)):
            net = open_net(Path(spec), trust_code)
            return cls(Path(spec).name, _on_many_boards(Quantised.of(net.architecture, net.weights)), _on_many_boards)
        name, fens, keys = Path(program).name, _fens(), recipe_of(family)
        searched = cache(lambda: shallow_scores(program, options, fens, timeout))
        with suppress(EngineError):  # It has no such command.
            recipe = VerifyRecipe() if "impossible" in keys else VerifyRecipe(**keys)
            texts = printed_scores(program, recipe, None, fens, options, timeout)
            printed = np.array(texts, float)
            if keys and "impossible" not in keys:
                return cls(name, printed, lambda net: recipe.expected(fens, _in_own_units(net)))
            if not any("." in text for text in texts) and _is_evaluation(printed, searched()):
                return cls(name, printed, _in_own_units)
        log.info("%s has no `eval` that prints a bare integer, so the net is scaled like its scores at depth 1", name)
        return cls(name, searched())

    def factor_for(self, net: Quantised) -> float:
        ours = self.measure(net)
        known = ~np.isnan(ours + self.scores)
        wanted, found = (typical_size(x[known]) if known.any() else 0 for x in (self.scores, ours))
        if not LEAST_FACTOR * found < wanted < MOST_FACTOR * found:
            sizes = f"a typical score is {wanted:.3g} in {self.name}, and {found:.3g} in the net"
            raise NetError(f"{sizes}; the factor between them must be from {LEAST_FACTOR} to {MOST_FACTOR}")
        return float(f"{wanted / found:.4g}")


def _is_evaluation(printed: Array, searched: Array) -> bool:
    """Compare the ranks of the sizes, since an engine may print for White or for the side to move."""
    ranks = np.abs([printed, searched]).argsort(kind="stable").argsort()
    return bool(printed.std() > 0 and np.corrcoef(ranks[0], ranks[1])[0, 1] >= LEAST_CORRELATION)


def _signs() -> Array:
    return np.where(Positions.of(game_boards()).black_to_move, -1, 1)


def _errors(net: Checkpoint, wanted: Array) -> Array:
    """Return the quantised net's errors on the boards of games, for the side to move."""
    return _signs() * (Quantised.of(net.architecture, net.weights).cp(game_boards()) - wanted)


class _Fit(NamedTuple):
    net: Checkpoint
    error: float  # the mean one, in centipawns
    size: float  # of its scores, as a share of the wanted ones'


def _centred(net: Checkpoint, wanted: Array) -> _Fit:
    """Rounding the new weights gives the side to move a bonus, which would mislead a search."""
    if wants_centring(Config(model=net.architecture.config), net.architecture):
        level = np.abs(wanted) <= np.median(np.abs(wanted))
        bonus = float(_errors(net, wanted)[level].mean())
        net = replace(net, weights=without_bonus(net.architecture, net.weights, bonus))
    errors = _errors(net, wanted)
    return _Fit(net, float(np.abs(errors).mean()), typical_size(wanted + errors * _signs()) / typical_size(wanted))


def _refitted(source: Checkpoint, start: Checkpoint, factor: float, typical: float) -> Checkpoint:
    """Let the net teach its scaled self, so that other weights make up for those at their limits."""
    with TemporaryDirectory() as folder, quiet():
        paths = {name: Path(folder, name) for name in ("teacher.pt", "start.pt", "run")}
        replace(source, training=None).save(paths["teacher.pt"])
        start.save(paths["start.pt"])
        values = {
            "model": asdict(source.architecture.config),
            "init_from": str(paths["start.pt"]),
            "data": {"teacher": str(paths["teacher.pt"]), "teacher_plies": 4, "score_factor": factor},
            "loss": {"scale": max(2 * typical, USUAL_SCALE)},
            "optim": {"lr": 0.004, "weight_decay": 0},
            "train": {"positions": REFIT_POSITIONS, "batch_size": 4096, "dashboard": False, "val_every": 10**9},
        }
        summary = train(Config.from_dict(values | {"run_dir": str(paths["run"]), "trust_code": True}))
        if not summary or summary["ending"] == "interrupted":
            raise KeyboardInterrupt
        return replace(start, weights=open_net(paths["run"], trust_code=True).weights)


def scaled_like(source: Checkpoint, target: ScaleTarget) -> Checkpoint:
    """Return the net with its scores as large as the target's. Its provenance records the factor, under `scaled`."""
    architecture, quantised = source.architecture, Quantised.of(source.architecture, source.weights)
    factor = target.factor_for(quantised)
    wanted = factor * quantised.cp(game_boards())
    typical = typical_size(wanted)
    fit = _centred(Checkpoint(architecture, multiplied(architecture, source.weights, factor)), wanted)
    if fit.error > TOLERANCE * typical:
        log.info("a factor of %g is beyond the weights' limits or their precision, so the net is refitted", factor)
        fit = min(fit, _centred(_refitted(source, fit.net, factor, typical), wanted), key=lambda each: each.error)
    if 1 - 2 * MOST_SHORTFALL < fit.size < 1 - TOLERANCE:  # A student near its limits undershoots, so it aims higher.
        fit = _centred(_refitted(source, fit.net, factor / fit.size, typical), wanted)
    if abs(fit.size - 1) > MOST_SHORTFALL:
        allowed = f"the weights' limits allow a factor of about {factor * fit.size:.2g}"
        advice = "multiply the score in the engine, or train with a larger model.eval_scale"
        raise NetError(f"{allowed}, and {target.name} needs {factor:g}; {advice}")
    facts = {"like": target.name, "factor": factor, "mean_error_cp": round(fit.error, 2)}
    return replace(fit.net, provenance=source.provenance | {"scaled": facts})
