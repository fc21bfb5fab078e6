"""Players by name, a copy for each game that is going on."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from chesseval.errors import ConfigError, EngineError
from chesseval.play.engine import SEARCH_VERSION
from chesseval.play.engine_process import find_program
from chesseval.play.player import Limit, Player
from chesseval.play.uci_player import UciPlayer
from chesseval.runtime.signals import stop_is_requested
from chesseval.runtime.threads import ordered_map

if TYPE_CHECKING:
    from chesseval.inference.quantised import Quantised

_NET_ENDINGS = (".pt", ".bin", ".nnue", ".safetensors")


def program_of(spec: str) -> str | None:
    """Return the executable that `spec` names, or None if it is a net."""
    return None if spec.endswith(_NET_ENDINGS) or os.path.isdir(os.path.expanduser(spec)) else find_program(spec)  # noqa: PTH111, PTH112


def check_limit(spec: str, limit: Limit) -> None:
    if limit.soft_nodes and program_of(spec):
        raise ConfigError(f"UCI has no soft limit on nodes, so {spec} needs --nodes, or an option of its own")


class PlayerPool(AbstractContextManager["PlayerPool"]):
    """`spec` is a UCI engine, or a net for the built-in engine to play. With `net`, it is only that net's name."""

    def __init__(
        self,
        spec: str,
        options: Mapping[str, str],
        timeout: float,
        net: "Quantised | None" = None,
        trust_code: bool = False,
    ) -> None:
        self._options, self._timeout = options, timeout
        self._idle: list[Player] = []
        self._all: list[Player] = []
        self._spec, self._net = spec, net
        self._program = None if net else program_of(spec)
        if not self._program and not net:
            if not Path(spec).expanduser().exists():
                raise EngineError(f"{spec}: no such engine or net")
            from chesseval.netfile.evaluator import load  # torch takes seconds to import, and UCI engines need none

            self._net = load(spec, trust_code).integer_net
        self._idle.append(self._new_player())  # This refuses a bad engine or option before any work starts.
        self.name = self._idle[0].name

    def _new_player(self) -> Player:
        player: Player
        if self._net is None:
            player = UciPlayer(str(self._program), self._options, self._timeout)
        else:
            from chesseval.play.net_player import NetPlayer

            player = NetPlayer(self._spec, self._net, self._options)
        self._all.append(player)
        return player

    @contextmanager
    def borrow(self) -> Iterator[Player]:
        try:
            player = self._idle.pop()
        except IndexError:
            player = self._new_player()
        yield player
        self._idle.append(player)

    @property
    def search_version(self) -> int | None:
        """Return the version of the built-in search, or None for a UCI engine."""
        return SEARCH_VERSION if self._net else None

    @cached_property
    def identity(self) -> str:
        """Return a digest of the net or the program, its options, and the files that those name."""
        digest = hashlib.sha256(repr(sorted(self._options.items())).encode())
        if self._net:
            for values in self._net.arrays.values():
                digest.update(values.tobytes())
        for name in filter(os.path.isfile, [self._program or "", *self._options.values()]):
            digest.update(Path(name).read_bytes())
        return digest.hexdigest()[:16]

    def __exit__(self, *_exception: object) -> None:
        """Close all players at once, since each hung engine takes a second."""
        list(ordered_map(lambda player: player.close(), self._all, len(self._all)))


@contextmanager
def ending_quietly() -> Iterator[None]:
    """Ignore an `EngineError` after a request to stop, which cuts short the wait for an engine that is starting."""
    try:
        yield
    except EngineError:
        if not stop_is_requested():
            raise
