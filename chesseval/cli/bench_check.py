"""`chesseval bench --check`: a short report on this machine's backends."""

import platform
from argparse import Namespace
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from chesseval import __version__
from chesseval.backends.devices import card_problem, triton_problem
from chesseval.cli.hydra_config import compose_config
from chesseval.config.data import DataConfig
from chesseval.runtime.progress_bar import quiet
from chesseval.training.check import BATCH_SIZE, check_backend, first_batches, loader_speed

NETS = {
    "simple 512": ["model.hidden=512"],
    "buckets": ["model=buckets"],
    "multilayer": ["model=multilayer"],
    "threats 256": ["model=threats", "model.hidden=256"],
    "stockfish15": ["model=stockfish15"],
}


def _software() -> dict[str, str]:
    found = {"chesseval": __version__, "Python": platform.python_version(), "torch": str(torch.__version__)}
    installed = [*metadata.distributions(name="numba"), *metadata.distributions(name="triton")]
    return found | {each.name: each.version for each in installed}


def _accelerators() -> tuple[dict[str, str], list[str]]:
    """Return the usable accelerators with their names, and what is wrong with any other."""
    if torch.backends.mps.is_available():
        return {"mps": "Apple's GPU"}, []
    if not torch.cuda.is_available():
        return {}, []
    if problem := card_problem(card := torch.device("cuda", 0)) or triton_problem(card):
        return {}, [problem]
    return {"cuda": torch.cuda.get_device_name(0)}, []


def _line(result: dict[str, Any]) -> str:
    verdict = "agrees" if result["agrees"] else "FELL BACK" if result["backend"] == "reference" else "DIFFERS"
    line = f"  {result['name']:<14}{result['backend']:<10}{result['positions_per_second']:>12,.0f}  {verdict}"
    line += f", within {result['gradient_error']:.2%} ({result['worst_tensor']})"
    return line + ("" if result["repeats"] else "; steps do not repeat bit for bit")


def check(args: Namespace, samples: dict[str, Path], seconds: float, show: Callable[[str], None]) -> dict[str, Any]:
    software, (accelerators, problems) = _software(), _accelerators()
    show(", ".join([platform.system(), *accelerators.values(), *(" ".join(item) for item in software.items())]))
    for problem in problems:
        show(f"the GPU is not checked: {problem}")
    with quiet():
        batches = first_batches(samples["csv"])

    backends, loaders = [], []
    nets = {" ".join(args.overrides): args.overrides} if args.overrides else NETS
    chosen = any(override.startswith("device=") for override in args.overrides)
    for device in [None] if chosen else [*accelerators, "cpu"]:
        where = f" on {device}" if device else ""
        show(f"\nsteps alone{where}, batch {BATCH_SIZE:,}: positions a second, and gradients")
        for name, overrides in nets.items():
            config = compose_config([*overrides, *([f"device={device}"] if device else [])])
            backends.append({"name": name} | check_backend(config, batches, seconds))
            show(_line(backends[-1]))

    device = next(iter(accelerators), "cpu")
    show(f"\nthe loader alone, to {device}: filtered and shuffled positions a second")
    readings = [(name, path, 0.0) for name, path in samples.items()]
    if device == "cuda":
        readings.append(("kept there", samples["bulletformat"], DataConfig.device_share))
    for name, path, share in readings:
        with quiet():
            speed = loader_speed(path, torch.device(device), share, seconds)
        loaders.append({"name": name, "device": device, "positions_per_second": speed})
        show(f"  {name:<24}{speed:>12,.0f}")
    passed = not problems and all(result["agrees"] for result in backends)
    show("\nall agree with the reference" if passed else "\nthe check FAILED")
    found = {"software": software, "accelerators": accelerators, "problems": problems}
    return found | {"backends": backends, "loader": loaders, "passed": passed}
