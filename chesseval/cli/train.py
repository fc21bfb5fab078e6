"""`chesseval train` and `python train.py`: the Hydra application."""

import gc
import itertools
import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from chesseval.cli import hydra_config
from chesseval.cli.hydra_config import key_of, tidy
from chesseval.cli.own_config import check_experiment, own_config
from chesseval.config.checks import AUTO
from chesseval.config.resolve import with_embedded_width
from chesseval.config.run import Config
from chesseval.errors import ChessevalError, ConfigError
from chesseval.training.dashboard.plot_workers import started_early

if TYPE_CHECKING:
    from chesseval.training.world import World

log = logging.getLogger(__name__)

_FLAGS_WITH_VALUES = re.compile(r"--cfg|-c|--package|-p|--config-\w+|-c[pnd]|--info|-i|--shell-completion|-sc")


@contextmanager
def _lasting_objects() -> Iterator[None]:
    """Importing torch makes many objects, and no garbage worth a search, now or later."""
    first_time = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first_time:
            gc.freeze()
        gc.enable()


class _Application:
    def __init__(self, sweeping: bool, overrides: list[str], named_in_file: list[str]) -> None:
        self._sweeping, self._overrides = sweeping, overrides
        self._sweep_folder = ""
        self._named_in_file = named_in_file
        self._summaries: list[dict[str, Any]] = []
        self._failures: list[Exception] = []
        parse = OverridesParser.create().parse_override
        self._varied = {key_of(text) for text in overrides if parse(text).is_sweep_override()}
        is_interpolated = any(key_of(text) == "run_dir" and "${" in text for text in overrides)
        self._own_folders = is_interpolated or "run_dir" in self._varied

    def _varied_overrides(self) -> list[str]:
        return [text for text in HydraConfig.get().overrides.task if key_of(text) in self._varied]

    def _job_name(self) -> str:
        """A config file may sweep keys too. The jobs of a sweep with `glob` are not counted."""
        swept = {key: f"{key}={value}" for key, value in (HydraConfig.get().sweeper.get("params") or {}).items()}
        swept |= {text.partition("=")[0]: text for text in self._overrides}
        name = f"job {HydraConfig.get().job.num + 1}"
        if any("glob(" in text for text in swept.values()):
            return name
        return f"{name} of {math.prod(len(_choices(text)) for text in swept.values())}"

    def _job_folder(self, config: Config, world: "World") -> str:
        """A sweep's runs lie side by side, under names that say how they differ."""
        from chesseval.training.run_folder import new_folder

        if not self._sweep_folder:
            self._sweep_folder = config.run_dir or world.from_leader(lambda: str(new_folder("sweep_")))
        varied = "_".join(text.replace("=", "-") for text in self._varied_overrides())
        return str(Path(self._sweep_folder, re.sub(r"[^\w.-]", "", f"{HydraConfig.get().job.num}_{varied}")[:100]))

    def job(self, composed: DictConfig) -> None:
        """Errors wait for `finish`: Hydra would add its own words, and one run's failure should not end a sweep."""
        if self._sweeping:
            log.info("%s: %s", self._job_name(), " ".join(self._varied_overrides()))
        try:
            self._train(composed)
        except (ChessevalError, OSError) as error:
            self._failures.append(error)
            if self._sweeping:
                log.warning("%s failed: %s", self._job_name(), error)

    def finish(self) -> None:
        validated = [summary["run_dir"] for summary in self._summaries if summary["val"]["loss"] is not None]
        if len(validated) > 1:
            from chesseval.training.sweep import compare_runs

            compare_runs(validated)
        if self._failures:
            raise self._failures[0]

    def _train(self, composed: DictConfig) -> None:
        overrides = list(HydraConfig.get().overrides.task)
        values, keys = hydra_config.given_values(composed, [*self._named_in_file, *overrides])
        if not self._sweeping and HydraConfig.get().run.dir != ".":  # as a config file has set it
            values["run_dir"] = values["run_dir"] or HydraConfig.get().runtime.output_dir
        values = with_embedded_width(values, keys)
        config = Config.from_dict(values)
        with started_early(config.train.dashboard and not config.train.dry_run and os.environ.get("RANK", "0") == "0"):
            self._run(config, values, keys)

    def _run(self, config: Config, values: dict[str, Any], keys: list[str]) -> None:
        with _lasting_objects():
            from chesseval.training.inherit import inherited
            from chesseval.training.run import train
            from chesseval.training.run_folder import RunFolder
            from chesseval.training.world import World

        world = World.join(config)
        config = world.from_leader(lambda: inherited(values, keys))
        if config.train.dry_run:
            train(config)
            return
        continues = config.resume and not RunFolder.forks(config.resume, config.run_dir)
        if self._sweeping and not (continues or self._own_folders):
            config = replace(config, run_dir=self._job_folder(config, world))
        summary = train(config)
        if summary:
            self._summaries.append(summary)
            print(summary["run_dir"], flush=True)
        if summary and summary["ending"] != "interrupted" and not self._sweeping:
            trust = " --trust-code" if config.model.custom_class else ""
            log.info("next, try: chesseval eval %s startpos --explain%s", shlex.quote(summary["run_dir"]), trust)
        if self._sweeping and world.anyone(bool(summary and summary["ending"] == "interrupted")):
            raise SystemExit(0)


def _choices(text: str) -> list[str]:
    """List the overrides that one of a sweep's overrides stands for."""
    override = OverridesParser.create().parse_override(text)
    if not override.is_discrete_sweep():
        return [text]
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def _check(config: Config) -> None:
    with _lasting_objects():
        from chesseval.model.description import build_head

    if not (config.model.custom_class or config.resume or config.init_from or config.model.hidden == AUTO):
        build_head(config.model)


def run(argv: list[str]) -> None:
    sweeping = "--multirun" in argv or "-m" in argv
    flags, overrides = [], []
    for before, word in itertools.pairwise(["", *argv]):
        if word.startswith("-") or _FLAGS_WITH_VALUES.fullmatch(before):
            flags.append(word)
        else:
            overrides.append(tidy(word, sweeping))
    if len({word.partition("=")[0] for word in argv if re.match(r"run_dir=|hydra\.(run|sweep)\.dir=", word)}) > 1:
        raise ConfigError("hydra.run.dir and hydra.sweep.dir stand for run_dir; give one of them")
    check_experiment(flags, overrides)
    with hydra_config.hydra_errors(), hydra_config.registered(), ExitStack() as stack:
        flags, named_in_file, own_file = own_config(flags)
        stack.enter_context(hydra_config.hydra_errors(own_file))
        scratch = stack.enter_context(TemporaryDirectory())
        if sweeping and len(flags) == 1:  # every run of a sweep is checked before the first starts
            for choice in itertools.product(*map(_choices, overrides)):
                _check(hydra_config.compose_config(choice))
        application = _Application(sweeping, overrides, named_in_file)
        sweep_dir = tidy(f"run_dir={scratch}").replace("run_dir", "hydra.sweep.dir", 1)

        @hydra.main(hydra_config.CONF, "config", version_base="1.3")
        def job(composed: DictConfig) -> None:
            application.job(composed)

        try:
            with hydra_config.command_line([*flags, *overrides, sweep_dir]):
                job()
            application.finish()
        finally:
            if "chesseval.training.world" in sys.modules:
                sys.modules["chesseval.training.world"].disconnect()
