"""Errors whose message is written for the user. The command line prints them without a traceback."""


class ChessevalError(ValueError):
    """Something that the user can put right."""

    exit_status = 2


class ConfigError(ChessevalError):
    """An unknown option, or a value out of range."""


class DataError(ChessevalError):
    """Positions that cannot be read, or not with certainty."""


class NetError(ChessevalError):
    """A checkpoint or net that cannot be read or written."""


class TrustError(NetError):
    """A stored run that names code which the user has not allowed."""


class EngineError(ChessevalError):
    """An engine that does not start or does not play."""


class EngineFloodError(ChessevalError):
    """An engine that prints without end. Unlike an `EngineError`, that ends the command and not only a game."""


class TrainingError(ChessevalError):
    """A run that could not go on."""

    exit_status = 1


def option(name: str) -> str:
    """Spell a reading option for a message, as both a key of training and a flag of the other commands."""
    return f"data.{name} (--{name.replace('_', '-')})"
