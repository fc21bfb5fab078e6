"""Pictures, as PNG. This module is imported in a process of its own, and needs neither torch nor Numba."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import chess
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter, NullFormatter
from numpy.typing import NDArray

Array = NDArray[Any]
Curves = Mapping[str, Sequence[tuple[int, float]]]

CARD_WIDTH, CARD_HEIGHT = 5.3, 3.0  # inches; TensorBoard's cards show 375 x 215 pixels, so more would be illegible
SHOWN_CP = 1000
CALIBRATION_BINS = 15
MAX_LINES = 10  # in a chart: the palette has no more


def _sheet(rows: int, columns: int, width: float, height: float, **margins: float) -> tuple[Figure, list[Axes]]:
    """Margins are fixed: working them out would take as long as drawing."""
    figure = Figure((columns * width, rows * height), dpi=100)
    return figure, list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins).flat)


def _png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
    return content.getvalue()


def _title(axes: Axes, text: str, **options: Any) -> None:
    axes.set_title(text, y=1, parse_math=False, **options)


def charts(groups: Mapping[str, tuple[Curves, bool]], borders: Sequence[int]) -> bytes:
    """`groups` has for each title its lines, and whether their scale is logarithmic. Stages begin at `borders`."""
    margins = {"left": 0.12, "right": 0.985, "top": 0.9, "bottom": 0.16, "wspace": 0.33}
    figure, cells = _sheet(1, len(groups), CARD_WIDTH / len(groups), CARD_HEIGHT, **margins)
    for axes, (title, (lines, logarithmic)) in zip(cells, groups.items(), strict=True):
        for name, points in list(lines.items())[:MAX_LINES]:
            axes.plot(*zip(*points, strict=True), marker="." if len(points) < 50 else None, label=name)
        for number, step in enumerate(borders):
            axes.axvline(step, color="0.5", linestyle=":", label=None if number else "new stage")
        if logarithmic and any(value > 0 for points in lines.values() for _, value in points):
            axes.set_yscale("log", nonpositive="mask")
            low, high = axes.get_ylim()
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("{x:g}" if high < 12 * low else NullFormatter())
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("step", labelpad=1)
        axes.tick_params(which="both", labelsize=10, pad=1)
        axes.grid(alpha=0.3)
        for text in axes.legend(fontsize=10, framealpha=0.6, handlelength=1, labelspacing=0.15).get_texts():
            text.set_parse_math(False)
        _title(axes, title)
    return _png(figure)


def game_scores(games: Sequence[tuple[str, Sequence[Mapping[str, Any]]]]) -> bytes:
    """Each game is a title and its positions' records, as `workflows.evaluation` makes them."""
    columns = min(len(games), 2)
    figure, cells = _sheet(-(-len(games) // columns), columns, 7, 3.2)
    figure.set_layout_engine("constrained")
    for axes, (title, records) in zip(cells, games, strict=False):
        for colour, (key, name) in enumerate({"cp": "net", "search_cp": "search", "label": "file"}.items()):
            points = [((x["ply"] + 1) / 2, x[key]) for x in records if key in x and "ending" not in x]
            if points:
                moves, cp = np.array(points).T
                axes.plot(moves, cp.clip(-SHOWN_CP, SHOWN_CP), f"C{colour}", marker=".", markersize=3, label=name)
        axes.axhline(0, color="0.5", linewidth=1, label="level")
        axes.set(xlabel="move", ylabel=f"centipawns for White, within \N{PLUS-MINUS SIGN}{SHOWN_CP:,}")
        axes.grid(alpha=0.3)
        axes.legend()
        _title(axes, title[:70])
    for axes in cells[len(games) :]:
        axes.set_visible(False)
    return _png(figure)


def scores(labels: Array, predicted: Array) -> bytes:
    figure, (axes,) = _sheet(1, 1, CARD_WIDTH, CARD_HEIGHT, left=0.15, right=0.99, top=0.9, bottom=0.16)
    shown = (cp.clip(-SHOWN_CP, SHOWN_CP) for cp in (labels, predicted))
    cells = axes.hexbin(*shown, gridsize=50, bins="log", cmap="viridis", extent=(-SHOWN_CP, SHOWN_CP) * 2, mincnt=1)
    axes.axline((0, 0), slope=1, color="tab:red", linewidth=1, label="a perfect fit")
    axes.set(xlabel="label, centipawns for White", ylabel="net")
    axes.legend(loc="upper left")
    figure.colorbar(cells, label="positions", format=LogFormatter())
    _title(axes, f"Scores, held within \N{PLUS-MINUS SIGN}{SHOWN_CP:,}")
    return _png(figure)


def calibration(chances: Mapping[str, Array], results: Array) -> bytes:
    figure, (axes,) = _sheet(1, 1, CARD_WIDTH, CARD_HEIGHT, left=0.12, right=0.97, top=0.9, bottom=0.16)
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="a perfect fit")
    for name, expected in chances.items():
        known = ~np.isnan(expected)
        bins = (expected[known] * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
        counts = np.bincount(bins)
        means = (np.bincount(bins, values[known])[counts > 0] / counts[counts > 0] for values in (expected, results))
        axes.plot(*means, marker="o", label=name)
    axes.set(xlabel="expected result for White, at loss.scale", ylabel="mean result")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    _title(axes, "Calibration")
    return _png(figure)


def square_maps(pieces: Mapping[str, Array]) -> bytes:
    """Each piece's values are [rank][file], with NaN for a square that is too rare to tell."""
    figure, cells = _sheet(2, 3, 2, 1.75, left=0.03, right=0.89, top=0.92, bottom=0.06, hspace=0.36)
    reach = max(float(np.percentile(np.abs(np.nan_to_num(list(pieces.values()))), 98)), 1)
    for axes, (name, values) in zip(cells, pieces.items(), strict=True):
        image = axes.imshow(values, "RdBu", origin="lower", vmin=-reach, vmax=reach, interpolation="nearest")
        axes.set_facecolor("0.8")
        axes.set_xticks(range(8), chess.FILE_NAMES)
        axes.set_yticks(range(8), chess.RANK_NAMES)
        axes.tick_params(length=0, labelsize=9, pad=1)
        _title(axes, f"White {name}")
    figure.colorbar(image, ax=cells, label="centipawns; grey: too rare", fraction=0.04)
    return _png(figure)


def boards(positions: Sequence[tuple[str, ...]]) -> bytes:
    """Each position is a FEN followed by its captions."""
    figure, cells = _sheet(2, 4, 2.8, 3.1, left=0.01, right=0.99, top=0.9, bottom=0.01, hspace=0.27, wspace=0.06)
    colours = np.array([[181, 136, 99], [240, 217, 181]], np.uint8)[np.indices((8, 8)).sum(axis=0) % 2]
    for axes in cells:
        axes.set_axis_off()
    for axes, (fen, *captions) in zip(cells, positions, strict=False):
        placement, turn = fen.split()[:2]
        axes.imshow(colours, origin="lower", interpolation="nearest")
        for square, piece in chess.BaseBoard(placement).piece_map().items():
            solid = chess.Piece(piece.piece_type, chess.BLACK).unicode_symbol()
            filling = [(solid, "white")] if piece.color else []
            for symbol, colour in [*filling, (piece.unicode_symbol(), "black")]:
                axes.text(square % 8, square // 8 - 0.05, symbol, color=colour, size=22, ha="center", va="center")
        _title(axes, f"{', '.join(captions)}\n{'White' if turn == 'w' else 'Black'} to move", size=16)
    return _png(figure)


def histograms(counts: Mapping[str, Mapping[str, int]]) -> bytes:
    figure, cells = _sheet(1, len(counts), 4.6, 5)
    figure.set_layout_engine("constrained")
    for axes, (title, bars) in zip(cells, counts.items(), strict=True):
        axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt="{:,.0f}", padding=2, size=8)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("positions")
        _title(axes, title)
    return _png(figure)


def elo_intervals(rows: Sequence[tuple[str, float, float, float, bool]], spread: float) -> bytes:
    """Each row is a label, an Elo, its interval's ends and whether it was kept. A band shows the `spread` of seeds."""
    height = 1.2 + 0.28 * len(rows)
    figure, (axes,) = _sheet(1, 1, 10, height, left=0.42, right=0.98, top=1 - 0.4 / height, bottom=0.6 / height)
    axes.axvspan(-spread, spread, color="0.9")
    axes.axvline(0, color="0.5")
    for place, (_, elo, low, high, kept) in enumerate(rows):
        axes.errorbar(
            elo, -place, xerr=[[max(elo - low, 0)], [max(high - elo, 0)]], fmt="o", color="C2" if kept else "C7"
        )
    axes.set_yticks(-np.arange(len(rows)), [row[0] for row in rows], fontsize=9, parse_math=False)
    axes.set_ylim(0.4 - max(len(rows), 1), 0.6)
    axes.set_xlabel("Elo with its 95% interval; the band is the spread of seeds, and green was kept")
    axes.grid(axis="x", alpha=0.3)
    _title(axes, "What was tried")
    return _png(figure)
