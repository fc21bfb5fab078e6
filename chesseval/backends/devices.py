"""Whether a GPU can be used, and if not, what to do about it."""

import importlib.util
import warnings
from functools import cache

import torch

from chesseval.data.cards import on_card

OLDEST_CARD = 70


@cache
def card_problem(device: torch.device) -> str | None:
    """Return why PyTorch cannot compute on a card that it has found, or None if it can."""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's warning says the same at length
            torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        if "no kernel image" not in cause:
            return f"{device} does not work ({cause}); see whether nvidia-smi shows it in use"
        card = "{} (sm_{}{})".format(torch.cuda.get_device_name(device), *torch.cuda.get_device_capability(device))
        remedy = "install a build for another version of CUDA, from pytorch.org; older cards need that for 12.6"
        return f"this PyTorch is built for {', '.join(torch.cuda.get_arch_list())}, not for {card}; {remedy}"
    return None


@cache
def triton_problem(device: torch.device) -> str | None:
    """Return why no Triton kernel can be launched on a card, or None if they can be."""
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed; `pip install triton` brings it, and on Windows `pip install triton-windows`"
    try:
        import triton

        with on_card(device):
            target = triton.runtime.driver.active.get_current_target()
    except Exception as error:  # whatever building its launcher raises
        remedy = "it needs a C compiler and Python's headers, as from `apt install gcc python3-dev`"
        return f"Triton does not start ({str(error).strip()[:200]}); {remedy}"
    if target.backend == "cuda" and target.arch < OLDEST_CARD:
        return f"Triton needs a card of sm_{OLDEST_CARD} or later, and this one is sm_{target.arch}"
    return None
