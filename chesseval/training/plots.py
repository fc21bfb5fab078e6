"""Small charts, drawn with Pillow. matplotlib would take longer to import than a short run takes to train."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Array = NDArray[Any]

SIDE, MARGIN = 384, 56
INK, GRID, BLUE, RED = (40, 40, 40), (205, 205, 205), (20, 90, 170), (200, 60, 40)


class _Canvas:
    def __init__(self, title: str, width: int = SIDE + 2 * MARGIN, height: int = SIDE + 2 * MARGIN) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.draw, self._font = ImageDraw.Draw(self.image), ImageFont.load_default(13)
        self.text(width / 2, 20, title)

    def text(self, x: float, y: float, text: str, anchor: str = "mm") -> None:
        self.draw.text((x, y), text, INK, self._font, anchor)

    def axes(self, x_name: str, y_name: str, low: float, high: float) -> None:
        """Both axes from `low` to `high`, with the diagonal."""
        for share in np.linspace(0, 1, 5):
            x, y = _point(share, share)
            self.draw.line([x, MARGIN, x, MARGIN + SIDE], GRID)
            self.draw.line([MARGIN, y, MARGIN + SIDE, y], GRID)
            self.text(x, MARGIN + SIDE + 12, f"{low + share * (high - low):g}")
            self.text(MARGIN - 6, y, f"{low + share * (high - low):g}", "rm")
        self.draw.line([_point(0, 0), _point(1, 1)], RED)
        self.text(MARGIN + SIDE / 2, MARGIN + SIDE + 34, x_name)
        self.text(8, MARGIN - 16, y_name, "lm")


def _point(x: float, y: float) -> tuple[float, float]:
    return MARGIN + x * SIDE, MARGIN + (1 - y) * SIDE


def _shade(strength: Array) -> Image.Image:
    """White at 0, blue at 1 and red at -1. Row 0 is at the bottom."""
    full = np.where(strength[..., None] >= 0, BLUE, RED)
    return Image.fromarray((255 + (full - 255) * np.abs(strength)[..., None]).astype(np.uint8)[::-1])


def density(title: str, x_name: str, y_name: str, x: Array, y: Array, limit: float) -> Image.Image:
    canvas = _Canvas(title)
    counts = np.log1p(np.histogram2d(y.clip(-limit, limit), x.clip(-limit, limit), 96, [[-limit, limit]] * 2)[0])
    canvas.image.paste(_shade(counts / max(counts.max(), 1)).resize((SIDE, SIDE), 0), (MARGIN, MARGIN))
    canvas.axes(x_name, y_name, -limit, limit)
    return canvas.image


def curve(title: str, x_name: str, y_name: str, x: Array, y: Array) -> Image.Image:
    """Points with both coordinates between 0 and 1."""
    canvas = _Canvas(title)
    canvas.axes(x_name, y_name, 0, 1)
    points = [_point(*pair) for pair in zip(x, y, strict=True)]
    canvas.draw.line(points, BLUE, 2)
    for point in points:
        canvas.draw.circle(point, 4, BLUE)
    return canvas.image


def board_map(title: str, values: Array) -> Image.Image:
    """A number for each square, from a1; NaN for none."""
    cell = SIDE // 8
    canvas, filled = _Canvas(title, SIDE + 16, SIDE + 48), np.nan_to_num(values).reshape(8, 8)
    canvas.image.paste(_shade(0.7 * filled / max(np.abs(filled).max(), 1)).resize((SIDE, SIDE), 0), (8, 40))
    canvas.draw.rectangle([8, 40, 8 + SIDE, 40 + SIDE], outline=GRID)
    for square in np.flatnonzero(~np.isnan(values)):
        canvas.text(8 + cell * (square % 8 + 0.5), 40 + cell * (7.5 - square // 8), f"{values[square]:+.0f}")
    return canvas.image


def bars(title: str, counts: Mapping[str, int]) -> Image.Image:
    canvas, step, left = _Canvas(title), SIDE / len(counts), 130
    for i, (name, count) in enumerate(counts.items()):
        middle, end = MARGIN + (i + 0.5) * step, left + 270 * count / max(*counts.values(), 1)
        canvas.draw.rectangle([left, middle - 0.4 * step, end, middle + 0.4 * step], BLUE)
        canvas.text(left - 8, middle, name, "rm")
        canvas.text(end + 6, middle, f"{count:,}", "lm")
    return canvas.image


def grid(images: Sequence[Image.Image], columns: int) -> Image.Image:
    width, height = images[0].size
    sheet = Image.new("RGB", (columns * width, -(-len(images) // columns) * height), "white")
    for i, image in enumerate(images):
        sheet.paste(image, (i % columns * width, i // columns * height))
    return sheet
