"""TensorBoard's event files.

TensorBoard gives each folder a colour, and draws the curves of one tag in one chart. So the losses are also written
under common tags, to one subfolder for training and one for validation. Their capital sorts them before all others.
There the training losses are averaged down to about as many points as validation has, or TensorBoard would take the
validation losses for outliers, and leave them outside the chart.
"""

import re
import struct
import textwrap
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary

from chesseval.config.run import Config

SIDE_BY_SIDE = {"train": "training", "val": "validation"}  # the subfolders, by the start of the tags that go there
_COMMON_TAGS = {"cp_loss": "Losses/cp_loss", "result_loss": "Losses/result_loss", "loss": "Losses/trained_loss"}
_LAYOUT = {
    "Losses": {
        **{name: ["Multiline", [f"^{tag}$"]] for name, tag in _COMMON_TAGS.items()},
        "float and quantised loss": ["Multiline", ["^quantised/"]],
    },
    "The net": {
        "error in centipawns": ["Multiline", ["^cp_error/"]],
        "piece values": ["Multiline", ["^piece_values/"]],
        "neurons": ["Multiline", ["^neurons/"]],
        "fixed positions": ["Multiline", ["^positions/"]],
    },
    "Steps": {f"{kind} norms": ["Multiline", [f"^{kind}_norm/"]] for kind in ("gradient", "update")},
    "Games": {"Elo": ["Margin", ["elo/elo", "elo/low", "elo/high"]]},
}
_SWEPT_GROUPS = ("model", "loss", "optim", "schedule", "train", "filter")
_OFTEN_SWEPT = ("model.hidden", "model.activation", "loss.result_weight", "optim.lr", "train.batch_size")


def safe_tag(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def _hyperparameters(config: Config) -> Iterator[tuple[str, bool | float | str]]:
    """Give the keys most often swept, and any other that is not at its default. TensorBoard shows only a few."""
    yield "seed", config.seed
    for group in _SWEPT_GROUPS:
        defaults = asdict(getattr(Config(), group))
        for key, value in asdict(getattr(config, group)).items():
            if (value != defaults[key] and key != "engine") or f"{group}.{key}" in _OFTEN_SWEPT:
                text = re.sub(r"[^\w.,\[\] -]", "", str(value))
                yield f"{group}.{key}", value if isinstance(value, int | float) else text


def _by_common_tag(values: Mapping[str, float], part: str) -> dict[str, float]:
    return {tag: values[f"{part}/{name}"] for name, tag in _COMMON_TAGS.items() if f"{part}/{name}" in values}


class _EventFile:
    """This writes events as they come. SummaryWriter's own thread would die on a full disk, and hang the run."""

    def __init__(self, folder: Path, first_new_step: int) -> None:
        self._lock = threading.Lock()
        folder.mkdir(exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        self._file = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}.chesseval").open("wb"))
        self.write(Event(file_version="brain.Event:2"))
        # This makes TensorBoard discard what an interrupted run logged after its last checkpoint.
        self.write(Event(step=first_new_step, session_log=SessionLog(status=SessionLog.START)))

    def write(self, event: Any) -> None:
        event.wall_time = time.time()
        with self._lock:  # The loop logs while a validation goes on.
            self._file.write(event.SerializeToString())
            self._file.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if points := [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]:
            self.write(Event(step=step, summary=Summary(value=points)))

    def close(self) -> None:
        with suppress(OSError):  # Each write was flushed, so a failure has been reported already.
            self._file.close()


class Events:
    def __init__(self, folder: Path, config: Config, first_step: int, period: float) -> None:
        """`period` is about the number of steps between two validation losses."""
        self._period, self._averaged_step = period, first_step
        self._unaveraged: defaultdict[str, list[float]] = defaultdict(list)  # training losses, by their common tag
        fresh = first_step + 1 if first_step else 0
        self._file = _EventFile(folder, fresh)
        self._losses = {part: _EventFile(folder / name, fresh) for part, name in SIDE_BY_SIDE.items()}
        self._file.write(Event(summary=summary.custom_scalars(_LAYOUT), step=fresh))
        metrics = dict.fromkeys(["val/loss", "val/cp_loss", "val/result_loss", "train/positions_per_second"], 0)
        experiment, start, self._end = summary.hparams(dict(_hyperparameters(config)), metrics)
        for part in (experiment, start):
            self._file.write(Event(summary=part, step=fresh))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._file.scalars(step, values)
        self._losses["val"].scalars(step, _by_common_tag(values, "val"))
        if training := _by_common_tag(values, "train"):
            for tag, value in training.items():
                self._unaveraged[tag].append(value)
            if step // self._period > self._averaged_step // self._period:
                self._write_averages(step)

    def _write_averages(self, step: int) -> None:
        self._losses["train"].scalars(step, {tag: fmean(values) for tag, values in self._unaveraged.items()})
        self._unaveraged.clear()
        self._averaged_step = step

    def text(self, step: int, tag: str, text: str) -> None:
        """The text is indented, so that Markdown shows it as it is."""
        self._file.write(Event(step=step, summary=summary.text(tag, textwrap.indent(text, " " * 4))))

    def picture(self, step: int, tag: str, png: bytes) -> None:
        width, height = struct.unpack_from(">II", png, 16)
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._file.write(Event(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)])))

    def histogram(self, step: int, tag: str, values: Tensor) -> None:
        self._file.write(Event(step=step, summary=summary.histogram(tag, values, 64)))

    def finish(self, step: int) -> None:
        self._write_averages(step)
        self._file.write(Event(summary=self._end, step=step))

    def close(self) -> None:
        for file in (self._file, *self._losses.values()):
            file.close()
