"""Opening the stored run or net from which a run takes the keys that the user has not named."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.config.resolve import absolute, checked, over_stored_model, over_stored_run
from chesseval.config.run import Config
from chesseval.config.targets import require_trust
from chesseval.errors import ConfigError
from chesseval.netfile.reading import open_net
from chesseval.play.pool import program_of
from chesseval.training.run_folder import RunFolder


def _require_trust(folder: RunFolder, stored: Config, given: dict[str, Any], keys: list[str]) -> None:
    """Refuse a program or a class that only the stored run names."""
    opponent = stored.elo.opponent
    if "elo.opponent" not in keys and opponent and (program_of(opponent) or program_of(absolute(opponent))):
        advice = f"if you trust it, add elo.opponent={shlex.quote(opponent)}"
        raise ConfigError(f"a program named in a run folder is never started; {advice}")
    code = asdict(stored)
    code = {group: code[group] for group in ("model", "loss", "optim", "stages")}
    if folder.newest_checkpoint().exists():  # A checkpoint holds the table of `model.features`.
        code["model"]["features"] = None
    for group in ("loss", "optim"):
        if f"{group}._target_" in keys and given[group]["_target_"] != code[group]["_target_"]:
            del code[group]
    if "stages" in keys:
        del code["stages"]
    require_trust(folder.config, code, given["trust_code"])


def inherited(given: dict[str, Any], keys: list[str]) -> Config:
    """`resume` supplies every key that is not in `keys`; `init_from` those of the model, unless a preset is chosen."""
    if given["resume"]:
        folder = RunFolder.holding(given["resume"])[0]
        stored = folder.read_config()
        _require_trust(folder, stored, given, keys)
        return checked(over_stored_run(stored, given, keys))
    if given["init_from"] and "model" not in keys:
        net = open_net(Path(given["init_from"]), given["trust_code"])
        return checked(over_stored_model(asdict(net.architecture.config), given, keys))
    return checked(given)
