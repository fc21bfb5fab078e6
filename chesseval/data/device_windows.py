"""Shuffling windows on an accelerator, and keeping pieces there. The result is the same as in `data.windows`."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_files
from chesseval.data.batch import Batch
from chesseval.data.cards import on_card
from chesseval.data.windows import Span
from chesseval.runtime.jit import Array, kernel

# A row is int64: the board, both labels in one word, the source, and the mirrored board if mirroring is on.
LABELS, SOURCE, IMAGE = 4, 5, 6


@kernel
def _pack(boards: Array, cp: Array, result: Array, source: Array, words: Array, floats: Array) -> None:
    for row in range(len(boards)):
        for word in range(4):
            words[row, word] = boards[row, word]
        floats[row, 2 * LABELS], floats[row, 2 * LABELS + 1] = cp[row], result[row]
        words[row, SOURCE] = source[row]


class DeviceShuffler:
    """Shuffles on a CUDA stream of its own, so that copies run beside the training steps. It is thread-safe."""

    def __init__(self, device: torch.device, rows: int, room: float, mirrors: bool) -> None:
        """Pieces are kept if the estimated `rows` all fit in `room` bytes. Set `mirrors` if any will be mirrored."""
        self._device, self._cuda = device, device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if self._cuda else None
        self._training_stream = torch.cuda.current_stream(device) if self._cuda else None
        self._kept: dict[int, Tensor] = {}
        self._mirrors, self._lock = mirrors, threading.Lock()
        self._room = room if 8 * (IMAGE + 4 * mirrors) * rows <= room else 0

    def kept(self) -> Mapping[int, Tensor]:
        with self._lock:
            return dict(self._kept)

    def _upload(self, pieces: Mapping[int, Positions], images: bool) -> dict[int, Tensor]:
        lengths = [len(rows) for rows in pieces.values()]
        staged = torch.empty(sum(lengths), IMAGE + 4 * images, dtype=torch.int64, pin_memory=self._cuda)
        for rows, words in zip(pieces.values(), np.split(staged.numpy(), np.cumsum(lengths[:-1])), strict=False):
            _pack(rows.boards, rows.cp, rows.result, rows.source, words, words.view(np.float32))
            if images:
                image = rows.boards.copy()
                mirror_files(Positions.of(image), np.ones(len(rows), bool))
                words[:, IMAGE:] = image
        uploaded = dict(zip(pieces, staged.to(self._device, non_blocking=True).split(lengths), strict=True))
        with self._lock:
            if staged.nbytes <= self._room and uploaded.keys() - self._kept.keys():
                self._room -= staged.nbytes
                self._kept = uploaded | self._kept
        return uploaded

    def _send(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Batch:
        with on_card(self._device):
            return self._window(spans, order, mirrored)

    def _window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Batch:
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            fresh = {span.piece: span.rows for span in spans if isinstance(span.rows, Positions)}
            images = self._mirrors and (self._room > 0 or bool(self._kept) or mirrored is not None)
            uploaded = self._upload(fresh, images) if fresh else {}
            rows = torch.cat([uploaded.get(piece, rows)[start:stop] for piece, rows, start, stop in spans])
            if mirrored is not None:
                rows[:, :LABELS] = torch.where(self._send(mirrored)[:, None], rows[:, IMAGE:], rows[:, :LABELS])
            rows = rows[:, :IMAGE].index_select(0, self._send(order))
            cp, result = (label.contiguous() for label in rows[:, LABELS:SOURCE].view(torch.float32).split(1, dim=1))
            window = Batch(rows[:, :LABELS].contiguous(), cp, result, rows[:, SOURCE].int())
        if self._stream and self._training_stream:
            self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
            for tensor in vars(window).values():
                tensor.record_stream(self._training_stream)
        return window

    def join(self, parts: Sequence[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        return Batch(*(torch.cat(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))
