"""Each thread has a current card, which is card 0 until the thread chooses another."""

from contextlib import AbstractContextManager, nullcontext

import torch


def on_card(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current card, and streams, events and pinned memory open a context on it."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
