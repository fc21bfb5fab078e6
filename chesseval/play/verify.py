"""Asking an engine for its own evaluation of positions, and comparing that with a net's."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import chess
import jinja2.sandbox
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.config.presets import families
from chesseval.errors import ConfigError, EngineError
from chesseval.inference.quantised import Quantised
from chesseval.netfile.mistakes import mistakes
from chesseval.play.engine_process import EngineProcess
from chesseval.runtime.jit import Array

USUAL_OPTION = "EvalFile"
SHOWN_DIFFERENCES = 3
LATE_SECONDS = 3  # some engines answer isready from another thread, before they have printed the score
_FUNCTIONS = {
    "trunc": math.trunc,
    "nearest": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "polynomial": lambda x, *coefficients: float(np.polyval(coefficients, x)),
}


@dataclass(frozen=True)
class VerifyRecipe:
    """A recipe says how to ask an engine for its evaluation. docs/engines.md explains the fields."""

    option: str | None = None
    command: str = "eval"
    pattern: str = r"([-+]?\d+(?:\.\d+)?)"
    prints: str = "raw"
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not (self.command + (self.option or "")).isprintable():
            raise ConfigError("an engine's command or option cannot hold line breaks or control characters")
        try:
            groups = re.compile(self.pattern).groups
        except re.error as error:
            raise ConfigError(f"the pattern {self.pattern} is no regular expression: {error}") from None
        if groups != 1:
            raise ConfigError(f"the pattern {self.pattern} must have one group, round the score")
        self.expected([chess.STARTING_FEN], np.array([100]))

    @cached_property
    def _formula(self) -> Any:
        environment = jinja2.sandbox.SandboxedEnvironment(undefined=jinja2.StrictUndefined)
        return environment.compile_expression(self.prints, undefined_to_none=False)

    def expected(self, fens: list[str], scores: Array) -> Array:
        """Return what the engine should print for the side to move's `scores`; NaN where it uses more than its net."""
        found = []
        for fen, raw in zip(fens, scores.tolist(), strict=True):
            placement, turn = fen.split()[:2]
            counts = {kind: placement.upper().count(kind) for kind in "PNBRQ"}
            try:
                value = self._formula(raw=raw, white=1 if turn == "w" else -1, **counts, **_FUNCTIONS)
                found.append(math.nan if value is None else float(value))
            except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError) as error:
                raise ConfigError(f"what the engine prints, {self.prints}, cannot be worked out: {error}") from None
        return np.array(found)


def recipe_of(family: str) -> dict[str, Any]:
    """Return a preset's keys for a `VerifyRecipe`, or its reason under `impossible`.

    Commands for an engine come from our presets and from the user, never from a stored net.
    """
    keys = dict(families().get(family, {}).get("engine", {}).get("verify", {}))
    return keys and {"option": ""} | keys  # A preset that names no option is of an engine that has its net built in.


def _set_up(
    engine: EngineProcess,
    net_option: str | None,
    file: Callable[[], Path] | None,
    options: Mapping[str, str],
    seconds: float,
) -> None:
    """Set the engine's options. A `net_option` of None means the usual one, if it is offered and not yet given."""
    offered = "\n".join(engine.ask(["uci"], "uciok", seconds)).lower()
    usual = USUAL_OPTION.lower()
    if net_option is None and f"option name {usual} type" in offered and usual not in map(str.lower, options):
        net_option = USUAL_OPTION
    if net_option and file:
        options = {**options, net_option: str(file())}
    for name, value in options.items():
        if f"option name {name.lower()} type" not in offered or not (name + value).isprintable():
            raise EngineError(f"has no option {name}, or cannot take {value!r} for it")
    settings = [f"setoption name {name} value {value}" for name, value in options.items()]
    engine.ask([*settings, "ucinewgame", "isready"], "readyok", seconds)


def _printed_score(engine: EngineProcess, recipe: VerifyRecipe, fen: str, seconds: float) -> str:
    lines = engine.ask([f"position fen {fen}", recipe.command, "isready"], "readyok", seconds)[:-1]
    late_lines = engine.answers(LATE_SECONDS)
    found = [match[1] for line in lines if (match := re.search(recipe.pattern, line))]
    while not found and (line := next(late_lines, None)) is not None:
        lines.append(line)
        if match := re.search(recipe.pattern, line):
            found.append(match[1])
    if not found or not re.fullmatch(r"[-+]?\d+(\.\d+)?", found[-1] or ""):
        said = " | ".join(filter(None, lines))[-300:] or "nothing"
        raise EngineError(f"printed no score that {recipe.pattern} finds, after `{recipe.command}`, but: {said}")
    return found[-1]


def printed_scores(
    command: str,
    recipe: VerifyRecipe,
    file: Callable[[], Path] | None,
    fens: list[str],
    options: Mapping[str, str],
    seconds: float,
) -> list[str]:
    """Ask the engine for its evaluation of each position. Without a `file` to load, it keeps its own."""
    try:
        with closing(EngineProcess(command, with_info=True)) as engine:
            _set_up(engine, recipe.option, file, options, seconds)
            return [_printed_score(engine, recipe, fen, seconds) for fen in fens]
    except EngineError as error:
        raise EngineError(f"{command} {error}") from None


def verify(
    net: Quantised,
    file: Callable[[], Path],
    command: str,
    recipe: VerifyRecipe,
    fens: list[str],
    options: Mapping[str, str],
    seconds: float,
) -> dict[str, Any]:
    """Compare the engine's scores with the net's, to the last digit printed. `file` gives the net's file to load."""
    texts = printed_scores(command, recipe, file, fens, options, seconds)
    printed = np.array(texts, float)
    positions = from_fens(fens)
    step = 10.0 ** -max(len(text.partition(".")[2]) for text in texts)

    def expected(scores: Array) -> Array:
        if not net.architecture.config.perspectives:  # Such a net scores for White.
            scores = np.where(positions.black_to_move, -scores, scores)
        return recipe.expected(fens, scores)

    def wrong(values: Array, slack: float = 0) -> Array:
        return np.abs(values - printed) > step * (0.5001 + slack) + recipe.tolerance

    wanted = expected(net.scores(positions.boards))
    known = ~np.isnan(wanted)
    differing = np.flatnonzero(wrong(wanted))
    report: dict[str, Any] = {"positions": int(known.sum()), "agree": int(known.sum()) - len(differing)}
    shown = differing[:SHOWN_DIFFERENCES]
    report["differences"] = [{"fen": fens[i], "engine": printed[i], "expected": wanted[i]} for i in shown]
    report["mistake"] = report["advice"] = None
    if not len(differing):
        return report
    for kind, words, scores in mistakes(net, positions.boards):
        if not wrong(expected(scores)).any():
            return report | {"mistake": kind, "advice": words}
    factor = float(printed[known] @ wanted[known] / max(wanted[known] @ wanted[known], 1e-9))
    if not wrong(wanted, 1).any():
        advice = "it is one off in the last digit: see how its divisions round"
        return report | {"mistake": "rounding", "advice": advice}
    if factor > 0 and printed.std() and not wrong(factor * wanted, 1 + factor).any():
        return report | {"mistake": "scale", "advice": f"its scores are {factor:.4g} times the net's"}
    return report | {"advice": "none of the usual mistakes fits; is this the net that the engine has?"}
